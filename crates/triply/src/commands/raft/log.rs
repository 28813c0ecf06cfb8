//! `raft log`: what a stopped replica's log holds, without the secrets in it.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use triply_consensus::offline::{Content, LogEntry};
use triply_consensus::{Keyring, Unreadable};
use triply_proto::store::command::Kind;
use triply_proto::store::{Command, Entry};
use triply_rm::sealing::open_entry;

use super::{StoppedReplica, roster};
use crate::Global;
use crate::figures::count;
use crate::output::Table;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    replica: StoppedReplica,
    /// The first index to list
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    from: u64,
}

#[derive(Serialize)]
struct Line {
    index: u64,
    term: u64,
    time: Option<String>,
    contents: Vec<String>,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<()> {
        let (folder, keyring) = (self.replica.open()?, self.replica.keyring()?);
        let lines = folder.log(self.from).map(|entry| entry.map(|e| Line::of(e, &keyring)));
        global.print(&lines.collect::<Result<Vec<_>, _>>()?, |lines| {
            let mut table = Table::new(["INDEX", "TERM", "TIME", "CONTENTS"]);
            for Line { index, term, time, contents } in lines {
                let time = time.as_deref().unwrap_or("-");
                table.row([&index.to_string(), &term.to_string(), time, &contents.join("; ")]);
            }
            table
        })
    }
}

impl Line {
    fn of(LogEntry { index, term, content }: LogEntry, keyring: &Keyring) -> Self {
        let untimed = |what: &str| (None, vec![what.to_owned()]);
        let (time, contents) = match content {
            Content::NewLeader => untimed("new leader"),
            Content::Checkpoint => untimed("checkpoint"),
            Content::Members(members) => untimed(&format!("members: {}", roster(&members))),
            Content::Unknown => untimed(UNKNOWN),
            Content::Command(bytes) => match open_entry(bytes, keyring) {
                Ok(Entry { time_ms, commands, .. }) => {
                    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms);
                    let time = humantime::format_rfc3339_millis(time).to_string();
                    (Some(time), commands.into_iter().map(describe).collect())
                }
                Err(Unreadable::Format(_)) => untimed(UNKNOWN),
                Err(Unreadable::Key(_)) => untimed(ENCRYPTED),
            },
        };
        Self { index, term, time, contents }
    }
}

const ENCRYPTED: &str = "(encrypted: name an rm.toml whose `state.key` holds its key)";
const UNKNOWN: &str = "(unknown to this version)";

fn describe(command: Command) -> String {
    let Some(kind) = command.kind else { return UNKNOWN.into() };
    let subject = match &kind {
        Kind::Submit(submit) => format!(" {} by {}", submit.request.id, submit.caller.name),
        Kind::Kill(kill) => format!(" {} by {}", kill.request.id, kill.caller.name),
        Kind::Update(update) => format!(" {} by {}", update.request.id, update.caller.name),
        Kind::Register(register) => format!(" {}", register.attempt),
        Kind::Allocate(allocate) => format!(" {}", allocate.attempt),
        Kind::Finish(finish) => format!(" {}", finish.attempt),
        Kind::NodeNews(news) => format!(" from {}", news.node),
        Kind::Plan(plan) => {
            let grants: usize = plan.grants.iter().map(|grant| grant.nodes.len()).sum();
            format!(" of {}", count(grants as u64, "grant"))
        }
        _ => String::new(),
    };
    // Only the variant's name: what follows it may hold keys and credentials.
    let debug = format!("{kind:?}");
    format!("{}{subject}", debug.split('(').next().unwrap_or_default())
}
