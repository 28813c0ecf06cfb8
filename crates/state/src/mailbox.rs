//! An ApplicationMaster's events, numbered so that each arrives exactly once.

use std::iter::once;
use std::mem::take;
use std::sync::Arc;

use imbl::OrdMap;
use triply_model::{ContainerId, Exit, Reason};
use triply_proto::store::{Ask, DemandKey};

use crate::{Container, NodeNumber};

/// Diagnostics of up to this size are always kept whole.
pub(crate) const SHORT_DIAGNOSTICS_BYTES: usize = 256;
/// A master that is this far behind is told nothing more of nodes. Completions are bounded by its
/// containers, but a node can come and go without end.
const FULL_EVENTS: usize = 200_000;
/// The open chunk is sealed at this size, or at the smaller one if a view shares it.
const CHUNK_EVENTS: usize = 256;
const SHARED_CHUNK_EVENTS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The container as it was granted, and the demand that it served.
    Granted(Arc<Container>, DemandKey),
    Completed(ContainerId, Exit),
    NodeUpdated(NodeNumber),
    /// The container as it was with its new size.
    Resized(Arc<Container>),
    /// What was left of a demand that no node could serve.
    Rejected(Arc<Ask>),
    /// A call at this cursor added to a service's demands. The event tells the master nothing but
    /// moves its cursor, so another call at the same cursor is a resend.
    AddedAt(u64),
}

impl Event {
    fn has_long_diagnostics(&self) -> bool {
        matches!(
            self,
            Self::Completed(_, Exit { reason: Reason::Text(text), .. })
                if text.len() > SHORT_DIAGNOSTICS_BYTES
        )
    }
}

/// Events count from 1. A cursor is the number of the last one that the master has handled.
///
/// The events are kept in chunks that views share, so that posting copies few and acknowledging none.
#[derive(Clone, Debug, Default)]
pub struct Mailbox {
    /// Invariant: `acknowledged <= end`.
    pub(crate) acknowledged: u64,
    end: u64,
    /// By the number of its last event. The first may begin with events that are acknowledged.
    sealed: OrdMap<u64, Chunk>,
    /// The events after the sealed ones.
    open: Chunk,
    /// Invariant: how many of the unacknowledged events have long diagnostics.
    long_diagnostics: usize,
}

type Chunk = Arc<Vec<Event>>;

impl Mailbox {
    pub(crate) fn restored(acknowledged: u64, events: Vec<Event>) -> Self {
        let mut mailbox = Self { acknowledged, end: acknowledged, ..Self::default() };
        events.into_iter().for_each(|event| mailbox.post(event));
        mailbox
    }

    /// The highest cursor that has been logged. The events up to it are gone.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// The number of the last event.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many events it still keeps.
    pub fn unacknowledged(&self) -> usize {
        self.count_beyond(self.acknowledged)
    }

    pub fn count_beyond(&self, cursor: u64) -> usize {
        (self.end - self.clamp(cursor)) as usize
    }

    pub fn beyond(&self, cursor: u64) -> impl Iterator<Item = &Event> {
        let cursor = self.clamp(cursor);
        let chunks = self.sealed.range(cursor..).chain(once((&self.end, &self.open)));
        chunks.flat_map(move |(last, events)| {
            let wanted = (last - cursor) as usize;
            &events[events.len().saturating_sub(wanted)..]
        })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.unacknowledged() >= FULL_EVENTS
    }

    pub(crate) fn long_diagnostics(&self) -> usize {
        self.long_diagnostics
    }

    pub(crate) fn post(&mut self, event: Event) {
        let is_shared = Arc::strong_count(&self.open) > 1;
        if self.open.len() >= if is_shared { SHARED_CHUNK_EVENTS } else { CHUNK_EVENTS } {
            self.sealed.insert(self.end, take(&mut self.open));
        }
        self.long_diagnostics += usize::from(event.has_long_diagnostics());
        Arc::make_mut(&mut self.open).push(event);
        self.end += 1;
    }

    pub(crate) fn acknowledge(&mut self, cursor: u64) {
        let cursor = self.clamp(cursor);
        if self.long_diagnostics > 0 {
            let gone = self.beyond(self.acknowledged).take((cursor - self.acknowledged) as usize);
            self.long_diagnostics -= gone.filter(|event| event.has_long_diagnostics()).count();
        }
        self.acknowledged = cursor;
        while let Some(&(last, _)) = self.sealed.get_min()
            && last <= cursor
        {
            self.sealed.remove(&last);
        }
        if cursor == self.end && !self.open.is_empty() {
            self.open = Chunk::default();
        }
    }

    fn clamp(&self, cursor: u64) -> u64 {
        cursor.clamp(self.acknowledged, self.end)
    }
}

/// How the events fall into chunks depends on when views were made, and is no part of the state.
impl PartialEq for Mailbox {
    fn eq(&self, other: &Self) -> bool {
        (self.acknowledged, self.long_diagnostics) == (other.acknowledged, other.long_diagnostics)
            && self.beyond(0).eq(other.beyond(0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn numbered(number: u64) -> Event {
        Event::NodeUpdated(NodeNumber(number as u32))
    }

    proptest! {
        #[test]
        fn every_cursor_gives_the_events_after_it(
            steps in vec((0..300u64, 0..300u64, any::<bool>()), 0..10),
            cursor in 0..2000u64,
        ) {
            let (mut mailbox, mut views) = (Mailbox::default(), Vec::new());
            let (mut acknowledged, mut end) = (0, 0);
            for (posted, handled, is_viewed) in steps {
                (end + 1..=end + posted).for_each(|number| mailbox.post(numbered(number)));
                mailbox.acknowledge(acknowledged + handled);
                end += posted;
                acknowledged = end.min(acknowledged + handled);
                views.extend(is_viewed.then(|| (mailbox.clone(), acknowledged, end)));
            }
            views.push((mailbox, acknowledged, end));
            for (view, acknowledged, end) in views {
                let expected = Vec::from_iter((cursor.max(acknowledged) + 1..=end).map(numbered));
                prop_assert!(view.beyond(cursor).eq(&expected));
                prop_assert_eq!(view.count_beyond(cursor), expected.len());
            }
        }
    }
}
