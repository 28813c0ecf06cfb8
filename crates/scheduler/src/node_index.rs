//! Nodes in order of their free room, so that a search need not look at each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use triply_model::Resources;
use triply_state::NodeNumber;

/// Which of the nodes that fit a container is best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Score {
    /// The emptiest, which evens out the load.
    #[default]
    Spread,
    /// The fullest, which keeps whole nodes free.
    Pack,
}

/// Free vcores (0 unless they count), free memory, and the node.
type Key = (u64, u64, Reverse<NodeNumber>);

/// The node that sorts before all others with as much room.
const FIRST: Reverse<NodeNumber> = Reverse(NodeNumber(u32::MAX));

#[derive(Clone, Debug, Default)]
pub struct NodeIndex {
    plain: BTreeSet<Key>,
    /// For each named resource, the nodes that have some of it free.
    named: BTreeMap<String, BTreeSet<(u64, Reverse<NodeNumber>)>>,
}

impl NodeIndex {
    pub fn insert(&mut self, number: NodeNumber, free: &Resources) {
        self.plain.insert((free.vcores, free.memory_mb, Reverse(number)));
        for (name, amount) in free.named() {
            self.named.entry(name.to_owned()).or_default().insert((amount, Reverse(number)));
        }
    }

    pub fn remove(&mut self, number: NodeNumber, free: &Resources) {
        self.plain.remove(&(free.vcores, free.memory_mb, Reverse(number)));
        for (name, amount) in free.named() {
            if let Some(nodes) = self.named.get_mut(name) {
                nodes.remove(&(amount, Reverse(number)));
            }
        }
    }

    /// The best node that `accepts`, of those that may fit `size`. Only its scarcest named resource
    /// is looked at, if it has any, so `accepts` must check the fit.
    pub fn find(
        &self,
        size: &Resources,
        counts_vcores: bool,
        score: Score,
        accepts: impl Fn(&NodeNumber) -> bool,
    ) -> Option<NodeNumber> {
        let supply = |(name, _): &(&str, u64)| self.named.get(*name).map_or(0, BTreeSet::len);
        if let Some((name, amount)) = size.named().min_by_key(supply) {
            let mut enough = self.named.get(name)?.range((amount, FIRST)..).map(|(_, node)| node.0);
            return match score {
                Score::Spread => enough.rfind(accepts),
                Score::Pack => enough.find(accepts),
            };
        }
        let vcores = if counts_vcores { size.vcores } else { 0 };
        match score {
            Score::Spread => self.emptiest(vcores, size.memory_mb, accepts),
            Score::Pack => self.fullest(vcores, size.memory_mb, accepts),
        }
    }

    fn emptiest(
        &self,
        vcores: u64,
        memory_mb: u64,
        accepts: impl Fn(&NodeNumber) -> bool,
    ) -> Option<NodeNumber> {
        let mut rest = self.plain.range(..);
        loop {
            let &(free_vcores, free_mb, Reverse(number)) = rest.next_back()?;
            if free_vcores < vcores {
                return None;
            } else if free_mb < memory_mb {
                // The others with as many free vcores have even less memory.
                rest = self.plain.range(..(free_vcores, 0, FIRST));
            } else if accepts(&number) {
                return Some(number);
            }
        }
    }

    fn fullest(
        &self,
        vcores: u64,
        memory_mb: u64,
        accepts: impl Fn(&NodeNumber) -> bool,
    ) -> Option<NodeNumber> {
        let mut rest = self.plain.range((vcores, memory_mb, FIRST)..);
        loop {
            let &(free_vcores, free_mb, Reverse(number)) = rest.next()?;
            if free_mb < memory_mb {
                // Skip to those with as many free vcores that do have the memory.
                rest = self.plain.range((free_vcores, memory_mb, FIRST)..);
            } else if accepts(&number) {
                return Some(number);
            }
        }
    }
}
