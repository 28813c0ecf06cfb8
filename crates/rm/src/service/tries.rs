//! Keeping a call through an election: when to try it again, and when to give up.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use triply_consensus::{Leadership, Role, Unavailable};
use triply_model::{CallError, ErrorKind};

use super::errors::from_raft;
use super::handle::Service;

/// Hadoop's client sleeps for 15 to 45 s after its second refusal, so an election must cause none.
const LEADERLESS_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The part of [`Service::retry`] that is the same for every call, and so is compiled once.
struct Tries<'a> {
    service: &'a Service,
    leadership: watch::Receiver<Leadership>,
    /// This replica's role during the present try, and when that began.
    role: Role,
    began: Instant,
    failing_since: Option<Instant>,
}

impl Service {
    /// Repeats `attempt` under each leader until it gets an answer other than `Unavailable`.
    pub(super) async fn retry<T, F>(&self, attempt: impl Fn(Role) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let mut tries = Tries::new(self);
        loop {
            let failure = match tries.begin() {
                Err(failure) => failure,
                Ok(()) => tokio::select! {
                    biased;
                    answer = attempt(tries.role.clone()) => match answer {
                        Err(error) if error.kind == ErrorKind::Unavailable => error,
                        answer => return answer,
                    },
                    () = tries.role_changed() => from_raft(Unavailable::Interrupted),
                },
            };
            tries.pause_after(failure).await?;
        }
    }
}

impl<'a> Tries<'a> {
    fn new(service: &'a Service) -> Self {
        let leadership = service.replica.leadership();
        Self {
            service,
            leadership,
            role: Role::Leaderless,
            began: Instant::now(),
            failing_since: None,
        }
    }

    /// Fails if there is no leader to try.
    fn begin(&mut self) -> Result<(), CallError> {
        let now = self.leadership.borrow_and_update();
        self.role = now.role.clone();
        match self.role {
            Role::Leaderless if now.cluster_id.is_none() => Err(CallError::unavailable(
                "this replica belongs to no cluster yet; run `triply raft bootstrap`, `add` or `replace`",
            )),
            Role::Leaderless => Err(from_raft(Unavailable::NoQuorum)),
            _ => Ok(()),
        }
    }

    async fn role_changed(&mut self) {
        _ = self.leadership.wait_for(|now| now.role != self.role).await;
    }

    /// Returns when the next try is due, or gives `failure` back if there is to be none.
    async fn pause_after(&mut self, failure: CallError) -> Result<(), CallError> {
        // A try that took long was being served, so the timeout starts again.
        if self.began.elapsed() > LEADERLESS_TIMEOUT {
            self.failing_since = None;
        }
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        let leaderless_since =
            self.service.router.leaderless_since().filter(|_| self.role == Role::Leaderless);
        if leaderless_since.unwrap_or(since).elapsed() >= LEADERLESS_TIMEOUT {
            return Err(failure);
        }
        _ = timeout(RETRY_INTERVAL, self.role_changed()).await;
        self.began = Instant::now();
        Ok(())
    }
}
