//! What may be asked for. An ask that could never be served is refused, rather than left to wait.

use std::collections::BTreeMap;

use triply_model::Resources;
use triply_proto::store::SchedulingPolicy;

use crate::{Cluster, MAX_GANG, QueuePath, Rejection};

/// The maximum allocation while neither the settings nor any node give one.
const UNBOUNDED: (u64, u64) = (1 << 20, 1 << 10);

const BY_SETTING: &str = "the setting `cluster.maximum_allocation`";
const BY_NODES: &str = "the largest node";
const BY_BOTH: &str = "the lower of the setting `cluster.maximum_allocation` and the largest node";

impl Cluster {
    /// The largest container that may be asked for, in `queue` if one is given.
    pub fn maximum_allocation(&self, queue: Option<&QueuePath>) -> Resources {
        let mut maximum = self.cluster_maximum(self.largest_for_new_work()).0;
        let of_queue = queue.and_then(|queue| self.queues.maximum_allocation(queue));
        for (name, amount) in of_queue.iter().flat_map(Resources::iter) {
            maximum.set(name, maximum.get(name).min(amount));
        }
        maximum
    }

    /// The largest node that is present or, while none is, the largest that is known.
    fn largest_for_new_work(&self) -> Option<&Resources> {
        let present = self.largest_present_node.as_ref().filter(|_| self.is_at_level(2));
        present.or(self.largest_node.as_ref())
    }

    /// The largest container in any queue, and what sets that limit. As in Hadoop's
    /// `ClusterNodeTracker`, the setting alone counts until a node has joined.
    fn cluster_maximum(&self, largest_node: Option<&Resources>) -> (Resources, &'static str) {
        match (self.settings.maximum_allocation.as_ref().map(Resources::from), largest_node) {
            (None, None) => (Resources::new(UNBOUNDED.0, UNBOUNDED.1), "the limit without nodes"),
            (None, Some(largest)) => (largest.clone(), BY_NODES),
            (Some(set), None) => (set, BY_SETTING),
            (Some(set), Some(largest)) => {
                // The setting leaves the named resources that it does not mention to the nodes.
                let named: BTreeMap<_, _> = largest.named().chain(set.named()).collect();
                let set = set.with_named(named);
                let lower = set.combine(largest, u64::min);
                if lower == set || !self.is_at_level(2) {
                    (set, BY_SETTING)
                } else {
                    (lower, BY_BOTH)
                }
            }
        }
    }

    /// Rounds a size up to a multiple of the minimum allocation, as YARN does.
    pub fn round(&self, size: &Resources) -> Resources {
        size.combine(&Resources::from(&self.settings.minimum_allocation), |amount, step| {
            amount.checked_next_multiple_of(step).unwrap_or(amount).max(step)
        })
    }

    /// As [`Self::grantable`], for a new application, which is held to the advertised maximum.
    pub(crate) fn admissible(
        &self,
        asked: &Resources,
        queue: &QueuePath,
        partition: &str,
    ) -> Result<Resources, Rejection> {
        self.check_maximum(&self.round(asked), self.largest_for_new_work())?;
        self.grantable(asked, queue, partition)
    }

    fn check_maximum(
        &self,
        size: &Resources,
        largest_node: Option<&Resources>,
    ) -> Result<(), Rejection> {
        let (limit, holder) = self.cluster_maximum(largest_node);
        // As in Hadoop, a maximum that was set holds for vcores even where they are not counted.
        let is_set = self.settings.maximum_allocation.is_some() && self.is_at_level(2);
        if size.fits_in(&limit, is_set || self.queues.counts_vcores()) {
            return Ok(());
        }
        Err(Rejection::ImpossibleSize { wanted: size.clone().into(), limit: limit.into(), holder })
    }

    /// The size as it would be granted, unless it never could be. Absent nodes count until they are
    /// forgotten, so that a running master is not refused while one is briefly away.
    pub(crate) fn grantable(
        &self,
        asked: &Resources,
        queue: &QueuePath,
        partition: &str,
    ) -> Result<Resources, Rejection> {
        let size = self.round(asked);
        self.check_maximum(&size, self.largest_node.as_ref())?;
        // Uncounted vcores meet no other limit, and their sums must stay exact.
        Rejection::unless_within(
            "in vcores, a container",
            size.vcores as usize,
            1 << 20,
            "ask for less",
        )?;
        self.queues.check_ask(queue, &size, partition)?;
        self.check_queue_may_have(&size, queue, partition)?;
        Ok(size)
    }

    /// Refuses a label that no known node has, unless it was declared or the queue's settings name
    /// it: its nodes may then be started on demand.
    /// Until a node has joined, any label may yet come.
    pub(crate) fn check_label_exists(
        &self,
        label: &str,
        queue: &QueuePath,
    ) -> Result<(), Rejection> {
        if label.is_empty() || !self.is_at_level(2) || self.partitions.get(label).is_some() {
            return Ok(());
        }
        let settings = self.queues.settings(queue.as_str());
        let is_named = self.labels.declared.contains_key(label)
            || settings.label_shares.contains_key(label)
            || settings.default_label.as_deref() == Some(label)
            || settings.labels.iter().flat_map(|access| &access.names).any(|name| name == label);
        let has_no_nodes = self.nodes().next().is_none();
        if is_named || has_no_nodes || self.nodes().any(|node| node.partition().as_str() == label) {
            Ok(())
        } else {
            Err(Rejection::UnknownLabel(label.to_owned()))
        }
    }

    pub(crate) fn check_gang(&self, count: u32) -> Result<(), Rejection> {
        if !self.is_at_level(2) {
            return Ok(());
        }
        let (what, remedy) = ("in containers, the gang", "use fewer and larger ones");
        Rejection::unless_within(what, count as usize, MAX_GANG as usize, remedy)
    }

    /// Hadoop's `FairScheduler` refuses a resource of which the leaf's maximum is zero. Any other
    /// maximum only makes an ask wait, under either of its schedulers.
    fn check_queue_may_have(
        &self,
        size: &Resources,
        queue: &QueuePath,
        partition: &str,
    ) -> Result<(), Rejection> {
        if !self.is_at_level(2) || self.queues.config().policy() != SchedulingPolicy::Fair {
            return Ok(());
        }
        let share = self.queues.share(self.queues.settings(queue.as_str()), partition);
        let is_counted = |name: &str| name != Resources::VCORES || self.queues.counts_vcores();
        let is_denied = |(name, amount): &(&str, u64)| {
            *amount > 0 && is_counted(name) && share.maximum.absolute.get(*name) == Some(&0)
        };
        match size.iter().find(is_denied) {
            Some((name, _)) => Err(Rejection::Malformed(format!(
                "a container of {size} can never be granted: the maximum of {queue} allows no {name}; use another queue"
            ))),
            None => Ok(()),
        }
    }
}
