//! The owner of the replicated state.

use std::mem::take;
use std::sync::Arc;

use triply_model::time::SteadyTime;
use triply_proto::store::Entry;
use triply_state::{Applied, Change, Cluster, Unreadable};

use crate::clock::Anchor;
use crate::feed::{self, Feed};
use crate::view::{Version, View, Views};

/// Applies entries, and publishes a view after each batch of them. It waits for no reader.
pub struct Publisher {
    cluster: Cluster,
    /// Of the latest view.
    version: Version,
    /// The changes since that view, if any entry has been applied since.
    unpublished: Option<Vec<Change>>,
    anchor: Option<Anchor>,
    views: Arc<Views>,
    to_planner: feed::Sender,
    to_monitor: feed::Sender,
    to_notifier: feed::Sender,
}

/// The other ends of a publisher, from which [`crate::Calls`] is made.
pub struct Subscriptions {
    pub views: Arc<Views>,
    pub(crate) planner: Feed,
    pub(crate) monitor: Feed,
    pub(crate) notifier: Feed,
}

impl Publisher {
    pub fn new() -> (Self, Subscriptions) {
        let views = Arc::<Views>::default();
        let (to_planner, planner) = feed::channel(&views);
        let (to_monitor, mut monitor) = feed::channel(&views);
        let (to_notifier, notifier) = feed::channel(&views);
        // Only a leader's monitor follows the changes.
        monitor.suspend();
        let publisher = Self {
            cluster: Cluster::default(),
            version: Version::default(),
            unpublished: None,
            anchor: None,
            views: views.clone(),
            to_planner,
            to_monitor,
            to_notifier,
        };
        (publisher, Subscriptions { views, planner, monitor, notifier })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Of the first view that shows everything applied so far.
    pub fn version(&self) -> Version {
        Version(self.version.0 + u64::from(self.unpublished.is_some()))
    }

    pub fn is_leading(&self) -> bool {
        self.views.keeps_time()
    }

    /// The changes are shown to `look`, and kept for the subscribers. So they are not in what this
    /// returns.
    pub fn apply(
        &mut self,
        entry: Entry,
        look: impl FnOnce(&Cluster, &[Change]),
    ) -> Result<Applied, Unreadable> {
        let mut applied = self.cluster.apply(entry)?;
        let changes = take(&mut applied.changes);
        look(&self.cluster, &changes);
        match &mut self.unpublished {
            Some(earlier) => earlier.extend(changes),
            none => *none = Some(changes),
        }
        Ok(applied)
    }

    /// Shows what has been applied. Whatever changes after this must first be copied, once.
    pub fn publish(&mut self, now: SteadyTime) {
        let Some(changes) = self.unpublished.take() else { return };
        let view = self.next_view(now);
        let send = |subscriber: &feed::Sender, concerns: fn(&Change) -> bool| {
            let own: Vec<_> = changes.iter().filter(|change| concerns(change)).cloned().collect();
            if !own.is_empty() {
                subscriber.send(&view, own);
            }
        };
        send(&self.to_notifier, |change| matches!(change, Change::Mail(_) | Change::Orders(_)));
        send(&self.to_monitor, |change| {
            matches!(change, Change::Configuration | Change::Application(_) | Change::Node(_))
        });
        // Even if nothing changed, since a call may wait for the planner to reach this version.
        self.to_planner.send(&view, changes);
    }

    /// Replaces the state with one from a snapshot.
    pub fn restore(&mut self, cluster: Cluster, now: SteadyTime) {
        (self.cluster, self.unpublished, self.anchor) = (cluster, None, None);
        let view = self.next_view(now);
        for subscriber in [&self.to_planner, &self.to_monitor, &self.to_notifier] {
            subscriber.report_gap(&view);
        }
    }

    fn next_view(&mut self, now: SteadyTime) -> Arc<View> {
        self.follow_clock(now);
        self.version.0 += 1;
        let (cluster, version, anchor) = (self.cluster.clone(), self.version, self.anchor);
        let view = Arc::new(View { cluster, version, anchor });
        self.views.publish(view.clone());
        view
    }

    /// A follower sets its clock by each entry, so that it does not drift from the leader's. The
    /// leader must not, or the clock would lose the time that each of its entries took to commit.
    fn follow_clock(&mut self, now: SteadyTime) {
        let Some(logged) = self.cluster.clock() else { return };
        let is_ahead = self.anchor.is_some_and(|anchor| anchor.read(now) >= logged);
        if !(is_ahead && self.views.keeps_time()) {
            self.anchor = Some(Anchor { cluster: logged, steady: now });
        }
    }
}
