//! Carrying changes from `apply` to one subscriber, without ever making `apply` wait.
//!
//! A subscriber that falls too far behind misses changes, and is told to start again from the
//! latest view. So is one whose state has been replaced by a snapshot.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::mpsc;
use triply_state::Change;

use crate::view::{Version, View, Views};

/// Each holds a view, and so the memory of all that has changed since.
const QUEUED_ENTRIES: usize = 1024;

pub(crate) struct Update {
    /// The state just after the last of the changes.
    pub view: Arc<View>,
    /// `None` if changes were missed, so that anything may have changed.
    pub changes: Option<Vec<Change>>,
}

type Batch = (Arc<View>, Vec<Change>);

pub(crate) struct Sender {
    batches: mpsc::Sender<Batch>,
    /// While this is set, the subscriber must start again, and so is sent nothing.
    has_gap: Arc<AtomicBool>,
}

pub(crate) struct Feed {
    batches: mpsc::Receiver<Batch>,
    has_gap: Arc<AtomicBool>,
    views: Arc<Views>,
    /// What `ready` received.
    first: Option<Batch>,
    seen: Version,
}

pub(crate) fn channel(views: &Arc<Views>) -> (Sender, Feed) {
    let (sender, batches) = mpsc::channel(QUEUED_ENTRIES);
    let has_gap = Arc::new(AtomicBool::new(false));
    let sender = Sender { batches: sender, has_gap: has_gap.clone() };
    let (views, seen) = (views.clone(), Version::default());
    (sender, Feed { batches, has_gap, views, first: None, seen })
}

impl Sender {
    /// `view` must have been published already.
    pub fn send(&self, view: &Arc<View>, changes: Vec<Change>) {
        if !self.has_gap.load(SeqCst) && self.batches.try_send((view.clone(), changes)).is_err() {
            self.report_gap(view);
        }
    }

    pub fn report_gap(&self, view: &Arc<View>) {
        self.has_gap.store(true, SeqCst);
        // This wakes the subscriber. If the queue is full, it has yet to read it, and the flag too.
        _ = self.batches.try_send((view.clone(), Vec::new()));
    }
}

impl Feed {
    /// Resolves when `take` may have something. Nothing is lost if this is cancelled.
    pub async fn ready(&mut self) {
        if self.first.is_none() {
            self.first = self.batches.recv().await;
        }
        if self.first.is_none() {
            // Raft has stopped, and the process is about to.
            std::future::pending().await
        }
    }

    /// Everything since the last call, as if it had been one entry.
    pub fn take(&mut self) -> Option<Update> {
        let mut merged: Option<Batch> = None;
        // No more than were there at the start, so that a busy log cannot keep the caller here.
        for _ in 0..=self.batches.len() {
            let Some((view, changes)) = self.next() else { break };
            if view.version <= self.seen {
                continue;
            }
            self.seen = view.version;
            match &mut merged {
                Some(merged) => {
                    merged.0 = view;
                    merged.1.extend(changes);
                }
                None => merged = Some((view, changes)),
            }
        }
        if self.has_gap.load(SeqCst) {
            return Some(Update { view: self.restart(), changes: None });
        }
        merged.map(|(view, changes)| Update { view, changes: Some(changes) })
    }

    /// Returns the latest view, from which the changes will then continue.
    pub fn restart(&mut self) -> Arc<View> {
        // Emptied first, so that what is sent from now on finds room.
        self.suspend();
        self.has_gap.store(false, SeqCst);
        // Any later view is published after the flag was cleared, and so its changes are sent.
        let view = self.views.latest();
        self.seen = view.version;
        view
    }

    /// Stops the changes until `restart`.
    pub fn suspend(&mut self) {
        self.has_gap.store(true, SeqCst);
        while self.next().is_some() {}
    }

    fn next(&mut self) -> Option<Batch> {
        self.first.take().or_else(|| self.batches.try_recv().ok())
    }
}

#[cfg(test)]
mod tests {
    use triply_state::NodeNumber;

    use super::*;

    fn publish(views: &Views, sender: &Sender, number: u32) {
        let view = Arc::new(View { version: Version(number.into()), ..View::default() });
        views.publish(view.clone());
        sender.send(&view, vec![Change::Node(NodeNumber(number))]);
    }

    fn take(feed: &mut Feed) -> Option<(u64, Option<usize>)> {
        feed.take().map(|update| (update.view.version.0, update.changes.map(|all| all.len())))
    }

    #[test]
    fn a_subscriber_gets_every_change_or_is_told_of_the_gap() {
        let views = Arc::default();
        let (sender, mut feed) = channel(&views);
        (1..=3).for_each(|number| publish(&views, &sender, number));
        assert_eq!(take(&mut feed), Some((3, Some(3))));
        assert_eq!(take(&mut feed), None);

        (4..=5000).for_each(|number| publish(&views, &sender, number));
        assert_eq!(take(&mut feed), Some((5000, None)));
        publish(&views, &sender, 5001);
        assert_eq!(take(&mut feed), Some((5001, Some(1))));
    }

    #[test]
    fn no_change_is_lost_or_repeated_between_two_threads() {
        const LAST: u32 = 20_000;
        let views = Arc::<Views>::default();
        let (sender, mut feed) = channel(&views);
        std::thread::scope(|scope| {
            scope.spawn(|| (1..=LAST).for_each(|number| publish(&views, &sender, number)));
            let mut seen = 0;
            while seen < LAST {
                futures::executor::block_on(feed.ready());
                let Some(Update { view, changes }) = feed.take() else { continue };
                let reached = view.version.0 as u32;
                let expected = (seen + 1..=reached).map(|number| Change::Node(NodeNumber(number)));
                assert!(changes.is_none_or(|changes| changes.into_iter().eq(expected)));
                seen = reached;
            }
        });
    }
}
