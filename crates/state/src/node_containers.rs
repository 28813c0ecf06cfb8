//! The containers on one node, each with its state, so that a heartbeat need not look them up.
//!
//! A view always shares a node, so this is copied before each change. A node seldom has more than
//! hundreds of containers, and a flat list of those is quicker to copy than a path in a tree. They
//! come one at a time but go in numbers, so the newest wait in a short list of their own.

use itertools::Itertools;
use smallvec::SmallVec;
use triomphe::Arc;
use triply_model::{ContainerId, ContainerState};

const NEWEST: usize = 8;

type Entry = (ContainerId, ContainerState);

/// Invariant: each list is in order of id, and no container is live in both.
#[derive(Clone, Debug, Default)]
pub struct NodeContainers {
    /// `None` marks a container that has gone, until the list is compacted.
    older: Arc<Vec<(ContainerId, Option<ContainerState>)>>,
    /// Invariant: how many of `older` have gone, which is at most half of them.
    gone: usize,
    newest: SmallVec<[Entry; NEWEST]>,
}

impl NodeContainers {
    pub fn len(&self) -> usize {
        self.older.len() - self.gone + self.newest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = Entry> {
        let older = self.older.iter().filter_map(|&(id, state)| Some((id, state?)));
        older.merge_by(self.newest.iter().copied(), |one, other| one.0 < other.0)
    }

    pub fn ids(&self) -> impl Iterator<Item = ContainerId> {
        self.iter().map(|(id, _)| id)
    }

    pub fn state_of(&self, id: ContainerId) -> Option<ContainerState> {
        match self.among_newest(id) {
            Ok(place) => Some(self.newest[place].1),
            Err(_) => self.older[self.among_older(id)?].1,
        }
    }

    pub fn contains(&self, id: ContainerId) -> bool {
        self.state_of(id).is_some()
    }

    /// The container must not be here yet.
    pub(crate) fn insert(&mut self, id: ContainerId, state: ContainerState) {
        if self.newest.len() == NEWEST {
            self.merge();
        }
        let place = self.among_newest(id).unwrap_or_else(|place| place);
        self.newest.insert(place, (id, state));
    }

    pub(crate) fn set_state(&mut self, id: ContainerId, state: ContainerState) {
        if let Ok(place) = self.among_newest(id) {
            self.newest[place].1 = state;
        } else if let Some(place) = self.among_older(id) {
            Arc::make_mut(&mut self.older)[place].1 = Some(state);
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
        older[place].1 = None;
        self.gone += 1;
        if self.gone * 2 > older.len() {
            older.retain(|(_, state)| state.is_some());
            older.shrink_to_fit();
            self.gone = 0;
        }
        true
    }

    /// Moves the newest among the older.
    fn merge(&mut self) {
        let mut all = Vec::with_capacity(self.len());
        all.extend(self.older.iter().filter(|(_, state)| state.is_some()));
        for (id, state) in self.newest.drain(..) {
            let place = all.partition_point(|(other, _)| *other < id);
            all.insert(place, (id, Some(state)));
        }
        (self.older, self.gone) = (Arc::new(all), 0);
    }

    fn among_newest(&self, id: ContainerId) -> Result<usize, usize> {
        self.newest.binary_search_by_key(&id, |(id, _)| *id)
    }

    fn among_older(&self, id: ContainerId) -> Option<usize> {
        let place = self.older.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        self.older[place].1.map(|_| place)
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
