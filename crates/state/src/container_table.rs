//! One application's live containers.
//!
//! A view always shares this table, so `apply` must copy whatever it changes. Containers end in any
//! order, and with one map entry each, every exit would copy the pointers to all its neighbours. So
//! they are kept in blocks, and an exit only clears a bit.

use std::array;
use std::sync::Arc;

use imbl::OrdMap;
use triply_model::ContainerId;

use crate::Container;

const BLOCK_SIZE: usize = u16::BITS as usize;
/// A block lets go of its ended containers when only this many live ones are left. So ended ones
/// never take more than three times the memory of live ones.
const COMPACT_AT: u32 = 4;

/// Oldest first.
#[derive(Clone, Debug, Default)]
pub struct Containers {
    /// Invariant: each has a live container.
    blocks: OrdMap<BlockKey, Block>,
    len: usize,
}

/// The attempt's number, and the container's divided by [`BLOCK_SIZE`].
type BlockKey = (u32, u64);
type Slots = [Option<Arc<Container>>; BLOCK_SIZE];

#[derive(Clone, Debug, Default)]
struct Block {
    /// One bit for each slot. A slot whose bit is clear may still hold a container that has ended.
    live: u16,
    slots: Arc<Slots>,
}

impl Containers {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Container> {
        let blocks = self.blocks.values();
        blocks.flat_map(|block| (0..BLOCK_SIZE).filter_map(|slot| block.get(slot))).map(Arc::as_ref)
    }

    pub(crate) fn get(&self, id: ContainerId) -> Option<&Container> {
        let (key, slot) = locate(id);
        self.blocks.get(&key)?.get(slot).map(Arc::as_ref)
    }

    pub(crate) fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        let (key, slot) = locate(id);
        let block = self.blocks.get_mut(&key).filter(|block| block.is_live(slot))?;
        block.slots_mut()[slot].as_mut().map(Arc::make_mut)
    }

    pub(crate) fn insert(&mut self, container: Arc<Container>) {
        let (key, slot) = locate(container.id);
        let block = self.blocks.entry(key).or_default();
        self.len += usize::from(!block.is_live(slot));
        block.slots_mut()[slot] = Some(container);
        block.live |= 1 << slot;
    }

    pub(crate) fn remove(&mut self, id: ContainerId) -> Option<Arc<Container>> {
        let (key, slot) = locate(id);
        let block = self.blocks.get_mut(&key)?;
        let container = block.get(slot)?.clone();
        block.live &= !(1 << slot);
        self.len -= 1;
        match block.live.count_ones() {
            0 => drop(self.blocks.remove(&key)),
            COMPACT_AT => block.compact(),
            _ => {}
        }
        Some(container)
    }
}

impl PartialEq for Containers {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Block {
    fn is_live(&self, slot: usize) -> bool {
        self.live & (1 << slot) != 0
    }

    fn get(&self, slot: usize) -> Option<&Arc<Container>> {
        self.slots[slot].as_ref().filter(|_| self.is_live(slot))
    }

    /// Replaces the slots with an unshared copy of the live ones.
    fn compact(&mut self) {
        self.slots = Arc::new(array::from_fn(|slot| self.get(slot).cloned()));
    }

    fn slots_mut(&mut self) -> &mut Slots {
        if Arc::strong_count(&self.slots) > 1 {
            self.compact();
        }
        Arc::make_mut(&mut self.slots)
    }
}

fn locate(id: ContainerId) -> (BlockKey, usize) {
    let size = BLOCK_SIZE as u64;
    ((id.attempt.number, id.number / size), (id.number % size) as usize)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use triply_model::ApplicationId;

    use super::*;

    fn container(id: ContainerId) -> Container {
        Container {
            id,
            node: Default::default(),
            node_record: 0,
            size: Default::default(),
            priority: 0,
            request_id: 0,
            master: false,
            granted_ms: 0,
            granted: Default::default(),
            started: false,
            stopping: None,
            extras: None,
        }
    }

    proptest! {
        #[test]
        fn it_is_a_map_whose_copies_never_change(steps in vec((1..3u32, 0..24u64, 0..4u8), 0..200)) {
            let (mut table, mut plain) = (Containers::default(), BTreeMap::new());
            let mut copies = Vec::new();
            for (attempt, serial, action) in steps {
                let id = ApplicationId::default().attempt(attempt).container(0, serial);
                match action {
                    0 => {
                        table.insert(Arc::new(container(id)));
                        plain.insert(id, container(id));
                    }
                    1 => prop_assert_eq!(table.remove(id).map(Arc::unwrap_or_clone), plain.remove(&id)),
                    2 => {
                        for found in table.get_mut(id).into_iter().chain(plain.get_mut(&id)) {
                            found.priority += 1;
                        }
                    }
                    _ => copies.push((table.clone(), plain.clone())),
                }
                prop_assert_eq!((table.get(id), table.len()), (plain.get(&id), plain.len()));
            }
            copies.push((table, plain));
            for (table, plain) in copies {
                prop_assert!(table.iter().eq(plain.values()));
            }
        }
    }
}
