//! The replicated state, and the questions that it answers.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use triply_model::time::ClusterTime;
use triply_model::{ApplicationId, AttemptId, ContainerId, Label, NodeId, Resources};
use triply_proto::store::{ApplicationCounts, Settings};

use crate::admitted::Admitted;
use crate::delegation::Delegations;
use crate::extras_index::ExtrasIndex;
use crate::history::History;
use crate::labels::Labels;
use crate::node_table::NodeTable;
use crate::number_table::NumberTable;
use crate::recent_writes::RecentWrites;
use crate::session_load::Loads;
use crate::tags::TagCounts;
use crate::unused_ids::UnusedIds;
use crate::{
    Application, ByLabel, Container, HeldTokens, HostLists, Keys, Node, NodeNumber, QueuePath,
    Queues, Rejection, Session, Trust,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub(crate) feature_level: u32,
    pub(crate) raft_cluster_id: Option<u64>,
    pub(crate) timestamp: u64,
    pub(crate) container_epoch: u32,
    /// The latest reading that an entry carried. Invariant: it never goes back.
    pub(crate) clock: Option<ClusterTime>,
    pub(crate) settings: Arc<Settings>,
    /// Zero below feature level 2.
    pub(crate) settings_revision: u64,
    pub(crate) host_lists: Arc<HostLists>,
    pub(crate) labels: Arc<Labels>,
    pub(crate) recent_writes: RecentWrites,
    pub(crate) keys: Arc<Keys>,
    pub(crate) trust: Trust,
    pub(crate) delegations: Delegations,
    pub(crate) held_tokens: HeldTokens,
    pub(crate) queues: Queues,
    pub(crate) queue_revision: u64,
    pub(crate) last_application: u32,
    pub(crate) unused_ids: UnusedIds,
    pub(crate) last_node: u32,
    pub(crate) ended: ApplicationCounts,
    /// Invariant: each of these queues exists.
    pub(crate) ended_by_queue: OrdMap<QueuePath, ApplicationCounts>,
    pub(crate) nodes: NodeTable,
    pub(crate) applications: NumberTable<Arc<Application>>,
    /// Retired applications, oldest first. Invariant: `len() <= settings.finished_applications`.
    pub(crate) history: Vector<ApplicationId>,
    pub(crate) past: Arc<History>,
    /// Set only by the benchmark that measures what `past` costs.
    pub(crate) omits_history: bool,

    // The rest follows from the above, and is not stored.
    /// Applications that are not retired. Invariant: each application is here or in `history`.
    pub(crate) live: OrdSet<ApplicationId>,
    /// Those of them that are over, and wait for their last containers to go.
    pub(crate) closed: OrdSet<ApplicationId>,
    /// The capacity of the usable nodes, by label.
    pub(crate) partitions: ByLabel,
    /// How many known nodes have each capacity.
    pub(crate) capacities: OrdMap<Resources, u32>,
    /// The most that any of them has, of each resource.
    pub(crate) largest_node: Option<Resources>,
    /// The same two, for the nodes that are present.
    pub(crate) present_capacities: OrdMap<Resources, u32>,
    pub(crate) largest_present_node: Option<Resources>,
    /// The nodes that have an `absent_since`, longest absent first.
    pub(crate) absent_nodes: OrdSet<(ClusterTime, NodeNumber)>,
    /// Invariant: the count of nodes that are `is_usable`.
    pub(crate) usable_nodes: u32,
    pub(crate) admitted: Admitted,
    pub(crate) loads: Loads,
    pub(crate) extras: ExtrasIndex,
}

impl Cluster {
    pub fn feature_level(&self) -> u32 {
        self.feature_level
    }

    /// Whether what `level` brought is in force. `apply` asks this before it does anything that an
    /// earlier version would not.
    pub fn is_at_level(&self, level: u32) -> bool {
        self.feature_level >= level
    }

    /// Refuses `what` below `level`. A call asks this before it proposes a command that would halt
    /// a replica of an earlier version.
    pub fn require_level(&self, level: u32, what: &'static str) -> Result<(), Rejection> {
        if self.is_at_level(level) {
            return Ok(());
        }
        Err(Rejection::NeedsLevel { what, needed: level, actual: self.feature_level })
    }

    /// The Raft cluster under which the present incarnation began.
    pub fn raft_cluster_id(&self) -> Option<u64> {
        self.raft_cluster_id
    }

    /// YARN's cluster timestamp. A failover leaves it unchanged.
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn settings_revision(&self) -> u64 {
        self.settings_revision
    }

    pub fn host_lists(&self) -> &HostLists {
        &self.host_lists
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    pub fn tags(&self) -> &TagCounts {
        &self.extras.tags
    }

    /// The containers on a node whose last change of size it has yet to confirm.
    pub fn unconfirmed_on(&self, node: NodeNumber) -> impl Iterator<Item = &Container> {
        self.extras.unconfirmed_on(node).filter_map(|id| self.container(id))
    }

    /// The cluster's clock at the latest entry, once any entry has carried it.
    pub fn clock(&self) -> Option<ClusterTime> {
        self.clock
    }

    /// How many stamped changes have been accepted. A replica puts it in the stamp of the next.
    pub fn write_count(&self) -> u64 {
        self.recent_writes.count()
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// Whether a certificate, token or session that `name` got at this wall time is revoked.
    pub fn is_revoked(&self, name: &str, issued_ms: u64) -> bool {
        self.trust.revoked().get(name).is_some_and(|revoked_ms| issued_ms <= *revoked_ms)
    }

    pub fn held_tokens(&self) -> &HeldTokens {
        &self.held_tokens
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn queue_revision(&self) -> u64 {
        self.queue_revision
    }

    /// How many applications have ended in each way, since the cluster began.
    pub fn ended(&self) -> ApplicationCounts {
        self.ended
    }

    pub fn node(&self, number: NodeNumber) -> Option<&Node> {
        self.nodes.get(number)
    }

    pub fn node_named(&self, id: &NodeId) -> Option<&Node> {
        self.nodes.named(id)
    }

    /// In the order in which they first joined.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter()
    }

    pub fn usable_nodes(&self) -> u32 {
        self.usable_nodes
    }

    /// The capacity of the usable nodes, by label.
    pub fn partitions(&self) -> impl Iterator<Item = (&Label, &Resources)> {
        self.partitions.iter()
    }

    pub fn partition_total(&self, label: &str) -> Resources {
        self.partitions.get(label).cloned().unwrap_or_default()
    }

    pub fn application(&self, id: ApplicationId) -> Option<&Application> {
        self.applications.get(id).map(Arc::as_ref)
    }

    /// Whether this id has been issued, and still waits for its submission.
    pub fn is_unused(&self, id: ApplicationId) -> bool {
        id.cluster_timestamp == self.timestamp && self.unused_ids.contains(id.sequence)
    }

    /// Retired ones too, oldest first.
    pub fn applications(&self) -> impl DoubleEndedIterator<Item = &Application> {
        self.applications.values().map(Arc::as_ref)
    }

    /// Those that are not retired, oldest first.
    pub fn live_applications(&self) -> impl Iterator<Item = &Application> {
        self.live.iter().filter_map(|id| self.application(*id))
    }

    /// The applications that have been on `node` and are over, but are not yet retired.
    pub fn closed_on(&self, node: &Node) -> impl Iterator<Item = ApplicationId> {
        let running = (!self.closed.is_empty()).then(|| node.applications.iter());
        running.into_iter().flatten().filter(|id| self.closed.contains(id))
    }

    /// Whether no master of the application will run again. If it has been on `node`, the answer
    /// needs no search among all applications.
    pub fn is_over(&self, id: ApplicationId, node: &Node) -> bool {
        if node.applications.contains(id) {
            return self.closed.contains(&id);
        }
        self.application(id).is_none_or(|application| application.session.is_none())
    }

    /// In the order in which they were retired.
    pub fn retired(&self) -> impl DoubleEndedIterator<Item = &Application> {
        self.history.iter().filter_map(|id| self.application(*id))
    }

    /// The application and its session, if `attempt` is the one whose master may speak.
    pub fn session(&self, attempt: AttemptId) -> Result<(&Application, &Session), Rejection> {
        self.application(attempt.application)
            .filter(|application| application.attempt.id == attempt)
            .and_then(|application| Some((application, application.session.as_ref()?)))
            .ok_or(Rejection::AttemptOver(attempt))
    }

    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.application(id.application())?.containers.get(id)
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.live_applications().flat_map(|application| application.containers.iter())
    }

    pub fn container_count(&self) -> usize {
        self.live_applications().map(|application| application.containers.len()).sum()
    }

    /// Oldest first.
    pub fn containers_of(&self, id: ApplicationId) -> impl DoubleEndedIterator<Item = &Container> {
        self.application(id).into_iter().flat_map(|application| application.containers.iter())
    }
}
