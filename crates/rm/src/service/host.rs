//! The real clock and the real Raft, for the logic in `triply-leader`.

use std::time::Duration;

use tonic::Status;
use triply_consensus::{Leadership, Replica, Role};
use triply_leader::{Committed, Host, Now};
use triply_proto::store::command::Kind;
use triply_state::Rejection;

use super::machine::Machine;
use super::proposer::Proposer;
use super::{clock, refusal};

#[derive(Clone)]
pub(super) struct RaftHost {
    pub replica: Replica<Machine>,
    pub proposer: Proposer,
}

impl Host for RaftHost {
    type Error = Status;

    fn refusal(rejection: Rejection) -> Status {
        refusal::refusal(rejection)
    }

    fn now(&self) -> Now {
        clock::now()
    }

    async fn sleep(&self, duration: Duration) {
        // Even a timer that is due at once would wait for the runtime's next millisecond.
        if !duration.is_zero() {
            tokio::time::sleep(duration).await;
        }
    }

    fn leading_term(&self) -> Option<u64> {
        leading_term(&self.replica.leadership().borrow())
    }

    async fn leading_term_changed(&self, seen: Option<u64>) {
        let mut leadership = self.replica.leadership();
        if leadership.wait_for(|now| leading_term(now) != seen).await.is_err() {
            std::future::pending().await
        }
    }

    fn is_active(&self) -> bool {
        self.replica.is_active()
    }

    async fn propose(&self, command: Kind) -> Result<Committed, Status> {
        self.proposer.commit(command.into()).await
    }

    async fn post(&self, command: Kind) -> Result<(), Status> {
        self.proposer.post(command.into()).await
    }

    async fn read_barrier(&self) -> Result<(), Status> {
        Ok(self.replica.read_barrier().await?)
    }
}

fn leading_term(leadership: &Leadership) -> Option<u64> {
    (leadership.role == Role::Leading).then_some(leadership.term)
}
