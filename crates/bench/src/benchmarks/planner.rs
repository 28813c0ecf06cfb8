//! The scheduler alone, on one core, against the real state.
//!
//! The clock runs while it plans, and while it follows the grants and the exits. It stops while the
//! state applies them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use triply_model::{ContainerId, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{
    AllocateRequest, Ask, Caller, Cardinality, Constraint, NodeSpec, PlacementSpec, Submission,
};
use triply_scheduler::sandbox::Sandbox;
use triply_state::Change;

use super::Benchmark;
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark =
    Benchmark { name: "planner", about: "placements by the scheduler alone, on one core", run };

/// There are as many applications as nodes, and a tenth as many queues, in groups of 25.
const NODES_PER_QUEUE: usize = 10;
const QUEUES_PER_GROUP: usize = 25;

/// Containers end in batches, which are the same part of the cluster at each size.
const NODES_PER_EXIT: usize = 10;

const GPU: &str = "yarn.io/gpu";

/// What the applications ask for.
#[derive(Clone, Copy, PartialEq)]
enum Asks {
    Plain,
    /// A tenth of them want a GPU with each container, and a tenth of the nodes have eight.
    Gpus,
    /// A tenth of them want each of their containers on a different node.
    Constraints,
}

const CASES: [(&str, &str, Asks); 4] = [
    ("Capacity", "capacity", Asks::Plain),
    ("Fair", "fair", Asks::Plain),
    ("GPUs", "capacity", Asks::Gpus),
    ("Constraints", "capacity", Asks::Constraints),
];

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let (nodes, placements) = bench.scale((10_000, 500_000), (500, 10_000));
    let mut figures = Vec::new();
    for (case, policy, asks) in CASES {
        let tenth = Busy::new(policy, asks, nodes / 10)?.cost_per_placement(placements)?;
        let mut busy = Busy::new(policy, asks, nodes)?;
        let full = busy.cost_per_placement(placements)?;
        let name = |what: &str| format!("{case}: {what}");
        figures.extend([
            Figure::new(name("placements"), 1.0 / full, "/s").at_least(100_000.0),
            Figure::new(name("cost against a tenth of the size"), full / tenth, "×").at_most(1.5),
            Figure::new(name("a pass that can serve nobody"), busy.cost_of_idle_pass() * 1e6, "µs"),
        ]);
    }
    Ok(figures)
}

fn apart() -> PlacementSpec {
    let tags = vec!["worker".to_owned()];
    let none = Cardinality { tags: tags.clone(), max: Some(0), ..Cardinality::default() };
    PlacementSpec {
        tags,
        constraint: Constraint { cardinalities: vec![none], ..Default::default() },
    }
}

/// A cluster whose applications all want more than there is.
struct Busy {
    sandbox: Sandbox,
    running: VecDeque<ContainerId>,
    spent: Duration,
}

impl Busy {
    fn new(policy: &str, asks: Asks, nodes: usize) -> anyhow::Result<Self> {
        let queues = nodes / NODES_PER_QUEUE;
        let path = |queue: usize| format!("root.g{}.q{queue}", queue / QUEUES_PER_GROUP);
        let table =
            |queue| format!("[[queue]]\npath = '{}'\nweight = {}\n", path(queue), 1 + queue % 3);
        let file = format!("policy = '{policy}'\n{}", (0..queues).map(table).collect::<String>());
        let mut sandbox = Sandbox::default();
        sandbox
            .configure(triply_config::queues::parse(&file, "generated".as_ref())?.config.into())?;
        for index in 0..nodes {
            let (mut capacity, rack) = (Resources::new(64 << 10, 32), format!("/r{}", index / 40));
            capacity.set(GPU, if asks == Asks::Gpus && index % 10 == 0 { 8 } else { 0 });
            sandbox.register(
                &format!("n{index}"),
                NodeSpec { capacity: capacity.into(), rack, ..Default::default() },
                None,
            )?;
        }
        for index in 0..nodes {
            let caller = Caller { name: format!("u{}", index % 97), ..Caller::default() };
            let submission =
                Submission { queue: path(index % queues), unmanaged: true, ..Default::default() };
            let id = sandbox.submit(caller, submission)?;
            let mut size = Resources::new(1024 << (index % 3), 1 + index as u64 % 2);
            // Counted within its queue, so that every queue has such applications.
            let is_special = index / queues == 0;
            size.set(GPU, (asks == Asks::Gpus && is_special).into());
            let placement = (asks == Asks::Constraints && is_special).then(apart);
            let asks =
                vec![Ask { size: size.into(), count: 1_000_000, placement, ..Ask::default() }];
            sandbox.allocate(id, AllocateRequest { asks, ..Default::default() })?;
        }
        Ok(Self { sandbox, running: VecDeque::new(), spent: Duration::ZERO })
    }

    /// In seconds. It keeps the cluster full as the oldest containers end. The first fill is not
    /// timed, since it has no exits, and is a larger part of the work in a larger cluster.
    fn cost_per_placement(&mut self, placements: usize) -> anyhow::Result<f64> {
        self.fill();
        self.spent = Duration::ZERO;
        let batch = self.sandbox.cluster.nodes().count() / NODES_PER_EXIT;
        let mut placed = 0;
        while placed < placements {
            let ending: Vec<_> = self.running.drain(..self.running.len().min(batch)).collect();
            let exits = ending.into_iter().map(|id| self.sandbox.exit_of(id));
            let exits: Vec<_> = exits.collect::<Option<_>>().context("a container vanished")?;
            self.apply(exits);
            let more = self.fill();
            ensure!(more > 0, "nothing was placed in the room that came free");
            placed += more;
        }
        Ok(self.spent.as_secs_f64() / placed as f64)
    }

    fn cost_of_idle_pass(&mut self) -> f64 {
        const PASSES: u32 = 1000;
        let (Sandbox { cluster, scheduler, now_ms, .. }, started) =
            (&mut self.sandbox, Instant::now());
        (0..PASSES).for_each(|_| assert!(scheduler.plan(cluster, *now_ms).grants.is_empty()));
        (started.elapsed() / PASSES).as_secs_f64()
    }

    fn fill(&mut self) -> usize {
        let before = self.running.len();
        while self.sandbox.scheduler.wants_to_plan(self.sandbox.now_ms) {
            let started = Instant::now();
            let plan = self.sandbox.scheduler.plan(&self.sandbox.cluster, self.sandbox.now_ms);
            self.spent += started.elapsed();
            self.apply(vec![Kind::Plan(plan)]);
        }
        self.running.len() - before
    }

    fn apply(&mut self, commands: Vec<Kind>) {
        let changes = self.sandbox.apply(commands).changes;
        let (Sandbox { cluster, scheduler, .. }, started) = (&mut self.sandbox, Instant::now());
        scheduler.observe(cluster, &changes);
        scheduler.settle(cluster);
        self.spent += started.elapsed();
        self.running.extend(changes.iter().filter_map(|change| match change {
            Change::Granted(container) => Some(container.id),
            _ => None,
        }));
    }
}
