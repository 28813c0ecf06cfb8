//! The nodes whose label is not exclusive, as one more partition.

use std::collections::BTreeSet;

use triply_model::Label;
use triply_state::{Cluster, NodeNumber};

use super::{Cause, Mirror, PartitionId};
use crate::partition::Partition;
use crate::reservations::{AppSlot, Closed};

#[derive(Clone, Debug)]
pub struct Lent {
    pub partition: PartitionId,
    labels: BTreeSet<Label>,
    /// The nodes that its last pass had to leave alone.
    withheld: BTreeSet<NodeNumber>,
}

impl Lent {
    pub fn has(&self, label: &Label) -> bool {
        self.labels.contains(label)
    }
}

impl Mirror {
    pub fn lent_partition(&self) -> Option<PartitionId> {
        self.lent.as_ref().map(|lent| lent.partition)
    }

    /// Whether the node is reserved in its own partition.
    pub fn is_reserved(&self, number: NodeNumber) -> bool {
        let nodes = self.node_partitions.get(&number).map(|id| self.partitions[*id].nodes());
        let ways = [Closed::ToAll, Closed::ToMasters];
        nodes.is_some_and(|nodes| ways.into_iter().any(|how| nodes.is_closed(number, how)))
    }

    /// Makes the partition anew if other labels are lent now.
    pub fn read_lent_labels(&mut self, cluster: &Cluster) {
        let lent = cluster.labels().declared().filter(|(_, exclusive)| !exclusive);
        let labels: BTreeSet<_> = lent.map(|(label, _)| label.clone()).collect();
        if let Some(old) = self.lent.take_if(|old| old.labels != labels) {
            self.remove_partition(old.partition);
        }
        if labels.is_empty() || self.lent.is_some() {
            return;
        }
        let partition = self.partitions.insert(Partition::of_lent_nodes(&self.tree));
        self.lent = Some(Lent { partition, labels, withheld: BTreeSet::new() });
        cluster.nodes().for_each(|node| self.read_lent_node(cluster, node.number));
        for app in cluster.live_applications() {
            if self.members.contains_key(&app.id) {
                let unlabelled = app.demands().filter(|(_, demand)| demand.partition.is_empty());
                let keys = unlabelled.map(|(key, _)| key.clone()).collect();
                self.read_application(cluster, app.id, keys, Cause::Asked);
            }
        }
    }

    pub(super) fn read_lent_node(&mut self, cluster: &Cluster, number: NodeNumber) {
        let Some(lent) = &self.lent else { return };
        let partition = &mut self.partitions[lent.partition];
        partition.nodes_mut().remove(number);
        let node = cluster.node(number).filter(|node| node.is_schedulable());
        if let Some(node) = node.filter(|node| lent.has(node.partition())) {
            partition.add_node(node);
        }
        let totals = cluster.partitions().filter(|(label, _)| lent.has(label));
        partition.set_total(totals.map(|(_, total)| total).sum());
    }

    /// The nodes and the applications that the other passes of this plan have reserved or served.
    pub fn begin_lending(&mut self) -> (Vec<NodeNumber>, Vec<AppSlot>) {
        let reserved = self.partitions().flat_map(|(_, partition)| partition.nodes().reserved());
        let mut withheld: BTreeSet<_> =
            reserved.chain(self.tentative_nodes.iter().copied()).collect();
        let Some(lent) = &mut self.lent else { return Default::default() };
        let partition = &mut self.partitions[lent.partition];
        withheld.retain(|number| partition.nodes().get(*number).is_some());
        if !lent.withheld.is_subset(&withheld) {
            partition.wake_parked();
        }
        lent.withheld = withheld;
        let served = self.tentative_applications.keys().filter_map(|id| self.members.get(id));
        let served = served.filter_map(|member| member.slot_in(lent.partition));
        (lent.withheld.iter().copied().collect(), served.collect())
    }
}
