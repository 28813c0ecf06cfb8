//! What events and usage cost: one log, applied by a state that keeps them and by one that does not.
//!
//! `apply` is only a part of a replica's work, so the share of the whole is smaller than this.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use triply_model::{ApplicationId, ContainerId, NodeId, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{
    Allocate, AllocateRequest, Ask, Begin, Caller, CreateCluster, DemandKey, Entry,
    FinishedContainer, Kill, KillApplicationRequest, NewApplicationRequest, NodeNews, NodeSpec,
    Plan, PlannedGrant, Register, Settings, Submission, Submit, SubmitApplicationRequest,
};
use triply_state::{Answer, Cluster, FEATURE_LEVEL};

use super::Benchmark;
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark =
    Benchmark { name: "history", about: "what events and usage add to applying the log", run };

const NODES: u32 = 1000;
const USERS: usize = 200;
/// Each application takes its containers in rounds of this many.
const WAVE: u32 = 20;
const RUNS: usize = 7;

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let applications = bench.scale(3000, 100);
    let (usual, tiny) = (Log::of(applications, 10)?, Log::of(applications * 10, 0)?);
    let per_application_us =
        |cost: &Cost| cost.extra.as_secs_f64() * 1e6 / (applications * 10) as f64;
    let percent: Vec<_> = usual.costs()?.iter().map(|cost| cost.percent).collect();
    let fixed: Vec<_> = tiny.costs()?.iter().map(per_application_us).collect();
    let extra_bytes = tiny.state.encode().len() - tiny.replay(false)?.1.encode().len();
    Ok(vec![
        Figure::median("added to apply, at 200 containers an application", &percent, "%")
            .at_most(5.0),
        Figure::median("added for each application", &fixed, "µs"),
        Figure::new(
            format!("added to a snapshot by {} applications", applications * 10),
            extra_bytes as f64 / 1e6,
            "MB",
        ),
    ])
}

/// A log, and the state after it.
struct Log {
    entries: Vec<Entry>,
    state: Cluster,
    sequence: u32,
}

struct Cost {
    percent: f64,
    extra: Duration,
}

impl Log {
    fn of(applications: usize, waves: u32) -> anyhow::Result<Self> {
        let mut log = Self { entries: Vec::new(), state: Cluster::default(), sequence: 0 };
        let settings = Settings {
            max_live_applications: 10_000,
            finished_applications: 10_000,
            ..Settings::default()
        };
        let begin = Begin { settings, ..Begin::default() };
        let create = CreateCluster { begin, feature_level: FEATURE_LEVEL, ..Default::default() };
        log.append(vec![Kind::CreateCluster(create)])?;
        let spec = NodeSpec { capacity: Resources::new(64 << 10, 32).into(), ..Default::default() };
        let joins = (1..=NODES).map(|node| NodeNews { spec: Some(spec.clone()), ..log.news(node) });
        let joins = joins.map(Kind::NodeNews).collect();
        log.append(joins)?;
        for index in 0..applications {
            log.run_application(format!("user{}", index % USERS), waves)?;
        }
        Ok(log)
    }

    fn run_application(&mut self, name: String, waves: u32) -> anyhow::Result<()> {
        let Answer::Issued(id) =
            self.append(vec![Kind::NewApplication(NewApplicationRequest {})])?
        else {
            bail!("no id was issued")
        };
        let caller = Caller { name, ..Caller::default() };
        let submission =
            Submission { name: "nightly".into(), unmanaged: true, ..Default::default() };
        let request = SubmitApplicationRequest { id: id.into(), submission, ..Default::default() };
        self.append(vec![Kind::Submit(Submit { tokens: None, caller: caller.clone(), request })])?;
        let attempt = id.attempt(1).into();
        self.append(vec![Kind::Register(Register { attempt, ..Register::default() })])?;
        (0..waves).try_for_each(|_| self.run_wave(id))?;
        let request = KillApplicationRequest { id: id.into(), reason: String::new() };
        self.append(vec![Kind::Kill(Kill { caller, request })]).map(drop)
    }

    /// Asks for containers, is granted them, and hears that they have started and then ended.
    fn run_wave(&mut self, id: ApplicationId) -> anyhow::Result<()> {
        let (attempt, size) = (id.attempt(1), Resources::new(1024, 1));
        let cursor = self.state.session(attempt)?.1.mailbox.end();
        self.sequence += 1;
        let asks = vec![Ask { size: (&size).into(), count: WAVE, ..Ask::default() }];
        let request =
            AllocateRequest { cursor, sequence: self.sequence, asks, ..Default::default() };
        self.append(vec![Kind::Allocate(Allocate { attempt: attempt.into(), request })])?;
        let grant = PlannedGrant {
            attempt: attempt.into(),
            demand: Some(DemandKey { size: size.into(), ..DemandKey::default() }),
            nodes: (0..WAVE).map(|index| 1 + (self.sequence + index) % NODES).collect(),
        };
        self.append(vec![Kind::Plan(Plan { grants: vec![grant], ..Plan::default() })])?;

        let placed: Vec<(ContainerId, u32)> =
            self.state.containers_of(id).map(|each| (each.id, each.node.0)).collect();
        anyhow::ensure!(placed.len() == WAVE as usize, "only {} were granted", placed.len());
        for has_ended in [false, true] {
            let mut reports = Vec::new();
            for &(container, node) in &placed {
                let mut news = self.news(node);
                if has_ended {
                    news.finished
                        .push(FinishedContainer { id: container.into(), ..Default::default() });
                } else {
                    news.started.push(container.into());
                }
                reports.push(Kind::NodeNews(news));
            }
            self.append(reports)?;
        }
        Ok(())
    }

    fn news(&mut self, node: u32) -> NodeNews {
        self.sequence += 1;
        let node = NodeId { host: format!("n{node}"), port: 1 }.into();
        NodeNews { node, incarnation: 1, sequence: self.sequence, ..NodeNews::default() }
    }

    /// Entries are 100 ms apart, so that periods of usage end on the way.
    fn append(&mut self, commands: Vec<Kind>) -> anyhow::Result<Answer> {
        let time_ms = 1_700_000_000_000 + 100 * self.entries.len() as u64;
        let entry = triply_state::entry(time_ms, commands.into_iter().map(Into::into).collect());
        let entry = Entry { clock_ms: Some(time_ms), ..entry };
        self.entries.push(entry.clone());
        let answers =
            self.state.apply(entry)?.results.into_iter().collect::<Result<Vec<_>, _>>()?;
        answers.last().copied().context("an entry has no command")
    }

    /// The two take turns at going first, so that neither gains from a warmer machine.
    fn costs(&self) -> anyhow::Result<Vec<Cost>> {
        let cost = |run: usize| {
            let keeps_first = run.is_multiple_of(2);
            let (first, second) = (self.replay(keeps_first)?.0, self.replay(!keeps_first)?.0);
            let (with, without) = if keeps_first { (first, second) } else { (second, first) };
            let percent = 100.0 * (with.as_secs_f64() / without.as_secs_f64() - 1.0);
            Ok(Cost { percent, extra: with.saturating_sub(without) })
        };
        (0..RUNS).map(cost).collect()
    }

    fn replay(&self, keeps_history: bool) -> anyhow::Result<(Duration, Cluster)> {
        let mut state =
            if keeps_history { Cluster::default() } else { Cluster::default().without_history() };
        let (entries, mut view) = (self.entries.clone(), state.clone());
        let began = Instant::now();
        for entry in entries {
            state.apply(entry)?;
            // As on a replica, the next entry must copy what it changes.
            view = state.clone();
        }
        Ok((began.elapsed(), view))
    }
}
