//! The known nodes, by number and by name. Every heartbeat and every grant looks here.

use std::iter::repeat_n;
use std::sync::Arc;

use imbl::{HashMap, Vector};
use triply_model::NodeId;

use crate::{Node, NodeNumber};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeTable {
    /// By number. A node that is forgotten leaves a gap.
    slots: Vector<Option<Arc<Node>>>,
    /// Never iterated: its order differs between replicas.
    numbers: HashMap<NodeId, NodeNumber>,
}

impl NodeTable {
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn get(&self, number: NodeNumber) -> Option<&Node> {
        self.slots.get(number.0 as usize)?.as_deref()
    }

    pub fn get_mut(&mut self, number: NodeNumber) -> Option<&mut Node> {
        self.slots.get_mut(number.0 as usize)?.as_mut().map(Arc::make_mut)
    }

    pub fn named(&self, id: &NodeId) -> Option<&Node> {
        self.get(*self.numbers.get(id)?)
    }

    /// In order of number.
    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    pub fn insert(&mut self, node: Arc<Node>) {
        let slot = node.number.0 as usize;
        self.numbers.insert(node.id.clone(), node.number);
        self.slots.extend(repeat_n(None, (slot + 1).saturating_sub(self.slots.len())));
        self.slots.set(slot, Some(node));
    }

    pub fn remove(&mut self, number: NodeNumber) -> Option<Arc<Node>> {
        let node = self.slots.get_mut(number.0 as usize)?.take()?;
        self.numbers.remove(&node.id);
        Some(node)
    }
}
