//! Queues, whose shares Hadoop gives relative to their parents.

use std::collections::BTreeMap;

use triply_proto::v1::{self, QueueReport, Resources};

use crate::proto::yarn::QueueState;
use crate::records::int;

const MILLION: u64 = 1_000_000;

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
        if self.whole == 0 { 0.0 } else { self.part as f32 / self.whole as f32 }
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
    /// Those whose ApplicationMasters have registered.
    pub running_applications: u64,
    /// Hadoop writes "no limit" as the largest `int`.
    pub max_running: i32,
    pub max_applications: i32,
}

impl QueueView<'_> {
    pub fn state_word(&self) -> &'static str {
        self.state.as_str_name().trim_start_matches("QUEUE_STATE_")
    }
}

/// Queues by path.
pub struct QueueTree<'a>(BTreeMap<&'a str, &'a QueueReport>);

impl<'a> QueueTree<'a> {
    pub fn new(queues: &'a [QueueReport]) -> Self {
        Self(queues.iter().map(|queue| (queue.path.as_str(), queue)).collect())
    }

    pub fn get(&self, path: &str) -> Option<&'a QueueReport> {
        self.0.get(path).copied()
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
        }
    }
}
