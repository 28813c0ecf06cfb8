//! How many applications have ended in each way, in the cluster and in each queue.

use triply_proto::store::{ApplicationCounts, ApplicationState};

use crate::queues::lineage;
use crate::{Cluster, QueuePath};

impl Cluster {
    /// In `queue` and below, since it was made or the cluster reached feature level 2.
    pub fn ended_in(&self, queue: &str) -> ApplicationCounts {
        self.ended_by_queue.get(queue).copied().unwrap_or_default()
    }

    pub(crate) fn count_end(&mut self, queue: Option<&QueuePath>, state: ApplicationState) {
        let count = |ended: &mut ApplicationCounts| match state {
            ApplicationState::Failed => ended.failed += 1,
            ApplicationState::Killed => ended.killed += 1,
            _ => ended.finished += 1,
        };
        count(&mut self.ended);
        if let Some(queue) = queue.filter(|_| self.is_at_level(2)) {
            for path in lineage(queue.as_str()).filter(|path| self.queues.exists(path)) {
                count(self.ended_by_queue.entry(path.into()).or_default());
            }
        }
    }

    /// To be called when `queue`, or one above it, may have been removed.
    pub(crate) fn forget_ends_if_gone(&mut self, queue: &QueuePath) {
        for path in lineage(queue.as_str()).take_while(|path| !self.queues.exists(path)) {
            self.ended_by_queue.remove(path);
        }
    }
}
