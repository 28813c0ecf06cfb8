//! What an application has used, beyond the memory and vcores that every grant counts.

use std::sync::Arc;

use triply_model::Resources;
use triply_model::time::ClusterTime;
use triply_proto::store::StoredTotals;

use crate::Container;

/// These change seldom, so they are shared between views. Kept from feature level 2.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// When its first master started.
    pub launched_ms: Option<u64>,
    /// Granted in the attempts that are over.
    pub containers: u64,
    /// Named resources, multiplied by the milliseconds for which they were held until
    /// `Application::accrued` was last counted.
    pub(crate) named_ms: Resources,
    /// The sum of the preempted containers' sizes, and of each size multiplied by its lifetime.
    pub preempted: Resources,
    pub preempted_ms: Resources,
    pub preempted_masters: u32,
}

impl Totals {
    pub(crate) fn count_preemption(&mut self, container: &Container, now: ClusterTime) {
        self.preempted += &container.size;
        self.preempted_ms += &container.size.times(now.ms_since(container.granted));
        self.preempted_masters = self.preempted_masters.saturating_add(container.master.into());
    }

    pub(crate) fn stored(&self) -> StoredTotals {
        StoredTotals {
            launched_ms: self.launched_ms,
            containers: self.containers,
            named_ms: (&self.named_ms).into(),
            preempted: (&self.preempted).into(),
            preempted_ms: (&self.preempted_ms).into(),
            preempted_masters: self.preempted_masters,
        }
    }

    pub(crate) fn restored(stored: StoredTotals) -> Arc<Self> {
        Arc::new(Self {
            launched_ms: stored.launched_ms,
            containers: stored.containers,
            named_ms: stored.named_ms.into(),
            preempted: stored.preempted.into(),
            preempted_ms: stored.preempted_ms.into(),
            preempted_masters: stored.preempted_masters,
        })
    }
}
