//! The queues as `triply queue list` and the other endpoints show them.

use std::collections::BTreeMap;

use triply_model::{ApplicationId, Resources};
use triply_proto::store::{LabelAccess, QueueOrdering, QueueSettings, SchedulingPolicy};
use triply_state::Cluster;
use triply_state::queues::{WHOLE, may_use, portion};

use crate::entitlement::to_ppm;
use crate::limits::Limits;
use crate::mirror::{Mirror, UNLABELLED};
use crate::partition::Partition;
use crate::reservations::Purpose;
use crate::tree::QueueId;
use crate::usage::UserUsage;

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
    /// The same for one user of weight 1.
    pub user_master_limit: Option<Resources>,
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
    /// With what it inherits, but without its ACLs and the weights of its users.
    pub settings: QueueSettings,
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
    /// Those of them that wait for their master's container.
    pub waiting_applications: u32,
    pub allocated: Resources,
    pub masters: Resources,
    /// These two are for the nodes without a label.
    pub limit: Option<Resources>,
    pub master_limit: Option<Resources>,
    pub weight_ppm: u64,
    /// It asks for tasks.
    pub active: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueLabelReport {
    pub guaranteed: Resources,
    pub maximum: Resources,
    pub allocated: Resources,
    pub pending: Resources,
    pub masters: Resources,
    pub master_limit: Option<Resources>,
}

pub fn queue_reports(mirror: &Mirror, cluster: &Cluster) -> Vec<QueueReport> {
    let tree = mirror.tree();
    let mut reports = vec![QueueReport::default(); tree.id_limit()];
    let order = tree.top_down();
    order.iter().for_each(|id| reports[*id] = report(mirror, cluster, *id));

    for app in cluster.live_applications() {
        let Some(member) = mirror.member(app.id) else { continue };
        for id in tree.lineage(member.queue) {
            reports[id].containers += app.containers.len() as u32;
            reports[id].waiting_applications += u32::from(app.wants_master());
        }
        let users = &mut reports[member.queue].users;
        if app.wants_master()
            && let Ok(index) = users.binary_search_by_key(&&app.user, |user| &user.name)
        {
            users[index].waiting_applications += 1;
        }
    }
    for Reserved { queue, amount, containers, .. } in reservations(mirror) {
        for id in tree.lineage(queue) {
            reports[id].reserved += &amount;
            reports[id].reserved_containers += containers;
        }
    }
    order.into_iter().map(|id| std::mem::take(&mut reports[id])).collect()
}

pub fn reserved_by_application(mirror: &Mirror) -> BTreeMap<ApplicationId, Resources> {
    let mut sums = BTreeMap::<_, Resources>::new();
    reservations(mirror)
        .for_each(|each| *sums.entry(each.application).or_default() += &each.amount);
    sums
}

struct Reserved {
    application: ApplicationId,
    queue: QueueId,
    amount: Resources,
    containers: u64,
}

fn reservations(mirror: &Mirror) -> impl Iterator<Item = Reserved> {
    mirror.partitions().flat_map(|(_, partition)| {
        partition.nodes().reservations().iter().filter_map(move |(owner, reservation)| {
            let app = partition.app(owner.app);
            let slot = owner.purpose.ask_in(&app.asks)?;
            let containers = reservation.nodes.len() as u64;
            let batches = if owner.purpose == Purpose::Gang { 1 } else { containers };
            let amount = app.asks[slot].ask.batch_size().times(batches);
            Some(Reserved {
                application: app.summary.attempt.application,
                queue: app.queue,
                amount,
                containers,
            })
        })
    })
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
    let anyone = limits_of(mirror, cluster, plain, &UserUsage::new(tree, id, "".into()));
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
        master_limit: anyone.of_all_masters,
        user_master_limit: anyone.of_masters,
        guaranteed_ppm: to_ppm(own.steady),
        capacity_ppm: if above > 0.0 { to_ppm(own.steady / above) } else { 0 },
        maximum_ppm: match plain.total().memory_mb {
            0 => configured_maximum_ppm(mirror, id),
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
        settings: QueueSettings {
            submit: None,
            administer: None,
            user_weights_ppm: BTreeMap::new(),
            ..settings.clone()
        },
        ..QueueReport::default()
    }
}

/// For a cluster without nodes. Under Capacity, each maximum is a part of the parent's.
fn configured_maximum_ppm(mirror: &Mirror, id: QueueId) -> u64 {
    let tree = mirror.tree();
    let ratios = tree.lineage(id).filter_map(|at| tree[at].settings.share.maximum.ppm);
    ratios.fold(WHOLE, if tree.policy == SchedulingPolicy::Fair { u64::min } else { portion })
}

/// One user's limits in one partition, each within the queue's maximum.
struct ShownLimits {
    of_all_masters: Option<Resources>,
    of_masters: Option<Resources>,
    of_user: Option<Resources>,
}

fn limits_of(
    mirror: &Mirror,
    cluster: &Cluster,
    partition: &Partition,
    user: &UserUsage,
) -> ShownLimits {
    let limits = Limits::new(mirror.tree(), cluster.queues(), partition, user);
    let maximum = &partition.entitlements(mirror.tree(), cluster.queues())[user.queue].maximum;
    let within = |limit: Option<Resources>, most: &Resources| Some(limit?.combine(most, u64::min));
    let of_all_masters = within(limits.master_limit(), maximum);
    ShownLimits {
        of_masters: within(limits.user_master_limit(), of_all_masters.as_ref().unwrap_or(maximum)),
        of_user: within(limits.user_limit(), maximum),
        of_all_masters,
    }
}

/// In the order of their names.
fn users(mirror: &Mirror, cluster: &Cluster, id: QueueId) -> Vec<QueueUser> {
    let (tree, plain) = (mirror.tree(), mirror.partition(UNLABELLED));
    let user = |(name, applications): (&str, u32)| {
        let each = || mirror.partitions().filter_map(|(_, each)| each.user_named(id, name));
        let newcomer = UserUsage::new(tree, id, name.into());
        let own = plain.user_named(id, name).unwrap_or(&newcomer);
        let limits = limits_of(mirror, cluster, plain, own);
        QueueUser {
            name: name.to_owned(),
            applications,
            waiting_applications: 0,
            allocated: each().map(|user| &user.usage.used).sum(),
            masters: each().map(|user| &user.usage.masters).sum(),
            limit: limits.of_user,
            master_limit: limits.of_masters,
            weight_ppm: own.weight_ppm,
            active: each().any(UserUsage::is_active),
        }
    };
    cluster.queues().users(tree[id].path.as_str()).map(user).collect()
}

fn by_label(mirror: &Mirror, cluster: &Cluster, id: QueueId) -> BTreeMap<String, QueueLabelReport> {
    let labelled = mirror
        .partitions()
        .filter(|(id, each)| *id != UNLABELLED && !each.total().is_zero())
        .map(|(_, each)| each);
    let usable =
        labelled.filter(|partition| may_use(&mirror.tree()[id].settings, partition.label()));
    let anyone = UserUsage::new(mirror.tree(), id, "".into());
    let each = usable.map(|partition| {
        let own = &partition.entitlements(mirror.tree(), cluster.queues())[id];
        let usage = &partition.queue(id).usage;
        let report = QueueLabelReport {
            guaranteed: own.guaranteed.clone(),
            maximum: own.maximum.clone(),
            allocated: usage.used.clone(),
            pending: usage.pending.clone(),
            masters: usage.masters.clone(),
            master_limit: limits_of(mirror, cluster, partition, &anyone).of_all_masters,
        };
        (partition.label().to_string(), report)
    });
    each.collect()
}
