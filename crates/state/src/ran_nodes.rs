//! The nodes on which an application has been.

use triply_proto::store::LogAggregation;

use crate::{NodeNumber, NumberSet};

/// Each node that was granted one of an application's containers, and how its logs there fare.
/// Hadoop's `RMAppImpl.ranNodes`.
///
/// Invariant: each of the others is a subset of `nodes`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RanNodes {
    nodes: NumberSet<NodeNumber>,
    /// Those that are to upload logs, and of these, those that have tried.
    uploading: NumberSet<NodeNumber>,
    succeeded: NumberSet<NodeNumber>,
    failed: NumberSet<NodeNumber>,
    /// Not kept for an application that was submitted below feature level 2.
    unstarted: Option<NumberSet<NodeNumber>>,
}

impl RanNodes {
    pub fn contains(&self, node: NodeNumber) -> bool {
        self.nodes.contains(node)
    }

    pub fn numbers(&self) -> impl Iterator<Item = NodeNumber> + Clone {
        self.nodes.iter()
    }

    /// Those that are known never to have reported one of its containers as started.
    pub fn unstarted(&self) -> impl Iterator<Item = NodeNumber> {
        self.unstarted.iter().flat_map(NumberSet::iter)
    }

    pub fn logs_on(&self, node: NodeNumber) -> Option<LogAggregation> {
        let stages = [
            (&self.failed, LogAggregation::Failed),
            (&self.succeeded, LogAggregation::Succeeded),
            (&self.uploading, LogAggregation::NotStart),
            (&self.nodes, LogAggregation::Disabled),
        ];
        stages.into_iter().find(|(nodes, _)| nodes.contains(node)).map(|(_, status)| status)
    }

    pub fn logs(&self) -> impl Iterator<Item = (NodeNumber, LogAggregation)> {
        self.numbers().filter_map(|node| Some((node, self.logs_on(node)?)))
    }

    /// Returns whether the node is new to it.
    pub(crate) fn add(&mut self, node: NodeNumber) -> bool {
        let is_new = self.nodes.insert(node);
        if is_new && let Some(unstarted) = &mut self.unstarted {
            unstarted.insert(node);
        }
        is_new
    }

    pub(crate) fn mark_started(&mut self, node: NodeNumber, uploads_logs: bool) {
        if uploads_logs {
            self.set_logs(node, LogAggregation::NotStart);
        }
        if let Some(unstarted) = &mut self.unstarted {
            unstarted.remove(node);
        }
    }

    pub(crate) fn tracks_starts(&self) -> bool {
        self.unstarted.is_some()
    }

    /// Begins to keep the unstarted nodes, which so far are these.
    pub(crate) fn track_starts(&mut self, unstarted: impl IntoIterator<Item = u32>) {
        self.unstarted = Some(unstarted.into_iter().map(NodeNumber).collect());
    }

    pub(crate) fn set_logs(&mut self, node: NodeNumber, status: LogAggregation) {
        self.nodes.insert(node);
        let stages = [
            (&mut self.failed, status == LogAggregation::Failed),
            (&mut self.succeeded, status == LogAggregation::Succeeded),
            (&mut self.uploading, status != LogAggregation::Disabled),
        ];
        for (nodes, is_in) in stages {
            if is_in {
                nodes.insert(node);
            } else {
                nodes.remove(node);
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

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
                let node = NodeNumber(node << 3);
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
    }
}
