//! Carrying changes from `apply` to one subscriber, without making `apply` wait for its work.
//!
//! Entries that the subscriber has yet to take are merged into one. A subscriber that falls very
//! far behind misses changes, and is told to start again from the latest view. So is one whose
//! state has been replaced by a snapshot.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use triply_state::Change;

use crate::view::{Version, View, Views};

/// Far more than gather while a subscriber starts again, or it would never do anything else.
const QUEUED_CHANGES: usize = 2_000_000;

pub(crate) struct Update {
    /// The state just after the last of the changes.
    pub view: Arc<View>,
    /// `None` if changes were missed, so that anything may have changed.
    pub changes: Option<Vec<Change>>,
}

#[derive(Default)]
struct Shared {
    slot: Mutex<Slot>,
    subscriber: AtomicWaker,
}

#[derive(Default)]
struct Slot {
    /// The latest view, if the subscriber has yet to take it, and the changes that led to it.
    view: Option<Arc<View>>,
    changes: Vec<Change>,
    /// While this is set, the subscriber must start again, and so is sent nothing.
    has_gap: bool,
    /// The view from which it last started.
    start: Version,
}

pub(crate) struct Sender {
    shared: Arc<Shared>,
    limit: usize,
}

pub(crate) struct Feed {
    shared: Arc<Shared>,
    views: Arc<Views>,
}

pub(crate) fn channel(views: &Arc<Views>) -> (Sender, Feed) {
    let shared = Arc::<Shared>::default();
    let sender = Sender { shared: shared.clone(), limit: QUEUED_CHANGES };
    (sender, Feed { shared, views: views.clone() })
}

impl Sender {
    /// `view` must have been published already.
    pub fn send(&self, view: &Arc<View>, changes: Vec<Change>) {
        let mut slot = self.shared.slot.lock();
        if slot.has_gap || view.version <= slot.start {
            return;
        }
        if slot.changes.is_empty() {
            slot.changes = changes;
        } else if slot.changes.len() + changes.len() <= self.limit {
            slot.changes.extend(changes);
        } else {
            slot.has_gap = true;
        }
        // Freeing a view takes time, so that is done outside the lock.
        let _overtaken = slot.view.replace(view.clone());
        drop(slot);
        self.shared.subscriber.wake();
    }

    pub fn report_gap(&self, view: &Arc<View>) {
        let mut slot = self.shared.slot.lock();
        (slot.has_gap, slot.view) = (true, Some(view.clone()));
        self.shared.subscriber.wake();
    }
}

impl Feed {
    /// Resolves when `take` has something. Nothing is lost if this is cancelled.
    pub async fn ready(&mut self) {
        poll_fn(|context| {
            self.shared.subscriber.register(context.waker());
            if self.shared.slot.lock().view.is_some() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Everything since the last call, as if it had been one entry.
    pub fn take(&mut self) -> Option<Update> {
        let mut slot = self.shared.slot.lock();
        if slot.has_gap {
            drop(slot);
            return Some(Update { view: self.restart(), changes: None });
        }
        Some(Update { view: slot.view.take()?, changes: Some(std::mem::take(&mut slot.changes)) })
    }

    /// Returns the latest view, from which the changes will then continue.
    pub fn restart(&mut self) -> Arc<View> {
        self.suspend();
        let mut slot = self.shared.slot.lock();
        // Read under the lock, so that any later view is sent after the gap is closed.
        let view = self.views.latest();
        *slot = Slot { start: view.version, ..Slot::default() };
        view
    }

    /// Stops the changes until `restart`.
    pub fn suspend(&mut self) {
        let suspended = Slot { has_gap: true, ..Slot::default() };
        let _freed_outside_the_lock = std::mem::replace(&mut *self.shared.slot.lock(), suspended);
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
        let (mut sender, mut feed) = channel(&views);
        (1..=3000).for_each(|number| publish(&views, &sender, number));
        assert_eq!(take(&mut feed), Some((3000, Some(3000))));
        assert_eq!(take(&mut feed), None);

        sender.limit = 1000;
        (3001..=5000).for_each(|number| publish(&views, &sender, number));
        assert_eq!(take(&mut feed), Some((5000, None)));
        publish(&views, &sender, 5001);
        assert_eq!(take(&mut feed), Some((5001, Some(1))));
    }

    #[test]
    fn no_change_is_lost_or_repeated_between_two_threads() {
        const LAST: u32 = 20_000;
        let views = Arc::<Views>::default();
        let (mut sender, mut feed) = channel(&views);
        sender.limit = 100;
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
