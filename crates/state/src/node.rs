//! A node, and whether a call from it is news.

use std::ops::Deref;
use std::sync::Arc;

use triply_model::time::ClusterTime;
use triply_model::{ApplicationId, Capabilities, Label, NodeId, NodeState, Resources};
use triply_proto::store::{self, Attributes, NodeMode, NodeNews, NodeSpec, Presence};

use crate::{NodeContainers, NodeNumber, NumberSet, sequence};

/// Nearly every grant and exit copies one of these, so what seldom changes is kept apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub(crate) profile: Arc<NodeProfile>,
    /// With `incarnation`, names its newest heartbeat in the log. One that does not sort after that
    /// is a late copy, and is ignored.
    pub sequence: u32,
    /// Invariant: the sum of its containers' sizes. It exceeds the capacity only if that was lowered.
    pub allocated: Resources,
    /// Invariant: it is empty unless the node is present.
    pub containers: NodeContainers,
    /// Unretired applications that were granted a container here. Hadoop's
    /// `RMNodeImpl.runningApplications`.
    pub applications: NumberSet<ApplicationId>,
}

/// What a node is, and its condition, whatever it runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeProfile {
    pub number: NodeNumber,
    pub id: NodeId,
    /// The name in its certificate. Nobody else may speak for it while it is present.
    pub owner: Arc<str>,
    pub spec: Arc<NodeSpec>,
    /// The IP addresses of its host, if they have been looked up.
    pub addresses: Arc<[String]>,
    /// Those that it says it has. Its host may have more.
    pub attributes: Arc<Attributes>,
    pub incarnation: u64,
    pub presence: Presence,
    /// Invariant, from feature level 2: it is set exactly while the node is not present.
    pub absent_since: Option<ClusterTime>,
    pub mode: NodeMode,
    /// Invariant: it is set only in the mode `Drain`.
    pub drain: Option<store::Drain>,
    pub unhealthy: Option<String>,
    /// It runs containers that are not accounted for, so its free room is unknown.
    pub has_orphans: bool,
    /// An administrator's choices, which go before the spec's.
    pub assigned_partition: Option<String>,
    pub assigned_capacity: Option<store::Resources>,
    /// The latest signals for its containers, oldest first.
    pub signals: Arc<[store::SentSignal]>,

    /// Invariant: it is `assigned_capacity`, or else the spec's.
    pub(crate) capacity: Resources,
    /// Invariant: it is `assigned_partition`, or else the spec's.
    pub(crate) partition: Label,
}

/// How a node's call compares with its newest call in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallOrder {
    Newer,
    /// A repeat, or overtaken by a later call.
    Late,
    /// From a process that the node has replaced, or that has not said what it is.
    MustRegister,
}

impl NodeProfile {
    /// To be called after any change to its spec, or to an administrator's choices.
    pub(crate) fn settled(self) -> Arc<Self> {
        let capacity = self.assigned_capacity.as_ref().unwrap_or(&self.spec.capacity).into();
        let label = self.assigned_partition.as_ref().unwrap_or(&self.spec.partition);
        let drain = self.drain.filter(|_| self.mode == NodeMode::Drain);
        Arc::new(Self { capacity, partition: label.as_str().into(), drain, ..self })
    }

    /// When it loses the containers that it still has.
    pub fn drain_deadline(&self) -> Option<ClusterTime> {
        self.drain.and_then(|drain| Some(ClusterTime(drain.since_ms) + drain.timeout.ms?))
    }

    pub fn partition(&self) -> &Label {
        &self.partition
    }

    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities::of_node(self.incarnation)
    }

    pub fn can(&self, needed: Capabilities) -> bool {
        self.capabilities().contains(needed)
    }

    pub fn is_present(&self) -> bool {
        self.presence == Presence::Present
    }

    /// Its capacity counts as the cluster's.
    pub fn is_usable(&self) -> bool {
        self.is_present() && self.unhealthy.is_none() && self.mode == NodeMode::Serve
    }

    /// It may be granted containers now.
    pub fn is_schedulable(&self) -> bool {
        self.is_usable() && !self.has_orphans
    }
}

impl Deref for Node {
    type Target = NodeProfile;

    fn deref(&self) -> &NodeProfile {
        &self.profile
    }
}

impl Node {
    /// A node that has yet to be heard from.
    pub(crate) fn absent(number: NodeNumber, id: NodeId, spec: NodeSpec) -> Self {
        let (spec, presence) = (Arc::new(spec), Presence::Lost);
        let profile = NodeProfile { number, id, spec, presence, ..NodeProfile::default() };
        Self { profile: profile.settled(), ..Self::default() }
    }

    pub fn free(&self) -> Resources {
        self.capacity() - &self.allocated
    }

    pub fn state(&self) -> NodeState {
        match (self.presence, self.mode) {
            (Presence::Present, NodeMode::Serve) if self.unhealthy.is_some() => {
                NodeState::Unhealthy
            }
            (Presence::Present, NodeMode::Serve) => NodeState::Running,
            (Presence::Lost, NodeMode::Serve) => NodeState::Lost,
            (Presence::ShutDown, NodeMode::Serve) => NodeState::Shutdown,
            // As in YARN, a drain also waits for applications that may need the node's files.
            (Presence::Present, NodeMode::Drain) if !self.applications.is_empty() => {
                NodeState::Decommissioning
            }
            _ if !self.containers.is_empty() => NodeState::Decommissioning,
            _ => NodeState::Decommissioned,
        }
    }

    /// Whether the news leaves the node's own condition as it is.
    pub fn is_as_told(&self, news: &NodeNews) -> bool {
        self.is_present()
            && news.spec.as_ref().is_none_or(|spec| *spec == *self.spec)
            && news.attributes.as_ref().is_none_or(|told| *told == *self.attributes)
            && (news.addresses.is_empty() || *news.addresses == *self.addresses)
            && (self.incarnation, self.has_orphans) == (news.incarnation, news.has_orphans)
            && (&*self.owner, &self.unhealthy) == (&*news.owner, &news.unhealthy)
    }

    /// Compares a call with the newest in the log. A stock NodeManager has no incarnations: each registration starts afresh.
    pub fn order_of(&self, incarnation: u64, sequence: u32, has_spec: bool) -> CallOrder {
        let stock = !Capabilities::of_node(incarnation).contains(Capabilities::INCARNATIONS);
        if has_spec && (stock || incarnation > self.incarnation) {
            CallOrder::Newer
        } else if incarnation != self.incarnation || (stock && !self.is_present()) {
            CallOrder::MustRegister
        } else if sequence::is_newer(sequence, self.sequence) {
            CallOrder::Newer
        } else if stock && sequence != self.sequence {
            // Either this call is late, or the logged one came from the node's previous process and
            // would outrank every call of this one. Registering again mends the second case, and
            // does no harm in the first, because nobody waits for the answer to a late call.
            CallOrder::MustRegister
        } else {
            CallOrder::Late
        }
    }
}
