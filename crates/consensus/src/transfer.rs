//! Transferring leadership to another voter, with the shortest possible pause in writes.

use std::sync::Arc;
use std::time::Duration;

use openraft::Instant;
use tokio::time::timeout;
use tonic::Status;

use crate::error::Unavailable;
use crate::leadership::Role;
use crate::local::LocalReplica;
use crate::proposal::Proposer;
use crate::survey::Surveyor;
use crate::types::FolderId;

const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct LeaderTransfer {
    pub local: Arc<LocalReplica>,
    pub proposer: Arc<Proposer>,
    pub surveyor: Arc<Surveyor>,
}

impl LeaderTransfer {
    /// Transfers to the voter `to`, or else to the best-placed one. Returns the new leader's name.
    pub async fn run(&self, to: Option<&str>) -> Result<String, Status> {
        let LocalReplica { me, tuning, raft, leadership, .. } = &*self.local;
        leadership.require_active()?;
        if to == Some(&me.name) {
            return Ok(me.name.clone());
        }
        // A transfer that fails costs an election, so the target must have answered just now.
        let target = match to {
            Some(name) => self.named_target(name).await?,
            None => self.best_target().await?,
        };
        let term = self.local.metrics().current_term;
        // Writes in flight get their answers. New ones wait, and are then sent to the new leader.
        let paused = timeout(tuning.election_timeout, self.proposer.pause()).await;
        leadership.require_active()?;
        raft.trigger().transfer_leader(target).await.map_err(|_| Unavailable::NotLeader)?;
        leadership.step_down(term);
        drop(paused);

        let mut changes = leadership.subscribe();
        _ = timeout(TAKEOVER_TIMEOUT, changes.wait_for(|now| now.role != Role::Leaderless)).await;
        match leadership.role() {
            Role::Following(leader) if to.is_none_or(|to| to == leader.name) => Ok(leader.name),
            _ => Err(Status::unavailable("the chosen voter did not take over")),
        }
    }

    async fn named_target(&self, name: &str) -> Result<FolderId, Status> {
        let (id, member) = self.local.member(name)?;
        let refuse = |why| Status::failed_precondition(format!("{name} cannot lead: {why}"));
        if !member.voter {
            return Err(refuse(format!(
                "it is an observer; run `triply raft promote {name}` first"
            )));
        }
        self.surveyor.check_caught_up(id).await.map_err(refuse)?;
        Ok(id)
    }

    /// Prefers voters that acknowledged a heartbeat lately, and among those the longest log.
    async fn best_target(&self) -> Result<FolderId, Status> {
        let metrics = self.local.metrics();
        let mut voters: Vec<_> =
            metrics.membership_config.voter_ids().filter(|&id| id != self.local.id()).collect();
        voters.sort_by_key(|id| {
            let acked = metrics.heartbeat.as_ref().and_then(|all| *all.get(id)?);
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(id)?);
            (acked.is_some_and(|at| at.elapsed() < self.local.tuning.election_timeout), matched)
        });
        for id in voters.into_iter().rev() {
            if self.surveyor.check_caught_up(id).await.is_ok() {
                return Ok(id);
            }
        }
        Err(Status::failed_precondition("no other voter is reachable and up to date"))
    }
}
