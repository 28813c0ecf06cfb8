//! The queues that a run uses, and a check of their limits that shares no code with `apply`.

use rand::prelude::*;
use triply_proto::v1::*;
use triply_state::queues::WHOLE;
use triply_state::{Cluster, Container};

pub const QUEUES: [&str; 2] = ["root.a", "root.b"];

/// Capacity or Fair, with or without preemption.
pub fn queues(rng: &mut impl Rng) -> QueueConfig {
    let fair = rng.random();
    let mut settings =
        QueueSettings { master_share_ppm: Some(WHOLE / 2), ..QueueSettings::default() };
    settings.share.guaranteed.ppm = Some(WHOLE / 2);
    settings.guarantee_timeout_ms = Some(500);
    let root = QueueSpec { path: "root".into(), ..QueueSpec::default() };
    let leaves = QUEUES.map(|path| QueueSpec {
        path: path.into(),
        settings: settings.clone(),
        template: None,
    });
    let config = QueueConfig {
        policy: if fair { SchedulingPolicy::Fair } else { SchedulingPolicy::Capacity }.into(),
        queues: [root].into_iter().chain(leaves).collect(),
        count_vcores: rng.random(),
        preemption: rng
            .random_bool(0.5)
            .then(|| PreemptionSettings { grace_ms: 300, ..Default::default() }),
        ..QueueConfig::default()
    };
    with_new_maximums(config, rng)
}

pub fn with_new_maximums(mut config: QueueConfig, rng: &mut impl Rng) -> QueueConfig {
    for leaf in &mut config.queues[1..] {
        leaf.settings.share.maximum.ppm = Some(WHOLE / 4 * rng.random_range(2..=4));
    }
    config
}

/// A limit may be lowered beneath what is held, but no grant may leave it exceeded.
pub fn check(before: &Cluster, cluster: &Cluster) -> Result<(), String> {
    let has_more = |now: &&Container| {
        before.container(now.id).is_none_or(|then| then.size.memory_mb < now.size.memory_mb)
    };
    for granted in cluster.containers().filter(has_more) {
        let (id, node) = (granted.id, cluster.node(granted.node).expect("it has a node"));
        let on_node = cluster.containers().filter(|container| container.node == granted.node);
        if on_node.map(|container| container.size.memory_mb).sum::<u64>()
            > node.capacity().memory_mb
        {
            return Err(format!("{id} over-commits node {}", node.id));
        }

        let queue_of = |id: ContainerId| {
            cluster.application(id.application().into()).map(|it| it.queue.as_str())
        };
        let in_queue = cluster
            .containers()
            .filter(|container| queue_of(container.id.into()) == queue_of(id.into()));
        let held_mb: u64 = in_queue.map(|container| container.size.memory_mb).sum();
        let usable = cluster.nodes().filter(|node| node.is_usable());
        let total_mb: u64 = usable.map(|node| node.capacity().memory_mb).sum();
        let queue = queue_of(id.into()).expect("it has an application");
        let maximum_ppm = cluster.queues().settings(queue).share.maximum.ppm.unwrap_or(WHOLE);
        // A maximum of 100% is no limit: a queue may hold more, counting what is on drained nodes.
        if maximum_ppm < WHOLE && held_mb > (total_mb * maximum_ppm).div_ceil(WHOLE) {
            return Err(format!(
                "{id} over-commits queue {queue}: {held_mb} MB of the cluster's {total_mb}"
            ));
        }
    }
    Ok(())
}
