//! An ApplicationMaster's events, numbered so that each arrives exactly once.

use std::sync::Arc;

use imbl::Vector;
use triply_model::{ContainerId, Exit, Reason};
use triply_proto::store::DemandKey;

use crate::{Container, NodeNumber};

/// Diagnostics of up to this size are always kept whole.
pub(crate) const SHORT_DIAGNOSTICS_BYTES: usize = 256;
/// A master that is this far behind is told nothing more of nodes. Completions are bounded by its
/// containers, but a node can come and go without end.
const FULL_EVENTS: usize = 200_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The container as it was granted, and the demand that it served.
    Granted(Arc<Container>, DemandKey),
    Completed(ContainerId, Exit),
    NodeUpdated(NodeNumber),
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
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mailbox {
    pub(crate) acknowledged: u64,
    pub(crate) events: Vector<Event>,
    /// Invariant: how many of the events have long diagnostics.
    long_diagnostics: usize,
}

impl Mailbox {
    pub(crate) fn restored(acknowledged: u64, events: Vector<Event>) -> Self {
        let long_diagnostics = events.iter().filter(|event| event.has_long_diagnostics()).count();
        Self { acknowledged, events, long_diagnostics }
    }

    /// The highest cursor that has been logged. The events up to it are gone.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// The number of the last event.
    pub fn end(&self) -> u64 {
        self.acknowledged + self.events.len() as u64
    }

    /// How many events it still keeps.
    pub fn unacknowledged(&self) -> usize {
        self.events.len()
    }

    pub fn beyond(&self, cursor: u64) -> impl ExactSizeIterator<Item = &Event> {
        (self.handled_at(cursor)..self.events.len()).map(|index| &self.events[index])
    }

    pub(crate) fn is_full(&self) -> bool {
        self.events.len() >= FULL_EVENTS
    }

    pub(crate) fn long_diagnostics(&self) -> usize {
        self.long_diagnostics
    }

    pub(crate) fn post(&mut self, event: Event) {
        self.long_diagnostics += usize::from(event.has_long_diagnostics());
        self.events.push_back(event);
    }

    pub(crate) fn acknowledge(&mut self, cursor: u64) {
        let handled = self.handled_at(cursor);
        if self.long_diagnostics > 0 {
            let gone = self.events.iter().take(handled);
            self.long_diagnostics -= gone.filter(|event| event.has_long_diagnostics()).count();
        }
        if handled == self.events.len() {
            self.events = Vector::new();
        } else if handled > 0 {
            self.events = self.events.split_off(handled);
        }
        self.acknowledged += handled as u64;
    }

    fn handled_at(&self, cursor: u64) -> usize {
        (cursor.clamp(self.acknowledged, self.end()) - self.acknowledged) as usize
    }
}
