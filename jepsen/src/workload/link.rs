//! One caller's way to the replicas: a single try at a time, each written to the history.

use std::time::Duration;

use rand::prelude::*;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tonic::{Code, Request};
use triply_net::failover::is_retryable;
use triply_proto::Method;

use crate::history::{Fact, History, Operation, Outcome, Reply};

/// The limit doubles after each timeout, so that a slow machine still makes progress.
const SHORTEST_LIMIT: Duration = Duration::from_millis(400);
const LONGEST_LIMIT: Duration = Duration::from_secs(8);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

pub(super) enum Answer<T> {
    Yes(T),
    No,
    Unknown,
}

impl<T> Answer<T> {
    pub fn yes(self) -> Option<T> {
        if let Self::Yes(value) = self { Some(value) } else { None }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }
}

pub(super) struct Link {
    channels: Vec<Channel>,
    pub history: History,
    pub rng: SmallRng,
    /// Where the next call goes. It moves after a write, so that another replica must show that
    /// write; after a call that got no answer; and now and then by chance.
    pub replica: usize,
    limit: Duration,
}

impl Link {
    pub fn new(channels: &[Channel], history: &History, seed: u64) -> Self {
        let (channels, history) = (channels.into(), history.clone());
        Self {
            channels,
            history,
            rng: SmallRng::seed_from_u64(seed),
            replica: 0,
            limit: SHORTEST_LIMIT,
        }
    }

    pub async fn call<R: Method>(
        &mut self,
        operation: Operation,
        request: Request<R>,
    ) -> Answer<R::Response> {
        self.query(operation, request, |_| Reply::Done).await
    }

    /// As [`Link::call`], when the checkers need part of the response.
    pub async fn query<R: Method>(
        &mut self,
        operation: Operation,
        request: Request<R>,
        reply: impl FnOnce(&R::Response) -> Reply,
    ) -> Answer<R::Response> {
        let (replica, began_us) = (self.replica, self.history.now_us());
        let limit = request.get_ref().long_poll_wait() + self.limit;
        let result = timeout(limit, R::send(self.channels[replica].clone(), request)).await;
        self.limit = if result.is_ok() { self.limit * 3 / 4 } else { self.limit * 2 };
        self.limit = self.limit.clamp(SHORTEST_LIMIT, LONGEST_LIMIT);
        let (outcome, answer) = match result {
            Ok(Ok(response)) => (Outcome::Ok(reply(&response)), Answer::Yes(response)),
            Ok(Err(no)) if matches!(no.code(), Code::NotFound | Code::Aborted) => {
                (Outcome::Failed, Answer::No)
            }
            // The application has ended.
            Ok(Err(no))
                if matches!(operation, Operation::Intervene(_))
                    && no.code() == Code::FailedPrecondition =>
            {
                (Outcome::Failed, Answer::No)
            }
            // The container has ended.
            Ok(Err(no))
                if matches!(operation, Operation::Signal(_))
                    && matches!(no.code(), Code::InvalidArgument | Code::FailedPrecondition) =>
            {
                (Outcome::Failed, Answer::No)
            }
            Ok(Err(status)) if !is_retryable(&status) => {
                self.history.record(Fact::Surprise(format!(
                    "rm{} refused {operation:?}: {status}",
                    replica + 1
                )));
                (Outcome::Unknown, Answer::Unknown)
            }
            _ => (Outcome::Unknown, Answer::Unknown),
        };
        self.history.record(Fact::Call { began_us, replica, operation, outcome });

        let count = self.channels.len();
        let is_write = matches!(
            operation,
            Operation::Submit(_) | Operation::Kill(_) | Operation::WriteSlot { .. }
        );
        if answer.is_unknown() || is_write || self.rng.random_bool(0.2) {
            self.replica = (replica + self.rng.random_range(1..count)) % count;
        }
        if answer.is_unknown() {
            sleep(PAUSE_AFTER_REFUSAL).await;
        }
        answer
    }
}
