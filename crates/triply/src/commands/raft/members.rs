//! `raft members` and `raft verify`.

use std::io::IsTerminal;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use serde_json::{Value, json};
use triply_consensus::KeyId;
use triply_consensus::v1::{MemberStatus, Members, Report, Role};
use triply_net::tls::expiry_notice;

use crate::figures::count;
use crate::output::{self, Table};
use crate::{Global, signals};

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Show it again every second until Ctrl-C; with --json, one list to a line
    #[arg(long)]
    watch: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let admin = super::admin(global).await?;
        if !self.watch {
            return print(&admin.members().await?, global);
        }
        let watch = async {
            loop {
                let members = admin.members().await;
                if !global.json && std::io::stdout().is_terminal() {
                    output::raw(CLEAR_SCREEN)?;
                }
                match members {
                    Ok(members) if global.json => output::line(as_json(&members))?,
                    Ok(members) => output::line(in_words(&members) + "\n")?,
                    Err(error) => output::note(error),
                }
                tokio::time::sleep(REFRESH).await;
            }
        };
        tokio::select! {
            () = signals::termination()? => Ok(()),
            failed = watch => failed,
        }
    }
}

pub async fn verify(global: &Global) -> anyhow::Result<()> {
    let all = super::admin(global).await?.compare_digests().await?;
    print(&all, global)?;
    let index = |member: &MemberStatus| Some(member.report.as_ref()?.snapshot?.index);
    let latest = all.members.iter().filter_map(index).max();
    let names = |which: &dyn Fn(&MemberStatus) -> bool| {
        Vec::from_iter(all.members.iter().filter(|m| which(m)).map(|m| &*m.name)).join(", ")
    };
    let (diverged, absent) = (names(&|m| m.diverged), names(&|m| index(m) != latest));
    ensure!(diverged.is_empty(), "the state of {diverged} differs from the others'");
    ensure!(absent.is_empty(), "{absent} could not be compared");
    output::note(format!("Every member has the same state at index {}.", latest.unwrap_or(0)));
    Ok(())
}

pub fn print(members: &Members, global: &Global) -> anyhow::Result<()> {
    global.print(&as_json(members), |_| in_words(members))
}

fn as_json(members: &Members) -> Value {
    members.members.iter().map(member_as_json).collect()
}

fn member_as_json(member: &MemberStatus) -> Value {
    let report = member.report.as_ref();
    let snapshot = report.and_then(|report| report.snapshot);
    json!({
        "id": member.name,
        "reachable": report.is_some(),
        "role": role(member),
        "voter": member.voter,
        "health": health(member),
        "problem": Some(&member.problem).filter(|problem| !problem.is_empty()),
        "address": member.api_address,
        "peer_address": member.peer_address,
        "version": report.map(|report| &report.version),
        "feature_level": report.map(|report| report.feature_level),
        "term": report.map(|report| report.term),
        "last_index": report.and_then(|report| report.last_index),
        "applied_index": report.and_then(|report| report.applied_index),
        "key": report.and_then(|report| report.key_in_use).map(|key| KeyId(key).to_string()),
        "certificate_expires_ms": report.and_then(|report| report.certificate_expires_ms),
        "lag": member.lag,
        "last_contact_ms": member.last_contact_ms,
        "snapshot": snapshot.map(|snapshot| json!({
            "index": snapshot.index,
            "digest": format!("{:08x}", snapshot.digest),
            "size_bytes": snapshot.size_bytes,
        })),
    })
}

fn role(member: &MemberStatus) -> &'static str {
    match member.role() {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Candidate => "candidate",
        Role::Observer => "observer",
        Role::Unknown => "unknown",
    }
}

fn health(member: &MemberStatus) -> &'static str {
    match member.report {
        None => "unreachable",
        Some(_) if member.diverged => "diverged",
        Some(_) if !member.problem.is_empty() => "warning",
        Some(_) => "ok",
    }
}

fn in_words(all: &Members) -> String {
    let mut table = Table::new([
        "ID",
        "ADDRESS",
        "ROLE",
        "HEALTH",
        "LAG",
        "LAST SEEN",
        "TERM",
        "SNAPSHOT",
        "VERSION",
    ]);
    for member in &all.members {
        let reported = |fact: fn(&Report) -> Option<String>| member.report.as_ref().and_then(fact);
        let last_seen = match (&member.report, member.last_contact_ms) {
            (Some(_), _) => Some("now".into()),
            (None, silent_ms) => silent_ms.map(|ms| format!("{}s ago", ms / 1000)),
        };
        let cells = [
            Some(member.name.clone()),
            Some(member.api_address.clone()),
            Some(role(member).into()),
            Some(health(member).into()),
            member.lag.map(|lag| lag.to_string()),
            last_seen,
            reported(|report| Some(report.term.to_string())),
            reported(|report| Some(report.snapshot?.index.to_string())),
            reported(|report| Some(report.version.clone())),
        ];
        table.row(cells.map(|cell| cell.unwrap_or_else(|| "-".into())));
    }
    let troubled = all.members.iter().filter(|member| !member.problem.is_empty());
    let problems: String = troubled.map(|m| format!("\n{}: {}", m.name, m.problem)).collect();
    let reminders: String = reminders(all).iter().map(|line| format!("\n{line}")).collect();
    format!("{table}\n{}{problems}{reminders}", verdict(all))
}

/// Answers "may I restart one?".
fn verdict(all: &Members) -> String {
    let (reachable, voters) = (all.reachable_voters(), all.voters());
    let outlook = match (all.spare_voters(), all.leader()) {
        (None, _) => format!(
            "There is no quorum, so nothing can be written or scheduled; containers keep running.\n\
             Bring back {}. If they are lost for good, see `triply raft recover --help`.",
            count((voters / 2 + 1 - reachable) as u64, "voter"),
        ),
        (_, None) => "They are electing a leader.".into(),
        (Some(0), _) => "Losing one more stops all writes.".into(),
        (Some(spare), _) => format!("The cluster can lose {spare} more."),
    };
    format!("From {}: {reachable} of {voters} voters are reachable. {outlook}", all.source)
}

/// What needs doing soon, though every member may be healthy.
fn reminders(all: &Members) -> Vec<String> {
    let reports =
        || all.members.iter().filter_map(|each| Some((&*each.name, each.report.as_ref()?)));
    let expiring = reports().filter_map(|(name, report)| {
        let expires =
            SystemTime::UNIX_EPOCH + Duration::from_millis(report.certificate_expires_ms?);
        Some(format!("{name}: its certificate {}", expiry_notice(expires)?))
    });
    let mut lines: Vec<_> = expiring.collect();

    // The longest file is the newest. Members of an earlier version report no keys.
    let files = reports().map(|(_, report)| &report.keys);
    let newest = files.max_by_key(|keys| keys.len()).and_then(|keys| keys.last());
    let lacks_it = |report: &Report| newest.is_none_or(|key| !report.keys.contains(key));
    let lacking: Vec<_> =
        reports().filter(|(_, report)| lacks_it(report)).map(|(name, _)| name).collect();
    let in_use: Vec<_> = reports().filter_map(|(_, report)| report.key_in_use).collect();
    if !lacking.is_empty() && newest.is_none_or(|key| !in_use.contains(key)) {
        let state =
            if in_use.is_empty() { "The state is not encrypted" } else { "A new key waits" };
        let lacking = lacking.join(", ");
        lines.push(format!("{state}: copy the file from `triply cert state-key` to {lacking}."));
    }
    lines
}
