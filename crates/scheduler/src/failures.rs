//! What follows from failed masters: a pause before the next attempt, and nodes to avoid.
//!
//! A node on which everything dies stays the emptiest, and would otherwise attract every master.
//! Avoiding a node only ever delays a master, and not for long, so no tenant's failures can put a
//! node out of use.

use std::collections::BTreeMap;

use triply_model::exit_status::{
    ABORTED, DISKS_FAILED, EXCEEDED_PHYSICAL_MEMORY, EXCEEDED_VIRTUAL_MEMORY,
};
use triply_proto::store::AttemptState;
use triply_state::{Application, Attempt, Constraints, ContainerSummary, NodeNumber};

use crate::budget::Work;
use crate::nodes::{Nodes, SchedulerNode, Scope};

/// An attempt that failed within this time of its start, its pause included, failed quickly.
const QUICK_FAILURE_MS: u64 = 60_000;
const FIRST_PAUSE_MS: u64 = 500;
const LONGEST_PAUSE_MS: u64 = 30_000;
/// How long a master waits for room elsewhere before it takes a node on which it will likely fail.
pub const AVOIDANCE_TIMEOUT_MS: u64 = 60_000;
/// A node's failures are forgotten this long after the last one.
const FORGIVEN_AFTER_MS: u64 = 600_000;
const EXPIRY_INTERVAL_MS: u64 = 1000;
/// This many failures in a row say something of the node.
const REPEATED: u32 = 2;
/// Failures of this many users say that it fails for everyone.
const MANY_USERS: usize = 3;

/// How many of the application's latest attempts failed quickly, one after the other.
pub fn quick_failures(app: &Application) -> usize {
    // Each attempt began when the one before it ended.
    let ends = app.earlier_attempts.iter().rev().filter_map(|attempt| attempt.finished);
    let starts = ends.clone().skip(1).chain([app.submitted]);
    ends.zip(starts).take_while(|(end, start)| end.ms_since(*start) < QUICK_FAILURE_MS).count()
}

/// How long the present attempt waits before its master is granted. The first retry does not wait.
pub fn pause_ms(app: &Application) -> u64 {
    match quick_failures(app).checked_sub(2) {
        Some(doublings) => (FIRST_PAUSE_MS << doublings.min(16)).min(LONGEST_PAUSE_MS),
        None => 0,
    }
}

/// What speaks against a node for one application's master, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    None,
    /// The latest masters there, which were other users', did not start.
    OthersFailed,
    /// An earlier master of this application started there, and failed later.
    FailedLater,
    /// The latest masters there did not start, and they were this user's, or many users'.
    KeepsFailing,
    /// An earlier master of this application did not start there.
    FailedToStart,
}

impl Suspicion {
    const ALL: [Self; 5] = [
        Self::None,
        Self::OthersFailed,
        Self::FailedLater,
        Self::KeepsFailing,
        Self::FailedToStart,
    ];

    /// Whether waiting for room on a better node is worth more than starting at once.
    pub fn is_worth_waiting(self) -> bool {
        self >= Self::KeepsFailing
    }
}

/// The least suspect node that has room for a master.
pub struct BestNode {
    pub number: NodeNumber,
    pub suspicion: Suspicion,
    /// The master will likely fail there, and a better node could hold it once it has room.
    pub is_worth_passing_up: bool,
}

/// The masters that ended on one node without registering, since the last that did register.
#[derive(Clone, Debug, Default)]
struct Streak {
    /// Of the first few users.
    by_tenant: BTreeMap<String, u32>,
    /// Set by the first plan after the last failure, since only plans are told the time.
    forgiven_at_ms: Option<u64>,
}

/// Every replica keeps this from the changes that it applies. One that starts anew starts empty.
#[derive(Clone, Debug, Default)]
pub struct NodeFailures {
    streaks: BTreeMap<NodeNumber, Streak>,
    next_expiry_ms: u64,
}

impl NodeFailures {
    /// A master has registered from this node, or the node is gone.
    pub fn forgive(&mut self, node: NodeNumber) {
        self.streaks.remove(&node);
    }

    /// A master's container has ended.
    pub fn note_exit(&mut self, app: &Application, master: &ContainerSummary) {
        let mut attempts = app.earlier_attempts.iter().chain([&app.attempt]);
        let Some(attempt) = attempts.find(|attempt| attempt.id == master.id.attempt) else {
            return;
        };
        if attempt.endpoint.is_some() || !may_be_the_nodes_fault(app, attempt) {
            return;
        }
        let streak = self.streaks.entry(master.node).or_default();
        streak.forgiven_at_ms = None;
        if streak.by_tenant.len() < MANY_USERS {
            let failures = streak.by_tenant.entry(app.tenant().to_owned()).or_default();
            *failures = failures.saturating_add(1);
        }
    }

    pub fn expire(&mut self, now_ms: u64) {
        if now_ms >= self.next_expiry_ms {
            self.next_expiry_ms = now_ms + EXPIRY_INTERVAL_MS;
            self.streaks.retain(|_, streak| {
                now_ms < *streak.forgiven_at_ms.get_or_insert(now_ms + FORGIVEN_AFTER_MS)
            });
        }
    }

    pub fn best_node(
        &self,
        nodes: &Nodes,
        app: &Application,
        constraints: &Constraints,
        work: &Work,
    ) -> Option<BestNode> {
        let (size, suspicion_of) = (&app.master_size, self.suspicions(app));
        let find = |worst: Suspicion| {
            let accepts = |node: &SchedulerNode| {
                node.meets(constraints) && suspicion_of(node.number) <= worst
            };
            nodes.find(Scope::Anywhere, size, true, work, accepts)
        };
        let number = Suspicion::ALL.into_iter().find_map(find)?;
        let suspicion = suspicion_of(number);
        let is_worth_passing_up = suspicion.is_worth_waiting() && {
            work.add(nodes.count() as u64);
            let is_better = |node: &&SchedulerNode| suspicion_of(node.number) < suspicion;
            nodes
                .iter()
                .filter(is_better)
                .any(|node| node.meets(constraints) && nodes.fits(size, &node.capacity))
        };
        Some(BestNode { number, suspicion, is_worth_passing_up })
    }

    /// How each node looks to the application's next master.
    pub fn suspicions<'a>(&'a self, app: &'a Application) -> impl Fn(NodeNumber) -> Suspicion + 'a {
        let failed = app.earlier_attempts.iter().filter(|each| may_be_the_nodes_fault(app, each));
        let own = failed.filter_map(|attempt| {
            let suspicion = match attempt.endpoint {
                Some(_) => Suspicion::FailedLater,
                None => Suspicion::FailedToStart,
            };
            attempt.master.map(|(_, node)| (node, suspicion))
        });
        let own: Vec<_> = own.collect();
        move |node| {
            let here =
                own.iter().filter(|(each, _)| *each == node).map(|(_, suspicion)| *suspicion);
            let of_streak = self.streaks.get(&node).map(|streak| streak.suspicion(app.tenant()));
            here.chain(of_streak).max().unwrap_or(Suspicion::None)
        }
    }
}

impl Streak {
    fn suspicion(&self, tenant: &str) -> Suspicion {
        let own = self.by_tenant.get(tenant).copied().unwrap_or(0);
        if own >= REPEATED || self.by_tenant.len() >= MANY_USERS {
            Suspicion::KeepsFailing
        } else if self.by_tenant.values().copied().fold(0, u32::saturating_add) >= REPEATED {
            Suspicion::OthersFailed
        } else {
            Suspicion::None
        }
    }
}

/// As Hadoop's `Apps.shouldCountTowardsNodeBlacklisting`: the failure was held against the
/// application, and its exit, while that is still known, was not plainly the master's own doing.
/// Unlike there, a master that its node never got going counts too, though nobody is blamed for it.
fn may_be_the_nodes_fault(app: &Application, attempt: &Attempt) -> bool {
    let master = attempt.master.map(|(container, _)| container);
    let ended = app.ended.iter().find(|ended| Some(ended.container.id) == master);
    let is_innocent = ended.is_some_and(|ended| {
        ended.exit.is_blameless()
            || matches!(ended.exit.status, 0 | EXCEEDED_PHYSICAL_MEMORY | EXCEEDED_VIRTUAL_MEMORY)
    });
    let was_counted = attempt.finished.is_some_and(|end| app.failures_ms.contains(&end.0));
    let never_ran = attempt.endpoint.is_none()
        && ended.is_some_and(|ended| matches!(ended.exit.status, ABORTED | DISKS_FAILED));
    attempt.state == AttemptState::Failed && (never_ran || (was_counted && !is_innocent))
}
