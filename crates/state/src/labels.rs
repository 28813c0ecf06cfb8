//! What administrators have said of labels and of hosts' attributes.

use std::sync::Arc;

use imbl::OrdMap;
use triply_model::{Label, NodeId};
use triply_proto::store::{Attributes, NodeLabel, StoredLabels};

/// The prefix of the attributes that an administrator gives a host.
pub const HOST_PREFIX: &str = "rm.yarn.io/";
/// That of those which a node says it has.
pub const NODE_PREFIX: &str = "nm.yarn.io/";
/// Stands for a node's label, where an attribute is named.
pub const PARTITION_ATTRIBUTE: &str = "yarn_node_partition/";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels {
    /// With whether each is exclusive. One that a node has, but that was not declared, is.
    pub(crate) declared: OrdMap<Label, bool>,
    /// For nodes that have yet to join. Port 0 stands for every node of the host.
    pub(crate) promised: OrdMap<NodeId, Label>,
    /// Invariant: none is empty.
    pub(crate) hosts: OrdMap<String, Arc<Attributes>>,
}

impl Labels {
    /// With whether each is exclusive.
    pub fn declared(&self) -> impl Iterator<Item = (&Label, bool)> {
        self.declared.iter().map(|(label, exclusive)| (label, *exclusive))
    }

    /// Whether asks without a label may use its nodes.
    pub fn is_lent(&self, label: &str) -> bool {
        self.declared.get(label) == Some(&false)
    }

    pub fn promised(&self) -> impl Iterator<Item = (&NodeId, &Label)> {
        self.promised.iter()
    }

    pub fn hosts(&self) -> impl Iterator<Item = (&str, &Attributes)> {
        self.hosts.iter().map(|(host, attributes)| (host.as_str(), &**attributes))
    }

    pub fn attributes_of(&self, host: &str) -> Option<&Attributes> {
        self.hosts.get(host).map(Arc::as_ref)
    }

    /// The label of a node that joins for the first time, if it was given one beforehand.
    pub(crate) fn redeem(&mut self, id: &NodeId) -> Option<Label> {
        let whole_host = NodeId { host: id.host.clone(), port: 0 };
        let own = (id.port != 0).then(|| self.promised.remove(id)).flatten();
        own.or_else(|| self.promised.get(&whole_host).cloned())
    }

    /// `None` while there is nothing to store.
    pub(crate) fn stored(&self) -> Option<StoredLabels> {
        let promise = |(id, label): (&NodeId, &Label)| NodeLabel {
            node: id.into(),
            label: label.to_string(),
        };
        (*self != Self::default()).then(|| StoredLabels {
            declared: self.declared().map(|(label, kind)| (label.to_string(), kind)).collect(),
            promised: self.promised().map(promise).collect(),
            hosts: self.hosts().map(|(host, all)| (host.to_owned(), all.clone())).collect(),
        })
    }
}

impl From<StoredLabels> for Labels {
    fn from(StoredLabels { declared, promised, hosts }: StoredLabels) -> Self {
        let promise = |each: NodeLabel| (NodeId::from(each.node), Label::from(each.label.as_str()));
        Self {
            declared: declared.iter().map(|(label, kind)| (Label::from(&**label), *kind)).collect(),
            promised: promised.into_iter().map(promise).collect(),
            hosts: hosts.into_iter().map(|(host, all)| (host, Arc::new(all))).collect(),
        }
    }
}
