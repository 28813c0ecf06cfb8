//! Linearizable reads on any replica, by Raft's ReadIndex: learn the leader's commit index, then
//! wait to apply it.

use std::sync::Arc;

use openraft::ReadPolicy;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::error::Unavailable;
use crate::internal::Empty;
use crate::leadership::Role;
use crate::local::LocalReplica;
use crate::peer::Traffic;

/// Batches readers: one round with the leader serves all who arrived before it began.
pub(crate) struct ReadBarrier {
    local: Arc<LocalReplica>,
    /// Each reader takes the next number.
    last_ticket: watch::Sender<u64>,
    last_round: watch::Sender<Round>,
}

#[derive(Clone, Copy, Default)]
struct Round {
    /// Invariant: the readers up to this ticket arrived before the round began.
    serves_through: u64,
    /// `None` if no leader could confirm it.
    commit_index: Option<u64>,
}

impl ReadBarrier {
    pub fn new(local: Arc<LocalReplica>) -> Self {
        Self { local, last_ticket: Default::default(), last_round: Default::default() }
    }

    pub async fn wait(&self) -> Result<(), Unavailable> {
        let mut ticket = 0;
        self.last_ticket.send_modify(|last| {
            *last += 1;
            ticket = *last;
        });
        let caught_up = async {
            let mut rounds = self.last_round.subscribe();
            let round = *rounds.wait_for(|round| round.serves_through >= ticket).await.ok()?;
            let index = round.commit_index?;
            let mut progress = self.local.progress.clone();
            progress.wait_for(|at| at.applied_below > index).await.ok().map(drop)
        };
        let outcome = timeout(self.local.tuning.election_timeout * 5, caught_up).await;
        outcome.ok().flatten().ok_or(Unavailable::NoQuorum)
    }

    /// Runs a round whenever a reader is waiting. Never returns.
    pub async fn serve(&self) {
        let mut tickets = self.last_ticket.subscribe();
        let mut leadership = self.local.leadership.subscribe();
        let mut serves_through = 0;
        loop {
            _ = tickets.wait_for(|&last| last > serves_through).await;
            serves_through = *tickets.borrow();
            let role = leadership.borrow().role.clone();
            let commit_index = tokio::select! {
                index = self.read_index(&role) => index,
                _ = leadership.wait_for(|now| now.role != role) => None,
            };
            self.last_round.send_replace(Round { serves_through, commit_index });
        }
    }

    async fn read_index(&self, role: &Role) -> Option<u64> {
        match role {
            Role::Leading => confirm_commit_index(&self.local).await,
            Role::Following(_) => {
                let metrics = self.local.metrics();
                let leader = metrics.membership_config.get_node(&metrics.current_leader?)?;
                let mut client = self.local.peers.client(leader, Traffic::Control).ok()?;
                let limit = self.local.tuning.election_timeout * 2;
                let answer = timeout(limit, client.read_index(Empty {})).await.ok()?.ok()?;
                Some(answer.into_inner().index)
            }
            Role::Leaderless => None,
        }
    }
}

/// The commit index, once a quorum has confirmed after this call that this replica leads.
pub(crate) async fn confirm_commit_index(local: &LocalReplica) -> Option<u64> {
    let confirmed = local.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
    Some(confirmed.read_log_id().index())
}
