//! Getting a call to where it can be answered, and keeping it through an election.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use triply_auth::Principal;
use triply_consensus::{Role, Unavailable};
use triply_leader::LongPoll;
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::Caller;
use triply_state::Rejection;

use super::audit;
use super::call::{Call, Place};
use super::errors::from_raft;
use super::handle::Service;
use super::router::encode_caller;
use super::timings;

/// Hadoop's client sleeps for 15 to 45 s after its second refusal, so an election must cause none.
const LEADERLESS_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
enum Hop {
    First,
    /// Never forwarded again, so that two replicas cannot pass a call back and forth.
    Forwarded,
}

impl Service {
    /// `Unavailable` means that there is no leader, and that the call may or may not take effect.
    #[expect(clippy::manual_async_fn, reason = "an `async fn` would keep room for two requests")]
    pub fn call<C: Call>(
        &self,
        caller: &Principal,
        mut call: C,
    ) -> impl Future<Output = Result<C::Response, CallError>> + Send {
        async move {
            let validated = call.validate();
            let change = call.audited();
            let call = &mut call;
            let dispatch = |caller| async move { call.dispatch(self, &caller).await };
            let response = match validated {
                Ok(()) => self.with_groups::<C, _>(caller, dispatch).await,
                Err(error) => Err(error),
            };
            if let (Some(change), Err(error)) = (change, &response)
                && error.kind != ErrorKind::Unavailable
            {
                audit::refused(caller, &change, error);
            }
            response
        }
    }

    /// A call that another replica has authenticated and passed on.
    pub(crate) async fn call_forwarded<C: Call>(
        &self,
        caller: &Caller,
        call: &C,
    ) -> Result<C::Response, CallError> {
        let route = |caller| async move { self.route_from(&caller, call, Hop::Forwarded).await };
        self.with_groups::<C, _>(caller, route).await
    }

    /// Answers a call that this replica received, here or at the leader.
    pub(super) async fn route<C: Call>(
        &self,
        caller: &Caller,
        call: &C,
    ) -> Result<C::Response, CallError> {
        let began = Instant::now();
        let response = self.route_from(caller, call, Hop::First).await;
        timings::observe_call(C::PATH, began.elapsed());
        response
    }

    /// As [`Self::route`], but waits here for news if the leader has none.
    pub(super) async fn long_poll<C>(
        &self,
        caller: &Caller,
        call: Arc<C>,
    ) -> Result<C::Response, CallError>
    where
        C: Call + LongPoll<Answer = <C as triply_proto::Method>::Response>,
    {
        // Boxed, so that a waiting call does not keep the room for this.
        let ask_leader = |call: Arc<C>| Box::pin(async move { self.route(caller, &*call).await });
        self.calls.long_poll(caller, call, ask_leader).await
    }

    /// Returns once this replica's state holds every write acknowledged before now.
    pub(crate) async fn catch_up(&self) -> Result<(), CallError> {
        self.retry(|_| async {
            self.replica.read_barrier().await.map_err(from_raft)?;
            self.check_begun()
        })
        .await
    }

    async fn route_from<C: Call>(
        &self,
        caller: &Caller,
        call: &C,
        hop: Hop,
    ) -> Result<C::Response, CallError> {
        match call.place() {
            Place::Here { stale } => {
                if !stale {
                    self.catch_up().await?;
                }
                self.answer(caller, call).await
            }
            Place::Leader if hop == Hop::Forwarded && self.is_following() => {
                Err(from_raft(Unavailable::NotLeader))
            }
            Place::Leader => self.retry(|role| self.try_leader(role, caller, call, hop)).await,
        }
    }

    async fn try_leader<C: Call>(
        &self,
        role: Role,
        caller: &Caller,
        call: &C,
        hop: Hop,
    ) -> Result<C::Response, CallError> {
        match role {
            Role::Following(leader) if hop == Hop::First => {
                let caller = encode_caller(caller, &self.view())?;
                // Boxed, so that the leader's own calls do not each keep the room for this.
                Box::pin(self.router.forward(&leader, caller, call, C::ACCESS)).await
            }
            Role::Leading if self.is_active() => {
                self.check_begun()?;
                self.answer(caller, call).await
            }
            _ => Err(from_raft(Unavailable::NotLeader)),
        }
    }

    fn is_following(&self) -> bool {
        matches!(self.replica.leadership().borrow().role, Role::Following(_))
    }

    /// Repeats `attempt` under each leader until it gets an answer other than `Unavailable`.
    async fn retry<T, F>(&self, attempt: impl Fn(Role) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let mut leadership = self.replica.leadership();
        let mut failing_since = None;
        loop {
            let began = Instant::now();
            let (role, cluster_id) = {
                let now = leadership.borrow_and_update();
                (now.role.clone(), now.cluster_id)
            };
            let failure = match &role {
                Role::Leaderless if cluster_id.is_none() => CallError::unavailable(
                    "this replica belongs to no cluster yet; run `triply raft bootstrap`, `add` or `replace`",
                ),
                Role::Leaderless => from_raft(Unavailable::NoQuorum),
                _ => tokio::select! {
                    biased;
                    answer = attempt(role.clone()) => match answer {
                        Err(error) if error.kind == ErrorKind::Unavailable => error,
                        answer => return answer,
                    },
                    _ = leadership.wait_for(|now| now.role != role) => from_raft(Unavailable::Interrupted),
                },
            };
            // An attempt that took long was being served, so the timeout starts again.
            if began.elapsed() > LEADERLESS_TIMEOUT {
                failing_since = None;
            }
            let since = *failing_since.get_or_insert_with(Instant::now);
            let leaderless_since =
                self.router.leaderless_since().filter(|_| role == Role::Leaderless);
            if leaderless_since.unwrap_or(since).elapsed() >= LEADERLESS_TIMEOUT {
                return Err(failure);
            }
            _ = timeout(RETRY_INTERVAL, leadership.wait_for(|now| now.role != role)).await;
        }
    }

    /// After a restore, the state must not be served until it has taken its new incarnation.
    fn check_begun(&self) -> Result<(), CallError> {
        let cluster_id = self.replica.leadership().borrow().cluster_id;
        if self.view().raft_cluster_id() == cluster_id {
            Ok(())
        } else {
            Err(Rejection::NotBegun.into())
        }
    }

    async fn answer<C: Call>(&self, caller: &Caller, call: &C) -> Result<C::Response, CallError> {
        C::ACCESS.check(caller, &self.view())?;
        call.serve(self, caller).await
    }
}
