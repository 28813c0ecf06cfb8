//! The queues as `triply queue list` and the other endpoints show them.

use std::collections::BTreeMap;

use triply_model::Resources;
use triply_proto::store::{LabelAccess, QueueOrdering, SchedulingPolicy};
use triply_state::Cluster;
use triply_state::queues::{WHOLE, may_use};

use crate::entitlement::to_ppm;
use crate::mirror::{Mirror, UNLABELLED};
use crate::reservations::Purpose;
use crate::tree::QueueId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueReport {
    pub path: String,
    /// Full paths.
    pub children: Vec<String>,
    /// Whether it takes applications. A parent may have no children yet.
    pub leaf: bool,
    /// Whether it was created on demand.
    pub automatic: bool,
    pub state: QueueState,
    pub ordering: QueueOrdering,
    pub guaranteed: Resources,
    pub maximum: Resources,
    /// Under Fair, its share among the busy queues; otherwise its guarantee.
    pub fair_share: Resources,
    pub allocated: Resources,
    pub pending: Resources,
    /// Wanted by containers that have a reservation on a node.
    pub reserved: Resources,
    /// The part of `allocated` that ApplicationMasters hold.
    pub masters: Resources,
    pub master_limit: Option<Resources>,
    /// Its share of the cluster when every queue is busy.
    pub guaranteed_ppm: u64,
    /// The same, of its parent's share: Hadoop's `capacity`.
    pub capacity_ppm: u64,
    /// `maximum` and `allocated`, of the cluster.
    pub maximum_ppm: u64,
    pub allocated_ppm: u64,
    pub weight_ppm: Option<u64>,
    /// Here and below, on all nodes. An application runs while its ApplicationMaster has a container.
    pub running_applications: u32,
    pub waiting_applications: u32,
    pub containers: u32,
    pub reserved_containers: u64,
    pub max_applications: Option<u32>,
    pub max_running: Option<u32>,
    pub labels: LabelAccess,
    pub default_label: String,
    pub preemptable: bool,
    /// In a leaf: those with unfinished applications.
    pub users: Vec<QueueUser>,
    /// For each label that it may use and that some node has.
    pub by_label: BTreeMap<String, QueueLabelReport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueState {
    #[default]
    Running,
    /// Stopped, with applications that have yet to end.
    Draining,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueUser {
    pub name: String,
    pub applications: u32,
    pub allocated: Resources,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueLabelReport {
    pub guaranteed: Resources,
    pub maximum: Resources,
    pub allocated: Resources,
    pub pending: Resources,
}

pub fn queue_reports(mirror: &Mirror, cluster: &Cluster) -> Vec<QueueReport> {
    let tree = mirror.tree();
    let mut reports = vec![QueueReport::default(); tree.id_limit()];
    let order = tree.top_down();
    order.iter().for_each(|id| reports[*id] = report(mirror, cluster, *id));

    for app in cluster.live_applications() {
        let lineage = mirror.member(app.id).into_iter().flat_map(|m| tree.lineage(m.queue));
        for id in lineage {
            reports[id].containers += app.containers.len() as u32;
            reports[id].waiting_applications += u32::from(app.wants_master());
        }
    }
    for (_, partition) in mirror.partitions() {
        for (owner, reservation) in partition.nodes().reservations() {
            let app = partition.app(owner.app);
            let Some(slot) = owner.purpose.ask_in(&app.asks) else { continue };
            let batches = if owner.purpose == Purpose::Gang { 1 } else { reservation.nodes.len() };
            let reserved = app.asks[slot].ask.batch_size().times(batches as u64);
            for id in tree.lineage(app.queue) {
                reports[id].reserved += &reserved;
                reports[id].reserved_containers += reservation.nodes.len() as u64;
            }
        }
    }
    order.into_iter().map(|id| std::mem::take(&mut reports[id])).collect()
}

fn report(mirror: &Mirror, cluster: &Cluster, id: QueueId) -> QueueReport {
    let (tree, queues, plain) = (mirror.tree(), cluster.queues(), mirror.partition(UNLABELLED));
    let (queue, entitlements) = (&tree[id], plain.entitlements(tree, queues));
    let (own, usage) = (&entitlements[id], &plain.queue(id).usage);
    let (path, settings) = (queue.path.as_str(), &queue.settings);
    let of_cluster =
        |amount: &Resources| to_ppm(queue.measure.load(amount, plain.total()).unwrap_or(0.0));
    let above = queue.parent.map_or(own.steady, |parent| entitlements[parent].steady);
    let state = match (settings.stopped, queues.applications(path)) {
        (false, _) => QueueState::Running,
        (true, 0) => QueueState::Stopped,
        (true, _) => QueueState::Draining,
    };
    let is_fair = tree.policy == SchedulingPolicy::Fair;
    let shown = |limit: &Resources| limit.combine(&own.maximum, u64::min);
    QueueReport {
        path: path.to_owned(),
        children: queue.children.iter().map(|child| tree[*child].path.to_string()).collect(),
        leaf: queues.is_leaf(path),
        automatic: !queues.is_declared(path),
        state,
        ordering: settings.ordering(),
        guaranteed: own.guaranteed.clone(),
        maximum: own.maximum.clone(),
        fair_share: own.due.clone(),
        allocated: usage.used.clone(),
        pending: usage.pending.clone(),
        masters: usage.masters.clone(),
        master_limit: own.master_limit.as_ref().map(shown),
        guaranteed_ppm: to_ppm(own.steady),
        capacity_ppm: if above > 0.0 { to_ppm(own.steady / above) } else { 0 },
        maximum_ppm: match plain.total().memory_mb {
            0 => WHOLE,
            total => to_ppm(own.maximum.memory_mb as f64 / total as f64),
        },
        allocated_ppm: of_cluster(&usage.used),
        weight_ppm: settings.share.weight_ppm.or(is_fair.then_some(WHOLE)),
        running_applications: queue.running,
        max_applications: settings.max_applications,
        max_running: settings.max_running,
        labels: settings.labels.clone().unwrap_or_default(),
        default_label: settings.default_label.clone().unwrap_or_default(),
        preemptable: queues.config().preemption.is_some() && settings.preemptable == Some(true),
        users: users(mirror, cluster, id),
        by_label: by_label(mirror, cluster, id),
        ..QueueReport::default()
    }
}

fn users(mirror: &Mirror, cluster: &Cluster, id: QueueId) -> Vec<QueueUser> {
    let users = cluster.queues().users(mirror.tree()[id].path.as_str());
    let user = |(name, applications): (&str, u32)| {
        let each = mirror.partitions().filter_map(|(_, partition)| partition.user_named(id, name));
        let used = each.map(|user| &user.usage.used);
        QueueUser { name: name.to_owned(), applications, allocated: used.sum() }
    };
    users.map(user).collect()
}

fn by_label(mirror: &Mirror, cluster: &Cluster, id: QueueId) -> BTreeMap<String, QueueLabelReport> {
    let labelled = mirror
        .partitions()
        .filter(|(id, each)| *id != UNLABELLED && !each.total().is_zero())
        .map(|(_, each)| each);
    let usable =
        labelled.filter(|partition| may_use(&mirror.tree()[id].settings, partition.label()));
    let each = usable.map(|partition| {
        let own = &partition.entitlements(mirror.tree(), cluster.queues())[id];
        let usage = &partition.queue(id).usage;
        let report = QueueLabelReport {
            guaranteed: own.guaranteed.clone(),
            maximum: own.maximum.clone(),
            allocated: usage.used.clone(),
            pending: usage.pending.clone(),
        };
        (partition.label().to_string(), report)
    });
    each.collect()
}
