//! Long polls that wait at this replica, and the task that wakes them.

use std::sync::Arc;

use dashmap::DashMap;
use event_listener::{Event, EventListener};
use foldhash::fast::FixedState;
use triply_model::ApplicationId;
use triply_state::{Change, NodeNumber};

use crate::feed::Feed;

/// Fixed, like the hasher, so that a simulation wakes its calls in the same order on any host.
const SHARDS: usize = 64;

/// What a call waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    Mail(ApplicationId),
    Orders(NodeNumber),
}

/// A topic is here only while a call waits for it.
pub(crate) struct Waiters(DashMap<Topic, Event, FixedState>);

/// One call's place among the waiters. It catches a wake-up even before it is awaited.
pub(crate) struct Waiter<'a> {
    // Dropped before `_cleanup`, which counts the waiters that remain.
    listener: EventListener,
    _cleanup: Cleanup<'a>,
}

struct Cleanup<'a>(&'a Waiters, Topic);

/// Wakes the calls that an entry concerns. A view is published before its changes are sent, so a
/// call that is woken finds what it was woken for.
pub struct Notifier {
    pub(crate) feed: Feed,
    pub(crate) waiters: Arc<Waiters>,
}

impl Waiters {
    pub fn new() -> Self {
        Self(DashMap::with_hasher_and_shard_amount(FixedState::default(), SHARDS))
    }

    pub fn join(&self, topic: Topic) -> Waiter<'_> {
        // Made while the entry is locked, so that no wake-up can come between.
        let listener = self.0.entry(topic).or_default().listen();
        Waiter { listener, _cleanup: Cleanup(self, topic) }
    }

    pub fn wake_all(&self) {
        self.0.iter().for_each(|waiting| _ = waiting.notify(usize::MAX));
    }

    fn wake(&self, topic: Topic) {
        if let Some(waiting) = self.0.get(&topic) {
            waiting.notify(usize::MAX);
        }
    }
}

impl Waiter<'_> {
    pub async fn woken(&mut self) {
        (&mut self.listener).await;
    }
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        let Self(waiters, topic) = self;
        waiters.0.remove_if(topic, |_, waiting| waiting.total_listeners() == 0);
    }
}

impl Notifier {
    pub async fn run(mut self) {
        loop {
            self.feed.ready().await;
            let Some(update) = self.feed.take() else { continue };
            let Some(mut changes) = update.changes else {
                self.waiters.wake_all();
                continue;
            };
            changes.dedup();
            for change in changes {
                match change {
                    Change::Mail(application) => self.waiters.wake(Topic::Mail(application)),
                    Change::Orders(node) => self.waiters.wake(Topic::Orders(node)),
                    _ => {}
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_wake_up_is_kept_for_its_topic_and_the_last_waiter_tidies_up() {
        let waiters = Waiters::new();
        let [one, other] = [1, 2].map(|number| Topic::Orders(NodeNumber(number)));
        let (hung_up, mut woken, mut asleep) =
            (waiters.join(one), waiters.join(one), waiters.join(other));
        drop(hung_up);
        waiters.wake(one);
        assert_eq!(woken.woken().now_or_never(), Some(()));
        assert_eq!(asleep.woken().now_or_never(), None);
        drop((woken, asleep));
        assert!(waiters.0.is_empty());
    }
}
