//! Which applications have been on which nodes, seen from either side.
//!
//! A long job on a large cluster comes to every node, so these are compressed bitmaps.

use roaring::RoaringBitmap;
use triomphe::Arc;
use triply_model::ApplicationId;
use triply_proto::store::LogAggregation;

use crate::NodeNumber;

/// Each node that was granted one of an application's containers, and how its logs there fare.
/// Hadoop's `RMAppImpl.ranNodes`. Copies share each bitmap until one of them really changes it.
///
/// Invariant: each of the others is a subset of `nodes`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RanNodes {
    nodes: Arc<RoaringBitmap>,
    logs: Arc<Logs>,
    /// Not kept for an application that was submitted below feature level 2.
    unstarted: Option<Arc<RoaringBitmap>>,
}

/// The nodes that are to upload logs, and of these, those that have tried.
#[derive(Clone, Debug, Default, PartialEq)]
struct Logs {
    uploading: RoaringBitmap,
    succeeded: RoaringBitmap,
    failed: RoaringBitmap,
}

/// The unretired applications that have a node among their [`RanNodes`].
/// Hadoop's `RMNodeImpl.runningApplications`. Copies share it until one of them changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunningApplications {
    /// Sequence numbers, in order of cluster timestamp. Only a restore makes a second set.
    sets: Arc<Vec<(u64, RoaringBitmap)>>,
}

impl RanNodes {
    pub fn contains(&self, node: NodeNumber) -> bool {
        self.nodes.contains(node.0)
    }

    pub fn numbers(&self) -> impl Iterator<Item = NodeNumber> + Clone {
        self.nodes.iter().map(NodeNumber)
    }

    /// Those that are known never to have reported one of its containers as started.
    pub fn unstarted(&self) -> impl Iterator<Item = NodeNumber> {
        self.unstarted.as_deref().into_iter().flatten().map(NodeNumber)
    }

    pub fn logs_on(&self, NodeNumber(node): NodeNumber) -> Option<LogAggregation> {
        let stages = [
            (&self.logs.failed, LogAggregation::Failed),
            (&self.logs.succeeded, LogAggregation::Succeeded),
            (&self.logs.uploading, LogAggregation::NotStart),
            (&*self.nodes, LogAggregation::Disabled),
        ];
        stages.into_iter().find(|(nodes, _)| nodes.contains(node)).map(|(_, status)| status)
    }

    pub fn logs(&self) -> impl Iterator<Item = (NodeNumber, LogAggregation)> {
        self.numbers().filter_map(|node| Some((node, self.logs_on(node)?)))
    }

    /// Returns whether the node is new to it.
    pub(crate) fn add(&mut self, node: NodeNumber) -> bool {
        if self.contains(node) {
            return false;
        }
        if let Some(unstarted) = &mut self.unstarted {
            Arc::make_mut(unstarted).insert(node.0);
        }
        Arc::make_mut(&mut self.nodes).insert(node.0)
    }

    pub(crate) fn mark_started(&mut self, NodeNumber(node): NodeNumber, uploads_logs: bool) {
        if uploads_logs {
            self.set_logs(NodeNumber(node), LogAggregation::NotStart);
        }
        if let Some(unstarted) = self.unstarted.as_mut().filter(|all| all.contains(node)) {
            Arc::make_mut(unstarted).remove(node);
        }
    }

    pub(crate) fn tracks_starts(&self) -> bool {
        self.unstarted.is_some()
    }

    /// Begins to keep the unstarted nodes, which so far are these.
    pub(crate) fn track_starts(&mut self, unstarted: impl IntoIterator<Item = u32>) {
        self.unstarted = Some(Arc::new(unstarted.into_iter().collect()));
    }

    pub(crate) fn set_logs(&mut self, node: NodeNumber, status: LogAggregation) {
        if self.logs_on(node) == Some(status) {
            return;
        }
        if !self.contains(node) {
            Arc::make_mut(&mut self.nodes).insert(node.0);
        }
        let logs = Arc::make_mut(&mut self.logs);
        let stages = [
            (&mut logs.failed, status == LogAggregation::Failed),
            (&mut logs.succeeded, status == LogAggregation::Succeeded),
            (&mut logs.uploading, status != LogAggregation::Disabled),
        ];
        for (nodes, is_in) in stages {
            if is_in {
                nodes.insert(node.0);
            } else {
                nodes.remove(node.0);
            }
        }
    }
}

impl FromIterator<(NodeNumber, LogAggregation)> for RanNodes {
    fn from_iter<I: IntoIterator<Item = (NodeNumber, LogAggregation)>>(logs: I) -> Self {
        let mut ran = Self::default();
        logs.into_iter().for_each(|(node, status)| ran.set_logs(node, status));
        ran
    }
}

impl RunningApplications {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = ApplicationId> {
        self.sets.iter().flat_map(|&(cluster_timestamp, ref sequences)| {
            sequences.iter().map(move |sequence| ApplicationId { cluster_timestamp, sequence })
        })
    }

    pub fn contains(&self, id: ApplicationId) -> bool {
        self.place_of(id).is_ok_and(|place| self.sets[place].1.contains(id.sequence))
    }

    pub(crate) fn insert(&mut self, id: ApplicationId) {
        let (place, sets) = (self.place_of(id), Arc::make_mut(&mut self.sets));
        let place = place.unwrap_or_else(|place| {
            sets.reserve_exact(1);
            sets.insert(place, (id.cluster_timestamp, RoaringBitmap::new()));
            place
        });
        sets[place].1.insert(id.sequence);
    }

    pub(crate) fn remove(&mut self, id: ApplicationId) {
        if let Ok(place) = self.place_of(id) {
            let sets = Arc::make_mut(&mut self.sets);
            sets[place].1.remove(id.sequence);
            sets.retain(|(_, sequences)| !sequences.is_empty());
        }
    }

    fn place_of(&self, id: ApplicationId) -> Result<usize, usize> {
        self.sets.binary_search_by_key(&id.cluster_timestamp, |(timestamp, _)| *timestamp)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::LogAggregation::{Disabled, Failed, NotStart, Succeeded};
    use super::*;

    proptest! {
        #[test]
        fn ran_nodes_are_a_map(
            steps in vec((0..8u32, select(&[None, Some(NotStart), Some(Succeeded), Some(Failed)][..])), 0..40),
        ) {
            let (mut ran, mut plain) = (RanNodes::default(), BTreeMap::new());
            for (node, status) in steps {
                let node = NodeNumber(node << 14);
                prop_assert_eq!(ran.add(node), !plain.contains_key(&node));
                let known = plain.entry(node).or_insert(Disabled);
                if let Some(status) = status {
                    ran.set_logs(node, status);
                    *known = status;
                }
            }
            prop_assert!(ran.logs().eq(plain.clone()));
            prop_assert_eq!(ran, plain.into_iter().collect());
        }

        #[test]
        fn running_applications_are_a_set(steps in vec((0..3u64, 0..3u32, any::<bool>()), 0..40)) {
            let (mut running, mut plain) = (RunningApplications::default(), BTreeSet::new());
            for (cluster_timestamp, sequence, comes) in steps {
                let id = ApplicationId { cluster_timestamp, sequence };
                if comes { running.insert(id) } else { running.remove(id) }
                _ = if comes { plain.insert(id) } else { plain.remove(&id) };
                prop_assert!(running.iter().eq(plain.iter().copied()));
                prop_assert_eq!(running.is_empty(), plain.is_empty());
            }
        }
    }
}
