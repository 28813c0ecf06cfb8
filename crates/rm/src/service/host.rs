//! The real clock and the real Raft, for the logic in `triply-leader`.

use std::time::Duration;

use triply_consensus::{Leadership, Replica, Role};
use triply_leader::{Committed, Host, Now};
use triply_model::CallError;
use triply_proto::store::command::Kind;
use triply_proto::store::{Allocate, Plan};

use super::clock;
use super::errors::from_raft;
use super::machine::Machine;
use super::proposer::Proposer;
use super::timings;

#[derive(Clone)]
pub(super) struct RaftHost {
    pub replica: Replica<Machine>,
    pub proposer: Proposer,
}

impl Host for RaftHost {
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

    fn time_plan<T>(&self, plan: impl FnOnce() -> T) -> T {
        timings::PLAN.time(plan)
    }

    fn propose(&self, command: Kind) -> impl Future<Output = Result<Committed, CallError>> {
        self.proposer.commit(Box::new(command.into()))
    }

    async fn propose_plan(&self, asks: Vec<Allocate>, plan: Plan) -> Result<Vec<bool>, CallError> {
        let count = asks.len();
        let commands = asks.into_iter().map(Kind::Allocate).chain([Kind::Plan(plan)]);
        let outcome = self.proposer.commit_alone(commands.map(Into::into).collect()).await?;
        Ok(outcome.results[..count].iter().map(Result::is_ok).collect())
    }

    fn post(&self, command: Kind) -> impl Future<Output = Result<(), CallError>> {
        self.proposer.post(Box::new(command.into()))
    }

    async fn read_barrier(&self) -> Result<(), CallError> {
        // Boxed, so that calls which need no barrier do not each keep the room for one.
        Box::pin(self.replica.read_barrier()).await.map_err(from_raft)
    }
}

fn leading_term(leadership: &Leadership) -> Option<u64> {
    (leadership.role == Role::Leading).then_some(leadership.term)
}
