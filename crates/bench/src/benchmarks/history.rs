//! What events and usage cost: one log, applied by a state that keeps them and by one that does not.
//!
//! `apply` is only a part of a replica's work, so the share of the whole is smaller than this.
//!
//! Also the memory that they take over 18 simulated months of a cluster that fills every pool.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use triply_model::{ApplicationId, ContainerId, NodeId, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{
    Allocate, AllocateRequest, Ask, Begin, Caller, CreateCluster, DemandKey, Entry,
    FinishedContainer, Kill, KillApplicationRequest, Leadership, NewApplicationRequest, NodeNews,
    NodeSpec, Plan, PlannedGrant, Register, Settings, Submission, Submit, SubmitApplicationRequest,
};
use triply_state::history::DAY_MS;
use triply_state::{Answer, Cluster, FEATURE_LEVEL};

use super::Benchmark;
use crate::{Bench, Figure, meter};

pub const BENCHMARK: Benchmark =
    Benchmark { name: "history", about: "what events and usage add to applying the log", run };

const START_MS: u64 = 1_700_000_000_000;
const NODES: u32 = 1000;
const USERS: usize = 200;
/// Each application takes its containers in rounds of this many.
const WAVE: u32 = 20;
const RUNS: usize = 15;

const MONTHS: [u64; 4] = [1, 3, 13, 18];
/// With names of 240 bytes, these fill each period of usage, as 5,000 with short names would.
const SERVICES: u32 = 1000;
/// What happens in each half of a day. It fills each pool of events within three months.
const JOBS: usize = 300;
const FLAPPING_NODES: u32 = 450;
const ELECTIONS: u64 = 110;

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    // Memory comes first, before long logs have been allocated and freed.
    let mut figures = memory(&MONTHS[..bench.scale(MONTHS.len(), 1)])?;
    figures.extend(time(bench)?);
    Ok(figures)
}

/// This process's resident size, as it holds a busy cluster's state after each of these months.
fn memory(months: &[u64]) -> anyhow::Result<Vec<Figure>> {
    let resident_mb = || meter::resident_mb(&[std::process::id().cast_signed()]);
    let mut log = Log::of(0, 0)?;
    for number in 0..SERVICES {
        let id = log.submit(format!("{number:0240}"))?;
        log.register(id)?;
        log.grant(id, vec![1 + number % (NODES - FLAPPING_NODES)])?;
    }
    let mut figures = vec![Figure::new("resident at the start", resident_mb()?, "MB")];
    let (mut sizes, mut half_days) = (Vec::new(), 0);
    for month in months {
        while half_days < month * 61 {
            log.run_half_day(half_days)?;
            half_days += 1;
        }
        let size = resident_mb()?;
        figures.push(Figure::new(format!("resident after month {month}"), size, "MB"));
        sizes.push(size);
    }
    if let [_, _, at_13, at_18] = sizes[..] {
        let history = log.state.history();
        anyhow::ensure!(history.events.newest_dropped().is_some(), "no pool of events was filled");
        // The daily figures fill their room in month 15. Steady growth would give 1.38.
        let ratio = Figure::new("resident after month 18, to month 13", at_18 / at_13, "times");
        figures.push(ratio.at_most(1.15));
    }
    Ok(figures)
}

fn time(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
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
    clock_ms: u64,
    wall_ms: u64,
}

struct Cost {
    percent: f64,
    extra: Duration,
}

impl Log {
    fn of(applications: usize, waves: u32) -> anyhow::Result<Self> {
        let mut log = Self {
            entries: Vec::new(),
            state: Cluster::default(),
            sequence: 0,
            clock_ms: START_MS,
            wall_ms: START_MS,
        };
        let settings = Settings {
            max_live_applications: 10_000,
            finished_applications: 10_000,
            ..Settings::default()
        };
        let begin = Begin { settings, ..Begin::default() };
        let create = CreateCluster { begin, feature_level: FEATURE_LEVEL, ..Default::default() };
        log.append(vec![Kind::CreateCluster(Box::new(create))])?;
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
        let id = self.submit(name.clone())?;
        self.register(id)?;
        (0..waves).try_for_each(|_| self.run_wave(id))?;
        self.kill(id, name)
    }

    /// Only the wall clock skips the rest of the half day. So few periods need be simulated, and
    /// no event is dropped for its age: each pool stays full, which is the worst case.
    fn run_half_day(&mut self, number: u64) -> anyhow::Result<()> {
        self.wall_ms = START_MS + (number + 1) * DAY_MS / 2;
        for index in 0..JOBS {
            let name = format!("user{}", index % USERS);
            let id = self.submit(name.clone())?;
            self.kill(id, name)?;
        }
        let unhealthy = number.is_multiple_of(2).then(|| "a disk is full".to_owned());
        let flaps = (0..FLAPPING_NODES).map(|index| {
            Kind::NodeNews(NodeNews { unhealthy: unhealthy.clone(), ..self.news(NODES - index) })
        });
        let flaps = flaps.collect();
        self.append(flaps)?;
        let elections = (1..=ELECTIONS).map(|index| {
            let (term, leader) = (number * ELECTIONS + index, format!("rm{}", index % 3));
            Kind::Leadership(Leadership { term, leader, ..Leadership::default() })
        });
        self.append(elections.collect())?;
        self.entries.clear();
        Ok(())
    }

    fn submit(&mut self, name: String) -> anyhow::Result<ApplicationId> {
        let Answer::Issued(id) =
            self.append(vec![Kind::NewApplication(NewApplicationRequest {})])?
        else {
            bail!("no id was issued")
        };
        let caller = Caller { name, ..Caller::default() };
        let submission =
            Submission { name: "nightly".into(), unmanaged: true, ..Default::default() };
        let request = SubmitApplicationRequest { id: id.into(), submission, ..Default::default() };
        self.append(vec![Kind::Submit(Box::new(Submit { tokens: None, caller, request }))])?;
        Ok(id)
    }

    fn register(&mut self, id: ApplicationId) -> anyhow::Result<()> {
        let attempt = id.attempt(1).into();
        self.append(vec![Kind::Register(Register { attempt, ..Register::default() })]).map(drop)
    }

    fn kill(&mut self, id: ApplicationId, name: String) -> anyhow::Result<()> {
        let caller = Caller { name, ..Caller::default() };
        let request = KillApplicationRequest { id: id.into(), reason: String::new() };
        self.append(vec![Kind::Kill(Kill { caller, request })]).map(drop)
    }

    /// Asks for a container for each of these nodes, and is granted them.
    fn grant(&mut self, id: ApplicationId, nodes: Vec<u32>) -> anyhow::Result<()> {
        let (attempt, size) = (id.attempt(1), Resources::new(1024, 1));
        let cursor = self.state.session(attempt)?.1.mailbox.end();
        self.sequence += 1;
        let asks = vec![Ask { size: (&size).into(), count: nodes.len() as u32, ..Ask::default() }];
        let request =
            AllocateRequest { cursor, sequence: self.sequence, asks, ..Default::default() };
        self.append(vec![Kind::Allocate(Allocate { attempt: attempt.into(), request })])?;
        let grant = PlannedGrant {
            attempt: attempt.into(),
            demand: Some(DemandKey { size: size.into(), ..DemandKey::default() }),
            nodes,
        };
        self.append(vec![Kind::Plan(Plan { grants: vec![grant], ..Plan::default() })]).map(drop)
    }

    /// Is granted containers, and hears that they have started and then ended.
    fn run_wave(&mut self, id: ApplicationId) -> anyhow::Result<()> {
        self.grant(id, (1..=WAVE).map(|index| 1 + (self.sequence + index) % NODES).collect())?;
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
        self.clock_ms += 100;
        self.wall_ms += 100;
        let entry =
            triply_state::entry(self.wall_ms, commands.into_iter().map(Into::into).collect());
        let entry = Entry { clock_ms: Some(self.clock_ms), ..entry };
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
