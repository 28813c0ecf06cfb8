//! An ApplicationMaster's events, numbered so that each arrives exactly once.

use std::sync::Arc;

use imbl::Vector;
use triply_model::{ContainerId, Exit};
use triply_proto::store::DemandKey;

use crate::{Container, NodeNumber};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The container as it was granted, and the demand that it served.
    Granted(Arc<Container>, DemandKey),
    Completed(ContainerId, Exit),
    NodeUpdated(NodeNumber),
}

/// Events count from 1. A cursor is the number of the last one that the master has handled.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mailbox {
    pub(crate) acknowledged: u64,
    pub(crate) events: Vector<Event>,
}

impl Mailbox {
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

    pub(crate) fn post(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub(crate) fn acknowledge(&mut self, cursor: u64) {
        let handled = self.handled_at(cursor);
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
