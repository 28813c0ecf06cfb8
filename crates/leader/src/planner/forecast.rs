//! Planning asks before they are in the log, so that an ask and its grant take one commit.
//!
//! The asks and their plan share an entry. `apply` checks both as it always does, so a forecast that
//! turns out wrong costs only the grants that rested on it.

use std::collections::BTreeSet;

use futures::channel::oneshot;
use triply_model::time::WallTime;
use triply_model::{ApplicationId, AttemptId, Resources};
use triply_proto::store::Allocate;
use triply_proto::store::command::Kind;
use triply_state::{Change, Cluster};

/// A call that the planner is to commit. If it is dropped, its caller commits it instead.
pub(super) struct EarlyAsk {
    pub command: Allocate,
    /// Gets the headroom, once the command has been applied.
    pub reply: oneshot::Sender<Resources>,
}

/// The state as it will be, if these asks are the next to commit.
pub(super) struct Forecast {
    pub cluster: Cluster,
    pub changes: Vec<Change>,
    pub asks: Vec<EarlyAsk>,
}

impl EarlyAsk {
    pub fn application(&self) -> ApplicationId {
        AttemptId::from(self.command.attempt).application
    }
}

impl Forecast {
    /// Drops the asks that would be refused or ignored. `None` if that leaves none.
    pub fn new(cluster: &Cluster, mut asks: Vec<EarlyAsk>, now: WallTime) -> Option<Self> {
        // As in the proposer's backlog, a master has one call at a time.
        let mut applications = BTreeSet::new();
        asks.retain(|ask| !ask.reply.is_canceled() && applications.insert(ask.application()));
        if asks.is_empty() {
            return None;
        }
        let commands = asks.iter().map(|ask| Kind::Allocate(ask.command.clone()).into());
        let mut cluster = cluster.clone();
        let applied = cluster.apply(triply_state::entry(now.0, commands.collect())).ok()?;
        let mut changed = applied.changed.into_iter();
        asks.retain(|_| changed.next() == Some(true));
        (!asks.is_empty()).then_some(Self { cluster, changes: applied.changes, asks })
    }
}
