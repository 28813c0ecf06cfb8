//! The replicated state as readers see it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use triply_model::time::ClusterTime;
use triply_proto::store::{Command, Entry};
use triply_state::Cluster;

use crate::clock::{Anchor, Now};

/// Counts the views that this process has published.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub(crate) u64);

/// The state after a batch of entries. It never changes, and shares what it can with later views.
///
/// Do not keep one across a long wait: it keeps alive everything that has changed since.
#[derive(Default)]
pub struct View {
    pub(crate) cluster: Cluster,
    pub(crate) version: Version,
    /// `None` until the cluster's clock has started, at feature level 2.
    pub(crate) anchor: Option<Anchor>,
}

/// Where the latest view is found. Neither reading nor replacing it takes a lock.
#[derive(Default)]
pub struct Views {
    latest: ArcSwap<View>,
    /// Whether the cluster's clock is this replica's to advance.
    keeps_time: AtomicBool,
}

impl View {
    /// The cluster's clock. Until that has started, the wall clock stands in for it.
    pub fn time(&self, now: Now) -> ClusterTime {
        self.anchor.map_or(ClusterTime(now.wall.0), |anchor| anchor.read(now.steady))
    }

    /// The leader's next entry, with the time by both clocks.
    pub fn entry(&self, now: Now, commands: Vec<Command>) -> Entry {
        let clock_ms = self.cluster.is_at_level(2).then(|| self.time(now).0);
        Entry { clock_ms, ..triply_state::entry(now.wall.0, commands) }
    }
}

impl Deref for View {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Views {
    pub fn latest(&self) -> Arc<View> {
        self.latest.load_full()
    }

    pub(crate) fn publish(&self, view: Arc<View>) {
        self.latest.store(view);
    }

    pub(crate) fn keeps_time(&self) -> bool {
        self.keeps_time.load(Ordering::Relaxed)
    }

    pub(crate) fn set_keeps_time(&self, keeps_time: bool) {
        self.keeps_time.store(keeps_time, Ordering::Relaxed);
    }
}
