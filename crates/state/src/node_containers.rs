//! The containers on one node, each with its state, so that a heartbeat need not look them up.
//!
//! A view always shares a node, so this is copied before each change. A node seldom has more than
//! hundreds of containers, and a flat list of those is quicker to copy than a path in a tree. They
//! come one at a time but go in numbers, so the newest wait in a short list of their own.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;
use triply_model::{ContainerId, ContainerState};

const NEWEST: usize = 8;

type Entry = (ContainerId, ContainerState);

/// Invariant: each list is in order of id, and no container is in both.
#[derive(Clone, Debug, Default)]
pub struct NodeContainers {
    older: Arc<VecDeque<Entry>>,
    newest: Vec<Entry>,
}

impl NodeContainers {
    pub fn len(&self) -> usize {
        self.older.len() + self.newest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = Entry> {
        self.older.iter().merge_by(&self.newest, |one, other| one.0 < other.0).copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = ContainerId> {
        self.iter().map(|(id, _)| id)
    }

    /// Those that have yet to start, or have been told to stop.
    pub fn unsettled(&self) -> impl Iterator<Item = ContainerId> {
        self.iter().filter(|(_, state)| *state != ContainerState::Running).map(|(id, _)| id)
    }

    pub fn state_of(&self, id: ContainerId) -> Option<ContainerState> {
        match self.among_newest(id) {
            Ok(place) => Some(self.newest[place].1),
            Err(_) => self.among_older(id).map(|place| self.older[place].1),
        }
    }

    pub fn contains(&self, id: ContainerId) -> bool {
        self.state_of(id).is_some()
    }

    /// The container must not be here yet.
    pub(crate) fn insert(&mut self, id: ContainerId, state: ContainerState) {
        if self.newest.len() == NEWEST {
            let mut all = VecDeque::with_capacity(self.len());
            all.extend(self.iter());
            *self = Self { older: Arc::new(all), newest: Vec::new() };
        }
        let place = self.among_newest(id).unwrap_or_else(|place| place);
        self.newest.reserve_exact(1);
        self.newest.insert(place, (id, state));
    }

    pub(crate) fn set_state(&mut self, id: ContainerId, state: ContainerState) {
        if let Ok(place) = self.among_newest(id) {
            self.newest[place].1 = state;
        } else if let Some(place) = self.among_older(id) {
            Arc::make_mut(&mut self.older)[place].1 = state;
        }
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&mut self, id: ContainerId) -> bool {
        if let Ok(place) = self.among_newest(id) {
            self.newest.remove(place);
            return true;
        }
        let Some(place) = self.among_older(id) else { return false };
        let older = Arc::make_mut(&mut self.older);
        older.remove(place);
        if older.is_empty() {
            older.shrink_to_fit();
        }
        true
    }

    fn among_newest(&self, id: ContainerId) -> Result<usize, usize> {
        self.newest.binary_search_by_key(&id, |(id, _)| *id)
    }

    fn among_older(&self, id: ContainerId) -> Option<usize> {
        self.older.binary_search_by_key(&id, |(id, _)| *id).ok()
    }
}

impl PartialEq for NodeContainers {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use triply_model::ApplicationId;

    use super::*;

    proptest! {
        #[test]
        fn it_is_a_map_whose_copies_never_change(steps in vec((0..40u64, 0..4u8), 0..200)) {
            let (mut table, mut plain) = (NodeContainers::default(), BTreeMap::new());
            let mut copies = Vec::new();
            for (serial, action) in steps {
                let id = ApplicationId::default().attempt(1).container(0, serial);
                match (action, plain.get_mut(&id)) {
                    (0 | 1, None) => {
                        table.insert(id, ContainerState::Allocated);
                        plain.insert(id, ContainerState::Allocated);
                    }
                    (0 | 1, Some(state)) => {
                        table.set_state(id, ContainerState::Running);
                        *state = ContainerState::Running;
                    }
                    (2, _) => prop_assert_eq!(table.remove(id), plain.remove(&id).is_some()),
                    _ => copies.push((table.clone(), plain.clone())),
                }
                prop_assert_eq!((table.state_of(id), table.len()), (plain.get(&id).copied(), plain.len()));
            }
            copies.push((table, plain));
            for (table, plain) in copies {
                prop_assert!(table.iter().eq(plain));
            }
        }
    }
}
