use std::future::pending;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures::pending;
use triply_model::time::SteadyTime;
use triply_model::{CallError, Resources};
use triply_proto::store::{Allocate, AllocateRequest, Ask, Caller, NodeSpec, Settings, Submission};
use triply_scheduler::sandbox::Sandbox;

use super::*;
use crate::{Committed, Now, Publisher, Subscriptions};

const EXPIRY_MS: u64 = 60_000;
const NODES: u32 = 5;
const ON_EACH: u32 = STEPS_PER_TICK as u32 / 2;

fn full_cluster() -> Cluster {
    let mut sandbox = Sandbox::default();
    let settings = Settings {
        stock_expiry_ms: EXPIRY_MS,
        master_expiry_ms: 2 * EXPIRY_MS,
        grant_expiry_ms: 2 * EXPIRY_MS,
        ..sandbox.cluster.settings().clone()
    };
    sandbox.run(Kind::Configure(settings)).unwrap();
    for index in 0..NODES {
        let capacity = Resources::new(1024 * u64::from(ON_EACH), ON_EACH.into()).into();
        let spec = NodeSpec { capacity, ..NodeSpec::default() };
        sandbox.register(&format!("n{index}"), spec, None).unwrap();
    }
    let submission = Submission { unmanaged: true, ..Submission::default() };
    let id = sandbox.submit(Caller::default(), submission).unwrap();
    let (size, count) = (Resources::new(1024, 1).into(), NODES * ON_EACH);
    let asks = vec![Ask { size, count, ..Ask::default() }];
    sandbox.allocate(id, AllocateRequest { asks, ..AllocateRequest::default() }).unwrap();
    while let plan = sandbox.scheduler.plan(&sandbox.cluster, 0)
        && plan != Plan::default()
    {
        sandbox.run(Kind::Plan(plan)).unwrap();
    }
    sandbox.cluster
}

#[test]
fn nodes_that_fall_silent_together_expire_a_few_at_each_tick() {
    let (cluster, liveness) = (full_cluster(), Liveness::default());
    let mut watched = Watched::default();
    watched.watch_everything(&cluster, 0);
    let tick = |now_ms| watched.run_out(&cluster, &liveness, now_ms, ClusterTime(0)).len();
    assert_eq!([0, 100, 200, 300].map(|later_ms| EXPIRY_MS + later_ms).map(tick), [2, 2, 1, 0]);
}

#[test]
fn an_application_that_ends_costs_a_step_for_each_node_that_it_has_been_on() {
    let full = full_cluster();
    let nodes: Vec<_> = full.nodes().map(|node| What::Node(node.number.0)).collect();
    let masters: Vec<_> =
        full.applications().map(|it| What::Master(it.attempt.id.into())).collect();
    let cost_after = |earlier: &[What], later: &[What]| {
        let (mut cluster, mut cost) = (full.clone(), Cost::default());
        let expire = |what: &What| Kind::Expire(Expire { what: Some(*what) }).into();
        cluster.apply(triply_state::entry(0, earlier.iter().map(expire).collect())).unwrap();
        later.iter().for_each(|what| cost.add(&cluster, what));
        cost.steps as u32
    };
    assert_eq!(cost_after(&[], &nodes), NODES * ON_EACH, "it outlives its containers");
    assert_eq!(cost_after(&nodes, &masters), NODES, "its master is the last to go");
    assert_eq!(cost_after(&masters, &nodes), NODES * ON_EACH + NODES, "a container is the last");
}

#[test]
fn no_more_expire_until_the_last_ticks_expiries_are_applied() {
    let (mut publisher, Subscriptions { views, monitor: feed, .. }) = Publisher::new();
    publisher.restore(full_cluster(), SteadyTime::default());
    let host = StalledHost::default();
    let mut running = pin!(Monitor::new(feed, views, Arc::default()).run(&host));
    for _ in 0..2 * EXPIRY_MS / TICK.as_millis() as u64 {
        assert_eq!(running.as_mut().now_or_never(), None);
    }
    assert_eq!(host.commands.load(Relaxed), 2);
}

/// A leader that takes commands, and applies none. Each of its sleeps lasts for one poll.
#[derive(Default)]
struct StalledHost {
    now_ms: AtomicU64,
    commands: AtomicU64,
}

impl Host for StalledHost {
    fn now(&self) -> Now {
        Now { steady: SteadyTime(self.now_ms.load(Relaxed)), ..Now::default() }
    }

    async fn sleep(&self, duration: Duration) {
        self.now_ms.fetch_add(duration.as_millis() as u64, Relaxed);
        pending!();
    }

    fn leading_term(&self) -> Option<u64> {
        Some(1)
    }

    async fn leading_term_changed(&self, _: Option<u64>) {
        pending().await
    }

    fn is_active(&self) -> bool {
        true
    }

    async fn propose(&self, command: Kind) -> Result<Committed, CallError> {
        self.post(command).await?;
        pending().await
    }

    async fn propose_plan(&self, _: Vec<Allocate>, _: Plan) -> Result<Vec<bool>, CallError> {
        pending().await
    }

    async fn post(&self, _: Kind) -> Result<(), CallError> {
        self.commands.fetch_add(1, Relaxed);
        Ok(())
    }

    async fn read_barrier(&self) -> Result<(), CallError> {
        pending().await
    }
}
