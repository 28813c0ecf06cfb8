//! Indexes over the few containers that have tags, or have been resized.

use std::sync::Arc;

use imbl::OrdSet;
use triply_model::ContainerId;

use crate::tags::{TagCounts, Tagged};
use crate::{Application, Container, NodeNumber, NodeProfile};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ExtrasIndex {
    pub tags: TagCounts,
    /// Those whose node has yet to confirm their last change of size.
    unconfirmed: OrdSet<(NodeNumber, ContainerId)>,
}

impl ExtrasIndex {
    pub fn add(&mut self, container: &Container, application: &Application, node: &NodeProfile) {
        if !container.tags().is_empty() {
            self.tags.add(&application.tagged(container.tags(), node.number, &node.spec.rack));
        }
        if container.resized().is_some_and(|resized| !resized.confirmed) {
            self.unconfirmed.insert((node.number, container.id));
        }
    }

    pub fn remove(&mut self, container: &Container, application: &Application, node: &NodeProfile) {
        if !container.tags().is_empty() {
            self.tags.subtract(&application.tagged(container.tags(), node.number, &node.spec.rack));
        }
        if container.resized().is_some() {
            self.unconfirmed.remove(&(node.number, container.id));
        }
    }

    pub fn unconfirmed_on(&self, node: NodeNumber) -> impl Iterator<Item = ContainerId> {
        let first = (node, ContainerId::default());
        let from_here = (!self.unconfirmed.is_empty()).then(|| self.unconfirmed.range(first..));
        let from_here = from_here.into_iter().flatten();
        from_here.take_while(move |(each, _)| *each == node).map(|(_, id)| *id)
    }
}

impl Application {
    /// One of its containers, with these tags and on this node.
    pub fn tagged<'a>(
        &'a self,
        tags: &'a [Arc<str>],
        node: NodeNumber,
        rack: &'a str,
    ) -> Tagged<'a> {
        Tagged { tags, application: self.id, application_tags: &self.submission.tags, node, rack }
    }
}
