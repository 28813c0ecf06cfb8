//! The fewest containers that must leave one node for another to fit there.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use triply_model::{ContainerId, Resources};
use triply_state::queues::stays_within;
use triply_state::{Cluster, Container, NodeNumber};

use crate::budget::Work;
use crate::entitlement::Entitlement;
use crate::mirror::Mirror;
use crate::nodes::SchedulerNode;
use crate::partition::Partition;
use crate::tree::{QueueId, Tree};

/// The search for one container that a leaf is due.
pub struct VictimSearch<'a, 'b> {
    pub cluster: &'a Cluster,
    pub mirror: &'b Mirror,
    pub partition: &'b Partition,
    pub entitlements: &'b [Entitlement],
    /// The leaves that may lose containers.
    pub lenders: &'b BTreeSet<QueueId>,
    /// The victims of earlier searches.
    pub taken: &'b BTreeSet<ContainerId>,
    pub leaf: QueueId,
    pub size: &'b Resources,
    pub work: &'b Work,
}

pub struct Choice<'a> {
    pub node: NodeNumber,
    pub victims: Vec<&'a Container>,
    pub cost: Cost,
}

/// Compared in this order. Containers that are warned or stopping already cost nothing more.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    masters: usize,
    memory_mb: u64,
    containers: usize,
    /// How far the first victim's queue is above its due.
    excess: Reverse<u64>,
}

/// What victims hold, in all and by leaf.
#[derive(Default)]
struct Losses {
    total: Resources,
    by_leaf: Vec<(QueueId, Resources)>,
}

/// A container, and its leaf.
type Victim<'a> = (&'a Container, QueueId);

impl Choice<'_> {
    pub fn free(node: NodeNumber) -> Self {
        Self { node, victims: Vec::new(), cost: Cost::default() }
    }
}

impl Losses {
    fn add(&mut self, (container, leaf): Victim) {
        self.total += &container.size;
        match self.by_leaf.iter_mut().find(|(each, _)| *each == leaf) {
            Some((_, loss)) => *loss += &container.size,
            None => self.by_leaf.push((leaf, container.size.clone())),
        }
    }

    fn subtract(&mut self, (container, leaf): Victim) {
        self.total -= &container.size;
        if let Some((_, loss)) = self.by_leaf.iter_mut().find(|(each, _)| *each == leaf) {
            *loss -= &container.size;
        }
    }

    fn within(&self, tree: &Tree, queue: QueueId) -> Resources {
        let own = self.by_leaf.iter().filter(|(leaf, _)| tree.is_within(*leaf, queue));
        own.map(|(_, loss)| loss).sum()
    }
}

/// What a queue holds, as a multiple of its due.
pub fn load(tree: &Tree, queue: QueueId, used: &Resources, entitlements: &[Entitlement]) -> f64 {
    let load = tree[queue].measure.load(used, &entitlements[queue].due);
    load.unwrap_or(if used.is_zero() { 0.0 } else { f64::INFINITY })
}

fn is_doomed(container: &Container) -> bool {
    container.warned_ms.is_some() || container.stopping.is_some()
}

impl<'a> VictimSearch<'a, '_> {
    /// Masters are victims only if `masters` is set.
    pub fn on(&self, node: &SchedulerNode, masters: bool) -> Option<Choice<'a>> {
        let suffice = |losses: &Losses| {
            self.partition.nodes().fits(self.size, &(&node.free + &losses.total))
                && self.maximums_allow(losses)
        };
        let (mut chosen, mut losses) = (Vec::new(), Losses::default());
        let mut lent = self.lent_on(node.number, masters)?.into_iter();
        while !suffice(&losses) {
            let victim = lent.find(|(_, leaf)| self.may_lose(*leaf, &losses))?;
            losses.add(victim);
            chosen.push(victim);
        }
        // A later, larger victim can make earlier ones needless.
        let mut victims = Vec::new();
        for victim in chosen.into_iter().rev() {
            losses.subtract(victim);
            if !suffice(&losses) {
                losses.add(victim);
                victims.push(victim);
            }
        }
        victims.reverse();

        let excess = Reverse(victims.first().map_or(0, |(_, leaf)| self.excess(*leaf)));
        let victims: Vec<_> = victims.into_iter().map(|(container, _)| container).collect();
        let fresh = || victims.iter().filter(|container| !is_doomed(container));
        let cost = Cost {
            masters: fresh().filter(|container| container.master).count(),
            memory_mb: fresh().map(|container| container.size.memory_mb).sum(),
            containers: fresh().count(),
            excess,
        };
        Some(Choice { node: node.number, victims, cost })
    }

    /// Whether the leaf and the queues above it may have the container with nobody preempted.
    pub fn is_within_maximums(&self) -> bool {
        self.maximums_allow(&Losses::default())
    }

    /// What a queue would hold after the losses.
    fn left(&self, queue: QueueId, losses: &Losses) -> Resources {
        &self.partition.queue(queue).usage.used - &losses.within(self.mirror.tree(), queue)
    }

    /// The bits of a leaf's load, which sort as the number does.
    fn excess(&self, leaf: QueueId) -> u64 {
        load(self.mirror.tree(), leaf, &self.partition.queue(leaf).usage.used, self.entitlements)
            .to_bits()
    }

    /// The lenders' containers on a node, in the order in which they should go.
    fn lent_on(&self, node: NodeNumber, masters: bool) -> Option<Vec<Victim<'a>>> {
        let containers = &self.cluster.node(node)?.containers;
        self.work.add(containers.len() as u64);
        let lent = containers.ids().filter(|id| !self.taken.contains(id)).filter_map(|id| {
            let leaf = Some(self.mirror.member(id.application())?.queue)
                .filter(|leaf| self.lenders.contains(leaf))?;
            Some((self.cluster.container(id)?, leaf))
        });
        let mut lent: Vec<_> = lent.filter(|(container, _)| masters || !container.master).collect();
        lent.sort_by_cached_key(|(container, leaf)| {
            // Of those that are large enough alone, the smallest; then the least work lost.
            let spare_mb = container.size.memory_mb.saturating_sub(self.size.memory_mb);
            let newest = Reverse((container.granted_ms, container.id));
            let state = (container.stopping.is_none(), !is_doomed(container));
            (container.master, state, spare_mb, Reverse(self.excess(*leaf)), newest)
        });
        Some(lent)
    }

    /// Whether `lender` is still above its due, and so is each ancestor that the leaf does not share.
    fn may_lose(&self, lender: QueueId, losses: &Losses) -> bool {
        let tree = self.mirror.tree();
        let mut own = tree.lineage(lender).take_while(|queue| !tree.is_within(self.leaf, *queue));
        lender != self.leaf
            && own
                .all(|queue| load(tree, queue, &self.left(queue, losses), self.entitlements) > 1.0)
    }

    fn maximums_allow(&self, losses: &Losses) -> bool {
        let tree = self.mirror.tree();
        tree.lineage(self.leaf).all(|queue| {
            let stays =
                |ceiling| stays_within(&self.left(queue, losses), self.size, ceiling, tree.vcores);
            self.entitlements[queue].ceiling.as_ref().is_none_or(stays)
        })
    }
}
