//! Queues, whose shares Hadoop gives relative to their parents.

use std::collections::BTreeMap;

use triply_proto::v1::{
    self, Amount, GetClusterResponse, GetQueuesResponse, QueueConfig, QueueReport, QueueShare,
    Resources, SchedulingPolicy,
};

use crate::proto::yarn::QueueState;
use crate::records::int;

const ROOT: &str = "root";
const MILLION: u64 = 1_000_000;
static NOTHING: Resources = Resources { memory_mb: 0, vcores: 0, named: BTreeMap::new() };

/// A share, which IPC gives as a fraction and REST as a percentage. A share of nothing is zero.
#[derive(Clone, Copy)]
pub struct Ratio {
    part: u64,
    whole: u64,
}

impl Ratio {
    pub fn from_ppm(part: u64) -> Self {
        Self { part, whole: MILLION }
    }

    pub fn of(part: u64, whole: u64) -> Self {
        Self { part, whole }
    }

    pub fn fraction(self) -> f32 {
        self.value() as f32
    }

    /// The fraction, with all the digits that JSON shows.
    pub fn value(self) -> f64 {
        if self.whole == 0 { 0.0 } else { self.part as f64 / self.whole as f64 }
    }

    /// Rounded down.
    pub fn times(self, amount: u64) -> u64 {
        let product = u128::from(amount) * u128::from(self.part);
        product.checked_div(self.whole.into()).unwrap_or(0).try_into().unwrap_or(u64::MAX)
    }

    pub fn percent(self) -> f64 {
        if self.whole == 0 { 0.0 } else { self.part as f64 * 100.0 / self.whole as f64 }
    }
}

/// What Hadoop's `QueueInfo` and `QueueMetrics` add to a report.
pub struct QueueView<'a> {
    /// The last part of its path.
    pub name: &'a str,
    pub state: QueueState,
    /// Of its parent's guarantee.
    pub capacity: Ratio,
    /// Of its parent's maximum.
    pub maximum_capacity: Ratio,
    /// Of its own guarantee.
    pub used_capacity: Ratio,
    /// What its guarantee leaves, so that the figures of the leaves add up to no more than the cluster.
    pub available: Resources,
    pub submitted_applications: u64,
    /// Those whose ApplicationMasters have a container, or have registered.
    pub running_applications: u64,
    /// Hadoop writes "no limit" as the largest `int`.
    pub max_running: i32,
    pub max_applications: i32,
    /// Hadoop writes "none" as -1.
    pub weight: f64,
    /// The labels that it may use, or `*`.
    pub labels: Vec<String>,
    pub is_preemptable_within: bool,
    /// Under Fair: its `minResources`, of which the root has none.
    pub minimum: &'a Resources,
    /// Under Fair: its share when every queue is busy.
    pub steady_share: Resources,
}

/// What a queue has of the nodes with one label: Hadoop's `QueueCapacities`.
pub struct PartitionView<'a> {
    pub label: &'a str,
    /// Of its parent's guarantee, and of the partition.
    pub capacity: Ratio,
    pub absolute_capacity: Ratio,
    /// Of its parent's maximum, and of the partition.
    pub maximum_capacity: Ratio,
    pub absolute_maximum_capacity: Ratio,
    /// Of its own guarantee, and of the partition.
    pub used_capacity: Ratio,
    pub absolute_used_capacity: Ratio,
    pub master_share: Ratio,
    pub amounts: v1::QueueLabelReport,
    /// As it is configured.
    pub share: &'a QueueShare,
    /// The parts of `share` that are amounts, not ratios.
    pub configured_minimum: Resources,
    pub configured_maximum: Resources,
}

impl QueueView<'_> {
    pub fn largest_container(queue: &QueueReport, cluster: &GetClusterResponse) -> Resources {
        let mut largest = cluster.maximum_allocation.clone();
        for (name, limit) in &queue.settings.max_allocation {
            largest.set(name, largest.get(name).min(*limit));
        }
        largest
    }

    /// The name of its ordering under Fair.
    pub fn policy_word(queue: &QueueReport) -> &'static str {
        match queue.ordering() {
            v1::QueueOrdering::Fifo => "FIFO",
            v1::QueueOrdering::Drf => "DRF",
            v1::QueueOrdering::Fair | v1::QueueOrdering::Unspecified => "fair",
        }
    }

    pub fn state_word(&self) -> &'static str {
        self.state.as_str_name().trim_start_matches("QUEUE_STATE_")
    }
}

/// Queues by path.
pub struct QueueTree<'a> {
    by_path: BTreeMap<&'a str, &'a QueueReport>,
    pub config: &'a QueueConfig,
}

impl<'a> QueueTree<'a> {
    pub fn new(answer: &'a GetQueuesResponse) -> Self {
        let by_path = answer.queues.iter().map(|queue| (queue.path.as_str(), queue)).collect();
        Self { by_path, config: &answer.config }
    }

    pub fn get(&self, path: &str) -> Option<&'a QueueReport> {
        self.by_path.get(path).copied()
    }

    pub fn root(&self) -> Option<&'a QueueReport> {
        self.get(ROOT)
    }

    pub fn is_fair(&self) -> bool {
        self.config.policy() == SchedulingPolicy::Fair
    }

    pub fn children(&self, parent: &QueueReport) -> Vec<&'a QueueReport> {
        parent.children.iter().filter_map(|path| self.get(path)).collect()
    }

    pub fn view<'q>(&self, queue: &'q QueueReport) -> QueueView<'q> {
        let (parent, name) = queue.path.rsplit_once('.').unwrap_or(("", &queue.path));
        let parent_maximum = self.get(parent).map_or(MILLION, |parent| parent.maximum_ppm);
        let ended =
            queue.finished_applications + queue.failed_applications + queue.killed_applications;
        QueueView {
            name,
            state: match queue.state() {
                v1::QueueState::Running => QueueState::Running,
                v1::QueueState::Draining => QueueState::Draining,
                v1::QueueState::Stopped => QueueState::Stopped,
            },
            capacity: Ratio::from_ppm(queue.capacity_ppm),
            maximum_capacity: Ratio { part: queue.maximum_ppm, whole: parent_maximum },
            used_capacity: Ratio { part: queue.allocated_ppm, whole: queue.guaranteed_ppm },
            available: &queue.guaranteed - &queue.allocated,
            submitted_applications: queue.unfinished_applications + ended,
            running_applications: queue.unfinished_applications - queue.accepted_applications,
            max_running: queue.max_running.map_or(i32::MAX, int),
            max_applications: queue.max_applications.map_or(i32::MAX, int),
            weight: queue.weight_ppm.map_or(-1.0, |weight| Ratio::from_ppm(weight).value()),
            labels: if queue.labels.all { vec!["*".into()] } else { queue.labels.names.clone() },
            is_preemptable_within: queue.preemptable
                && queue.settings.preemptable_within != Some(false)
                && self.config.preemption.is_some_and(|all| all.within_leaves.is_some()),
            minimum: if queue.path == ROOT { &NOTHING } else { &queue.guaranteed },
            steady_share: (self.root().map_or(&NOTHING, |root| &root.maximum))
                .map(|total| Ratio::from_ppm(queue.guaranteed_ppm).times(total)),
        }
    }

    /// The nodes without a label, and then each label that `queue` may use.
    pub fn partitions<'q>(&self, queue: &'q QueueReport) -> Vec<PartitionView<'q>> {
        let labels = [""].into_iter().chain(queue.by_label.keys().map(String::as_str));
        labels.map(|label| self.partition(queue, label)).collect()
    }

    fn partition<'q>(&self, queue: &'q QueueReport, label: &'q str) -> PartitionView<'q> {
        let parent = queue.path.rsplit_once('.').map_or(ROOT, |(parent, _)| parent);
        let [own, parent, root] = [Some(queue), self.get(parent), self.root()]
            .map(|queue| queue.and_then(|queue| amounts(queue, label)).unwrap_or_default());
        let ratio =
            |part: &Resources, whole: &Resources| Ratio::of(part.memory_mb, whole.memory_mb);
        let settings = &queue.settings;
        let share = settings.label_shares.get(label).unwrap_or(&settings.share);
        PartitionView {
            label,
            capacity: ratio(&own.guaranteed, &parent.guaranteed),
            absolute_capacity: ratio(&own.guaranteed, &root.maximum),
            maximum_capacity: ratio(&own.maximum, &parent.maximum),
            absolute_maximum_capacity: ratio(&own.maximum, &root.maximum),
            used_capacity: ratio(&own.allocated, &own.guaranteed),
            absolute_used_capacity: ratio(&own.allocated, &root.maximum),
            master_share: Ratio::from_ppm(
                settings.master_share_ppm.filter(|_| queue.leaf).unwrap_or(0),
            ),
            amounts: own,
            share,
            configured_minimum: absolute(&share.guaranteed),
            configured_maximum: absolute(&share.maximum),
        }
    }
}

fn amounts(queue: &QueueReport, label: &str) -> Option<v1::QueueLabelReport> {
    if !label.is_empty() {
        return queue.by_label.get(label).cloned();
    }
    Some(v1::QueueLabelReport {
        guaranteed: queue.guaranteed.clone(),
        maximum: queue.maximum.clone(),
        allocated: queue.allocated.clone(),
        pending: queue.pending.clone(),
        masters: queue.masters.clone(),
        master_limit: queue.master_limit.clone(),
    })
}

fn absolute(amount: &Amount) -> Resources {
    let mut size = Resources::default();
    amount.absolute.iter().for_each(|(name, amount)| size.set(name, *amount));
    size
}
