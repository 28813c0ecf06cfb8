//! The known nodes, by number and by name. Every heartbeat and every grant looks here.

use imbl::HashMap;
use triomphe::Arc;
use triply_model::NodeId;

use crate::{Node, NodeNumber};

/// Changing a node that a view shares copies the pointers to its neighbours, and each of those
/// copies writes to a counter that is seldom in the processor's cache. So the tree is narrow.
const WIDTH: usize = 8;

type Branch<T> = Option<Arc<[T; WIDTH]>>;
type Slot = Option<Arc<Node>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeTable {
    /// By the digits of the number. A node that is forgotten leaves a gap.
    tree: Arc<Vec<Branch<Branch<Branch<Slot>>>>>,
    /// Never iterated: its order differs between replicas.
    numbers: HashMap<NodeId, NodeNumber>,
}

impl NodeTable {
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn get(&self, number: NodeNumber) -> Option<&Node> {
        let [top, upper, lower, leaf] = digits(number);
        self.tree.get(top)?.as_ref()?[upper].as_ref()?[lower].as_ref()?[leaf].as_deref()
    }

    pub fn get_mut(&mut self, number: NodeNumber) -> Option<&mut Node> {
        // A number that is not known must not make the tree grow.
        self.get(number)?;
        self.slot_mut(number).as_mut().map(Arc::make_mut)
    }

    pub fn named(&self, id: &NodeId) -> Option<&Node> {
        self.get(*self.numbers.get(id)?)
    }

    /// In order of number.
    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        let slots = self.tree.iter().flat_map(children).flat_map(children).flat_map(children);
        slots.filter_map(Option::as_deref)
    }

    pub fn insert(&mut self, node: Node) {
        self.numbers.insert(node.id.clone(), node.number);
        let slot = self.slot_mut(node.number);
        *slot = Some(Arc::new(node));
    }

    pub fn remove(&mut self, number: NodeNumber) -> Option<Node> {
        self.get(number)?;
        let node = self.slot_mut(number).take()?;
        self.numbers.remove(&node.id);
        Some(Arc::unwrap_or_clone(node))
    }

    fn slot_mut(&mut self, number: NodeNumber) -> &mut Slot {
        let ([top, upper, lower, leaf], tree) = (digits(number), Arc::make_mut(&mut self.tree));
        if tree.len() <= top {
            tree.resize(top + 1, None);
        }
        child_mut(child_mut(child_mut(&mut tree[top], upper), lower), leaf)
    }
}

impl PartialEq for NodeTable {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter()) && self.numbers == other.numbers
    }
}

fn digits(NodeNumber(number): NodeNumber) -> [usize; 4] {
    let number = number as usize;
    [number / WIDTH.pow(3), number / WIDTH.pow(2) % WIDTH, number / WIDTH % WIDTH, number % WIDTH]
}

fn children<T>(branch: &Branch<T>) -> &[T] {
    branch.as_deref().map_or(&[], |children| children)
}

fn child_mut<T: Clone + Default>(branch: &mut Branch<T>, digit: usize) -> &mut T {
    &mut Arc::make_mut(branch.get_or_insert_default())[digit]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_is_a_map_whose_copies_never_change(steps in vec((0..24u32, 0..4u8), 0..100)) {
            let (mut table, mut plain) = (NodeTable::default(), BTreeMap::new());
            let mut copies = Vec::new();
            for (index, action) in steps {
                let number = NodeNumber(index * index * 3);
                match action {
                    0 => {
                        let id = NodeId { host: "host".into(), port: number.0 };
                        let node = Node::absent(number, id, Default::default());
                        table.insert(node.clone());
                        plain.insert(number, node);
                    }
                    1 => prop_assert_eq!(table.remove(number), plain.remove(&number)),
                    2 => {
                        for found in table.get_mut(number).into_iter().chain(plain.get_mut(&number)) {
                            found.sequence += 1;
                        }
                    }
                    _ => copies.push((table.clone(), plain.clone())),
                }
                prop_assert_eq!((table.get(number), table.len()), (plain.get(&number), plain.len()));
            }
            copies.push((table, plain));
            for (table, plain) in copies {
                prop_assert!(table.iter().eq(plain.values()));
            }
        }
    }
}
