//! Declaring labels, giving them to nodes, and giving attributes to hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;
use triply_model::{Label, NodeId};
use triply_proto::store::cluster_event::{Kind, LabelsChanged};
use triply_proto::store::{
    AttributeChange, Attributes, ChangeAttributesRequest, ChangeLabelsRequest, QueueSettings,
};

use super::Step;
use super::history::names;
use crate::labels::Labels;
use crate::{Change, Cluster, Node, NodeNumber, Rejection};

const DECLARED_LABELS: usize = 1000;
/// Of those with a promised label, and of those with attributes.
const HOSTS: usize = 100_000;
const HOST_ATTRIBUTES_BYTES: usize = 4 << 10;
const ALL_ATTRIBUTES_BYTES: usize = 32 << 20;

impl Cluster {
    /// The label that each node is to have, if `request` gives it one. `labels` follows the request.
    fn relabelling(
        &self,
        request: &ChangeLabelsRequest,
        labels: &mut Labels,
    ) -> Result<BTreeMap<NodeNumber, Label>, Rejection> {
        let removed: BTreeSet<&str> = request.remove.iter().map(String::as_str).collect();
        self.check_removal(&removed, labels)?;
        for label in &removed {
            labels.declared.remove(*label);
        }
        let is_removed = |label: &Label| removed.contains(label.as_str());
        let kept = labels.promised.iter().filter(|(_, label)| !is_removed(label));
        labels.promised = kept.map(|(id, label)| (id.clone(), label.clone())).collect();
        let bared = self.nodes().filter(|node| is_removed(node.partition()));
        let mut changes: BTreeMap<_, _> =
            bared.map(|node| (node.number, Label::default())).collect();

        let mut by_host = BTreeMap::<&str, Vec<&Node>>::new();
        self.nodes().for_each(|node| by_host.entry(&node.id.host).or_default().push(node));
        // Whole hosts first, so that a node which is named too gets its own.
        let assignments: BTreeMap<_, _> =
            request.nodes.iter().map(|each| (NodeId::from(&each.node), &*each.label)).collect();
        for (id, label) in assignments {
            let on_host = by_host.get(id.host.as_str()).into_iter().flatten();
            let named: Vec<_> =
                on_host.filter(|node| [0, node.id.port].contains(&id.port)).collect();
            if named.is_empty() && request.known_nodes_only {
                return Err(Rejection::Malformed(format!(
                    "Failed to replace labels as there are unknown nodes: {id}"
                )));
            }
            changes.extend(named.iter().map(|node| (node.number, Label::from(label))));
            if id.port == 0 {
                // Or else a promise to one of the host's ports would outlast this.
                let ports = labels.promised.range(id.clone()..).map(|(port, _)| port);
                for port in Vec::from_iter(ports.take_while(|port| port.host == id.host).cloned()) {
                    labels.promised.remove(&port);
                }
            }
            if label.is_empty() {
                labels.promised.remove(&id);
            } else if id.port == 0 || named.is_empty() {
                labels.promised.insert(id, label.into());
            }
        }
        Ok(changes)
    }

    /// As in Hadoop, a label must exist, and no queue may name it.
    fn check_removal(&self, removed: &BTreeSet<&str>, labels: &Labels) -> Result<(), Rejection> {
        let of_nodes = self.nodes().map(|node| node.partition());
        let promised = labels.promised().map(|(_, label)| label);
        let all = of_nodes.chain(promised).chain(labels.declared.keys());
        let known: BTreeSet<&str> =
            all.map(Label::as_str).filter(|name| !name.is_empty()).collect();
        if let Some(label) = removed.difference(&known).next() {
            return Err(Rejection::Malformed(format!(
                "Node label={label} to be removed does not exist in the cluster"
            )));
        }
        let used_by = |settings: &QueueSettings| {
            let mut names = settings.labels.iter().flat_map(|access| &access.names);
            names.find(|name| removed.contains(name.as_str())).cloned()
        };
        for spec in &self.queues.config().queues {
            if let Some(label) = spec.template.iter().chain([&spec.settings]).find_map(used_by) {
                return Err(Rejection::Malformed(format!(
                    "Cannot remove label={label}, because queue={} is using this label; take it out of the queue's settings first",
                    spec.path
                )));
            }
        }
        Ok(())
    }
}

impl Step<'_> {
    pub(super) fn change_labels(&mut self, request: &ChangeLabelsRequest) -> Result<(), Rejection> {
        let mut labels = Labels::clone(&self.cluster.labels);
        for (label, exclusive) in &request.add {
            if labels.declared.insert(label.as_str().into(), *exclusive) == Some(!exclusive) {
                return Err(Rejection::Malformed(format!(
                    "Exclusivity cannot be modified for an existing label: {label}; remove it first"
                )));
            }
        }
        let changes = self.cluster.relabelling(request, &mut labels)?;
        let (what, count) = ("in labels, the cluster", labels.declared.len());
        Rejection::unless_within(what, count, DECLARED_LABELS, "remove some")?;
        let (what, count) = ("in labelled hosts, the cluster", labels.promised.len());
        Rejection::unless_within(what, count, HOSTS, "clear the labels of those that are gone")?;

        let is_new = |label: &&str| !self.cluster.labels.declared.contains_key(*label);
        let added = names(request.add.keys().map(String::as_str).filter(is_new));
        let removed = names(request.remove.iter().map(String::as_str));
        if added.count + removed.count > 0 {
            self.record(Kind::LabelsChanged(LabelsChanged { added, removed }));
        }
        self.set_labels(labels);
        for (number, label) in changes {
            let assigned = Some(label.to_string());
            if self.cluster.node(number).is_some_and(|node| node.assigned_partition != assigned) {
                self.edit_node(number, |node| node.assigned_partition = assigned);
            }
        }
        Ok(())
    }

    pub(super) fn change_attributes(
        &mut self,
        request: ChangeAttributesRequest,
    ) -> Result<(), Rejection> {
        let (change, mut labels) = (request.operation(), Labels::clone(&self.cluster.labels));
        let hosts = names(request.hosts.keys().map(String::as_str));
        let known: BTreeSet<&str> = self.cluster.nodes().map(|node| &*node.id.host).collect();
        for (host, given) in request.hosts {
            if request.known_nodes_only && !known.contains(host.as_str()) {
                return Err(Rejection::Malformed(format!(
                    "Following nodes does not exist : [{host}]"
                )));
            }
            let present = labels.attributes_of(&host).cloned().unwrap_or_default();
            let attributes = changed(&host, present, change, given)?;
            if attributes.values.is_empty() {
                labels.hosts.remove(&host);
            } else {
                labels.hosts.insert(host, Arc::new(attributes));
            }
        }
        let remedy = "remove those of hosts that are gone";
        Rejection::unless_within("in hosts, the attributes", labels.hosts.len(), HOSTS, remedy)?;
        let size = labels.hosts().map(|(_, attributes)| attributes.encoded_len()).sum();
        Rejection::unless_within("in bytes, all attributes", size, ALL_ATTRIBUTES_BYTES, remedy)?;
        if self.set_labels(labels) {
            self.record(Kind::AttributesChanged(hosts));
        }
        Ok(())
    }

    /// Returns whether they differed.
    fn set_labels(&mut self, labels: Labels) -> bool {
        let differ = labels != *self.cluster.labels;
        if differ {
            self.cluster.labels = Arc::new(labels);
            self.changes.push(Change::Configuration);
        }
        differ
    }
}

fn changed(
    host: &str,
    mut attributes: Attributes,
    change: AttributeChange,
    given: Attributes,
) -> Result<Attributes, Rejection> {
    match change {
        AttributeChange::Replace => attributes = given,
        AttributeChange::Add => attributes.values.extend(given.values),
        AttributeChange::Remove => {
            for name in given.values.keys() {
                attributes.values.remove(name).ok_or_else(|| {
                    Rejection::Malformed(format!(
                        "Node attribute {name} doesn't exist on node {host}"
                    ))
                })?;
            }
        }
    }
    let (what, size) = ("in bytes, one host's attributes", attributes.encoded_len());
    Rejection::unless_within(what, size, HOST_ATTRIBUTES_BYTES, "use fewer")?;
    Ok(attributes)
}
