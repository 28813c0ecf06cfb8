//! The queues that a run uses, and a check of their limits that shares no code with `apply`.

use rand::prelude::*;
use triply_jepsen::actors::{CHOOSY, CLOSED};
use triply_proto::v1::*;
use triply_state::queues::WHOLE;
use triply_state::{Cluster, Container, Node};

pub const QUEUES: [&str; 2] = ["root.a", "root.b"];
/// Labels that nodes get. No ask has one, so only a node that is lent may serve it.
pub const EXCLUSIVE: &str = "exclusive";
pub const LENT: &str = "lent";
/// One user's masters insist on this rack, which has half of the nodes.
pub const MASTERS_RACK: &str = "/rack0";

/// Capacity or Fair, with or without preemption, between leaves and within them.
pub fn queues(rng: &mut impl Rng) -> QueueConfig {
    let fair: bool = rng.random();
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
    let within =
        LeafPreemption { threshold_ppm: 0, limit_ppm: WHOLE, priority_first: rng.random() };
    let within_leaves = (!fair && rng.random()).then_some(within);
    let config = QueueConfig {
        policy: if fair { SchedulingPolicy::Fair } else { SchedulingPolicy::Capacity }.into(),
        queues: [root].into_iter().chain(leaves).collect(),
        count_vcores: rng.random(),
        preemption: rng.random_bool(0.5).then(|| PreemptionSettings {
            grace_ms: 300,
            within_leaves,
            ..Default::default()
        }),
        resource_units: [("scratch".into(), "Gi".into())].into(),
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

        if before.container(id).is_none() {
            check_place(cluster, granted, node)?;
        }
        if !node.partition().is_empty() {
            continue;
        }

        let has_no_label = |node: &Node| node.partition().is_empty();
        let queue_of = |id: ContainerId| {
            cluster.application(id.application().into()).map(|it| it.queue.as_str())
        };
        let in_queue = cluster
            .containers()
            .filter(|container| queue_of(container.id.into()) == queue_of(id.into()))
            .filter(|container| cluster.node(container.node).is_some_and(has_no_label));
        let held_mb: u64 = in_queue.map(|container| container.size.memory_mb).sum();
        let usable = cluster.nodes().filter(|node| node.is_usable() && has_no_label(node));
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

fn check_place(cluster: &Cluster, granted: &Container, node: &Node) -> Result<(), String> {
    if node.partition().as_str() == EXCLUSIVE {
        return Err(format!("{} is on node {}, whose label it lacks", granted.id, node.id));
    }
    let application = cluster.application(granted.id.application()).expect("it has one");
    let insists = granted.master && !application.submission.master_locations.is_empty();
    if insists && node.spec.rack != MASTERS_RACK {
        return Err(format!("the master {} is on {}", granted.id, node.spec.rack));
    }
    let mut attributes = cluster.labels().hosts().flat_map(|(_, all)| &all.values);
    let is_closed = attributes.any(|(name, value)| name == CLOSED && value == "true");
    if is_closed && granted.request_id == CHOOSY {
        return Err(format!("{} is on a host that is closed", granted.id));
    }
    Ok(())
}
