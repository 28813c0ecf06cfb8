//! The nodes with one label, and everyone who holds them or asks for them.
//!
//! Queues, the users of each leaf and their applications form one tree. Each has a position in its
//! parent's order, with the shapes that are asked for below it, less those that its limits block. So
//! the next ask to serve is one descent away, and those that cannot be served are not met.

mod applications;
mod ordering;
mod rounds;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use slab::Slab;
use triply_model::{Label, Resources};
use triply_state::{Application, Cluster, Constraints, Node, Queues};

use crate::asks::{AskSlot, IndexedAsk, PendingAsk};
use crate::budget::Budget;
use crate::entitlement::{self, Entitlement};
use crate::nodes::Nodes;
use crate::parking::{Parking, Until};
use crate::reservations::AppSlot;
use crate::shape::ShapeTable;
use crate::tree::{QueueId, ROOT, Tree};
use crate::usage::{QueueUsage, SchedulerApp, Usage, UserSlot, UserUsage};

#[derive(Clone, Debug, Default)]
pub struct Partition {
    label: Label,
    /// Its nodes are those of the labels that are not exclusive, and its asks those without a label.
    /// Each of them is in another partition too.
    is_lent: bool,
    total: Resources,
    nodes: Nodes,
    /// By queue id.
    queues: Vec<QueueUsage>,
    users: Slab<UserUsage>,
    apps: Slab<SchedulerApp>,
    shapes: ShapeTable,
    entitlements: OnceLock<Arc<[Entitlement]>>,
    /// The entitlements and the total by which everyone was last ranked.
    ranked_entitlements: Arc<[Entitlement]>,
    ranked_total: Resources,
    /// Someone was blocked while masters crowded the partition.
    was_crowded: bool,
    /// Blocked users who may go on when something happens outside their own usage.
    blocked_users: BTreeMap<Unblock, BTreeSet<UserSlot>>,
    /// Leaves whose masters' share grows with idle room, each by the memory that must be idle first.
    awaiting_idle_room: BTreeSet<(u64, QueueId)>,
    parking: Parking<AskRef>,
    /// When the first delay of a parked ask ends.
    delay_ends_ms: Option<u64>,
    round: Round,
}

/// One pending ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AskRef {
    pub app: AppSlot,
    pub ask: AskSlot,
}

/// An event that lifts a user's block.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unblock {
    /// Anything changes in this leaf.
    Leaf(QueueId),
    /// An application of this user stops running, anywhere.
    User(Arc<str>),
}

/// The passes in which everyone gets one share of work. See [`crate::budget`].
#[derive(Clone, Debug, Default)]
struct Round {
    budget: Budget,
    suspended_apps: Vec<AppSlot>,
    suspended_users: Vec<UserSlot>,
    /// The last pass ran out of work before everyone had had a turn.
    is_unfinished: bool,
    /// Someone was passed over who may have more to try.
    left_work: bool,
}

impl Partition {
    pub fn new(label: &Label, tree: &Tree) -> Self {
        let mut new = Self { label: label.clone(), ..Self::default() };
        new.nodes.configure(tree.vcores, tree.score);
        new.queues_changed(tree);
        new
    }

    pub fn of_lent_nodes(tree: &Tree) -> Self {
        Self { is_lent: true, ..Self::new(Label::NONE, tree) }
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    pub fn label(&self) -> &Label {
        &self.label
    }

    /// The capacity of its usable nodes.
    pub fn total(&self) -> &Resources {
        &self.total
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// Nothing else here depends on the nodes' room or reservations.
    pub fn nodes_mut(&mut self) -> &mut Nodes {
        &mut self.nodes
    }

    pub fn root(&self) -> &Usage {
        &self.queues[ROOT].usage
    }

    pub fn queue(&self, id: QueueId) -> &QueueUsage {
        &self.queues[id]
    }

    pub fn user(&self, slot: UserSlot) -> &UserUsage {
        &self.users[slot]
    }

    pub fn user_named(&self, queue: QueueId, name: &str) -> Option<&UserUsage> {
        self.queues[queue].users.get(name).map(|slot| &self.users[*slot])
    }

    pub fn app(&self, slot: AppSlot) -> &SchedulerApp {
        &self.apps[slot]
    }

    pub fn apps(&self) -> impl Iterator<Item = &SchedulerApp> {
        self.apps.iter().map(|(_, app)| app)
    }

    pub fn indexed(&self, at: AskRef) -> &IndexedAsk {
        &self.apps[at.app].asks[at.ask]
    }

    pub fn ask(&self, at: AskRef) -> &PendingAsk {
        &self.indexed(at).ask
    }

    /// The ask's application, if the ask is for its master.
    pub fn application_if_master<'a>(
        &self,
        cluster: &'a Cluster,
        at: AskRef,
    ) -> Option<&'a Application> {
        let id = self.apps[at.app].summary.attempt.application;
        self.ask(at).is_master().then(|| cluster.application(id))?
    }

    /// Whether the ask depends on more than its size for where it may run.
    pub fn has_constraints(&self, at: AskRef) -> bool {
        let ask = self.ask(at);
        ask.has_locality || ask.has_placement || self.apps[at.app].summary.has_blacklist
    }

    /// What the ask requires of a node. Most asks need no look at the cluster for that.
    pub fn constraints<'a>(&'a self, cluster: &'a Cluster, at: AskRef) -> Constraints<'a> {
        let app = &self.apps[at.app];
        self.stored_constraints(cluster, at).unwrap_or(Constraints {
            label: &self.label,
            may_use_label: app.may_use_label,
            needs: app.summary.needs,
            blacklist: None,
            locality: None,
            only_node: None,
            placement: None,
            labels: cluster.labels(),
        })
    }

    /// The constraints as the cluster has them, for an ask that has any.
    pub fn stored_constraints<'a>(
        &self,
        cluster: &'a Cluster,
        at: AskRef,
    ) -> Option<Constraints<'a>> {
        let attempt = self.has_constraints(at).then_some(self.apps[at.app].summary.attempt)?;
        let (app, session) = cluster.session(attempt).ok()?;
        let demand = match &self.ask(at).key {
            Some(key) => Some(session.demands.get(key)?),
            None => None,
        };
        Some(cluster.constraints(app, demand))
    }

    pub fn entitlements(&self, tree: &Tree, queues: &Queues) -> &Arc<[Entitlement]> {
        self.entitlements.get_or_init(|| {
            let is_busy = |id: QueueId| self.queues[id].usage.applications > 0;
            entitlement::compute(tree, queues, &self.label, &self.total, is_busy).into()
        })
    }

    /// Masters hold half of the partition, so more of them could leave no room for any task.
    pub fn is_crowded_by_masters(&self, tree: &Tree) -> bool {
        !self.root().masters.times(2).fits_in(&self.total, tree.vcores)
    }

    /// Automatic queues came or went.
    pub fn queues_changed(&mut self, tree: &Tree) {
        self.queues.resize_with(tree.id_limit().max(self.queues.len()), QueueUsage::default);
        self.entitlements.take();
    }

    /// Starts over with another tree, to which each application must then be attached. Nodes,
    /// reservations, asks and their delays stay.
    pub fn replace_tree(&mut self, tree: &Tree) {
        self.nodes.configure(tree.vcores, tree.score);
        self.queues.clear();
        self.users.clear();
        self.blocked_users.clear();
        self.awaiting_idle_room.clear();
        self.round.suspended_users.clear();
        self.ranked_entitlements = Arc::default();
        for (_, app) in &mut self.apps {
            app.position = None;
        }
        self.queues_changed(tree);
    }

    pub fn add_node(&mut self, node: &Node) {
        self.nodes.add(node);
        self.parking.wake(Until::NodeJoins);
    }

    pub fn set_total(&mut self, total: Resources) {
        if total != self.total {
            self.total = total;
            self.entitlements.take();
        }
    }
}
