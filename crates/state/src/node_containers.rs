//! The containers on one node, each with its state, so that a heartbeat need not look them up.
//!
//! A view always shares a node, so this is copied before each change. A node seldom has more than
//! hundreds of containers, and a flat list of those is quicker to copy than a path in a tree.

use std::collections::VecDeque;

use triply_model::{ContainerId, ContainerState};

/// The room that a copy leaves, so that the grants for which it was made need not move it again.
const SPARE: usize = 4;

/// In order of id. Containers mostly come at one end and go at the other.
#[derive(Debug, Default, PartialEq)]
pub struct NodeContainers(VecDeque<(ContainerId, ContainerState)>);

impl NodeContainers {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (ContainerId, ContainerState)> {
        self.0.iter().copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = ContainerId> {
        self.iter().map(|(id, _)| id)
    }

    /// Those that have yet to start, or have been told to stop.
    pub fn unsettled(&self) -> impl Iterator<Item = ContainerId> {
        self.iter().filter(|(_, state)| *state != ContainerState::Running).map(|(id, _)| id)
    }

    pub fn state_of(&self, id: ContainerId) -> Option<ContainerState> {
        self.place_of(id).ok().map(|place| self.0[place].1)
    }

    pub fn contains(&self, id: ContainerId) -> bool {
        self.place_of(id).is_ok()
    }

    pub(crate) fn set(&mut self, id: ContainerId, state: ContainerState) {
        match self.place_of(id) {
            Ok(place) => self.0[place].1 = state,
            Err(place) => self.0.insert(place, (id, state)),
        }
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&mut self, id: ContainerId) -> bool {
        let removed = self.place_of(id).map(|place| self.0.remove(place));
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
        removed.is_ok()
    }

    fn place_of(&self, id: ContainerId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |(id, _)| *id)
    }
}

impl Clone for NodeContainers {
    fn clone(&self) -> Self {
        let mut copy = VecDeque::with_capacity(self.len() + SPARE);
        let (front, back) = self.0.as_slices();
        copy.extend(front);
        copy.extend(back);
        Self(copy)
    }
}
