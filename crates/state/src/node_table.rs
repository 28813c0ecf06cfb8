//! The known nodes, by number and by name. Every heartbeat and every grant looks here.

use imbl::HashMap;
use triomphe::Arc;
use triply_model::NodeId;

use crate::number_table::NumberTable;
use crate::{Node, NodeNumber};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeTable {
    nodes: NumberTable<Arc<Node>>,
    /// Never iterated: its order differs between replicas.
    numbers: HashMap<NodeId, NodeNumber>,
}

impl NodeTable {
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn get(&self, number: NodeNumber) -> Option<&Node> {
        self.nodes.get(number).map(Arc::as_ref)
    }

    pub fn get_mut(&mut self, number: NodeNumber) -> Option<&mut Node> {
        self.nodes.get_mut(number).map(Arc::make_mut)
    }

    pub fn named(&self, id: &NodeId) -> Option<&Node> {
        self.get(*self.numbers.get(id)?)
    }

    /// In order of number.
    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub fn insert(&mut self, node: Node) {
        self.numbers.insert(node.id.clone(), node.number);
        self.nodes.insert(node.number, Arc::new(node));
    }

    pub fn remove(&mut self, number: NodeNumber) -> Option<Node> {
        let node = self.nodes.remove(number)?;
        self.numbers.remove(&node.id);
        Some(Arc::unwrap_or_clone(node))
    }
}
