//! Calls that wait for news, at the replica that received them.
//!
//! Every replica applies the log, so each knows when there is news. The leader is only asked, and
//! never waited at, so a change of leader does not disturb thousands of idle nodes and masters.

use std::sync::Arc;
use std::time::Duration;

use triply_model::limits::WAIT_MS;
use triply_model::{CallError, NodeId};
use triply_proto::v1::{
    AllocateRequest, AllocateResponse, Caller, HeartbeatRequest, HeartbeatResponse,
};
use triply_state::Cluster;

use super::handle::Calls;
use crate::heartbeat::{self, Orders};
use crate::host::{Host, timeout};
use crate::waiters::Topic;

/// How long a call waits at a replica whose state disagrees with the leader's answer.
const OUT_OF_STEP_MS: u64 = 100;
/// A preemption warning is no event, and may have come between two calls. Its grace is running.
const WARNED_WAIT_MS: u64 = 500;

pub trait LongPoll: Sized {
    type Answer;

    /// How long the caller is willing to wait.
    fn wait_ms(&self) -> u32;

    /// What it waits for, and for how long the caller may be silent. `None` for an unknown caller.
    fn topic(&self, cluster: &Cluster, caller: &Caller) -> Option<(Topic, u64)>;

    /// The longest that this answer may be kept back, in the hope of a better one.
    fn may_keep_ms(&self, answer: &Self::Answer) -> u64;

    fn has_news(&self, cluster: &Cluster, caller: &Caller) -> bool;

    /// The call with which to collect the news, now that the leader has had this one.
    fn follow_up(self: Arc<Self>) -> Arc<Self> {
        self
    }
}

impl<H: Host> Calls<H> {
    /// Asks the leader and, if it has nothing to say, waits for news and asks again.
    pub async fn long_poll<C: LongPoll, F>(
        &self,
        caller: &Caller,
        call: Arc<C>,
        ask_leader: impl Fn(Arc<C>) -> F,
    ) -> Result<C::Answer, CallError>
    where
        F: Future<Output = Result<C::Answer, CallError>>,
    {
        let wanted_ms = u64::from(call.wait_ms().min(WAIT_MS));
        if wanted_ms == 0 {
            return ask_leader(call).await;
        }
        let began = self.host.now().steady;
        let mut topic = call.topic(&self.view(), caller);
        // This replica may have yet to apply the caller's registration.
        if topic.is_none() {
            let limit = Duration::from_millis(OUT_OF_STEP_MS);
            timeout(&self.host, limit, self.host.read_barrier()).await;
            topic = call.topic(&self.view(), caller);
        }
        // Joined before asking, so that every entry which is applied here from now on wakes it.
        let watch = topic.map(|(topic, expiry_ms)| (self.waiters.join(topic), expiry_ms));
        let answer = ask_leader(call.clone()).await?;

        let wanted_ms = wanted_ms.min(call.may_keep_ms(&answer));
        let left = |limit_ms: u64| {
            let deadline = began + wanted_ms.min(limit_ms);
            Duration::from_millis(deadline.ms_since(self.host.now().steady))
        };
        let Some((mut waiter, expiry_ms)) = watch else {
            self.host.sleep(left(OUT_OF_STEP_MS)).await;
            return Ok(answer);
        };
        let wait = left(expiry_ms / 4);
        if wait.is_zero() {
            return Ok(answer);
        }
        if call.has_news(&self.view(), caller) {
            // This replica may have applied an entry before the leader did, and before the call
            // joined. Then no wake-up is coming.
            timeout(&self.host, left(OUT_OF_STEP_MS), waiter.woken()).await;
        } else if timeout(&self.host, wait, waiter.woken()).await.is_none() {
            return Ok(answer);
        }
        ask_leader(call.follow_up()).await
    }

    /// Makes every waiting call ask the leader again.
    pub fn wake_long_polls(&self) {
        self.waiters.wake_all();
    }
}

impl LongPoll for AllocateRequest {
    type Answer = AllocateResponse;

    fn wait_ms(&self) -> u32 {
        self.wait_ms
    }

    fn topic(&self, cluster: &Cluster, caller: &Caller) -> Option<(Topic, u64)> {
        let (application, _) = cluster.session(caller.attempt?.into()).ok()?;
        Some((Topic::Mail(application.id), cluster.settings().master_expiry_ms))
    }

    fn may_keep_ms(&self, answer: &AllocateResponse) -> u64 {
        if answer.cursor != self.cursor
            || answer.master_token.is_some()
            || !answer.refused_resizes.is_empty()
        {
            0
        } else if answer.preemption_warnings.is_empty() {
            u64::MAX
        } else {
            WARNED_WAIT_MS
        }
    }

    fn has_news(&self, cluster: &Cluster, caller: &Caller) -> bool {
        // The end of its attempt is news too.
        let session = caller.attempt.and_then(|attempt| cluster.session(attempt.into()).ok());
        session.is_none_or(|(_, session)| session.mailbox.end() > self.cursor)
    }

    fn follow_up(self: Arc<Self>) -> Arc<Self> {
        let Self { cursor, sequence, progress, .. } = *self;
        Arc::new(Self { cursor, sequence, progress, ..Self::default() })
    }
}

impl LongPoll for HeartbeatRequest {
    type Answer = HeartbeatResponse;

    fn wait_ms(&self) -> u32 {
        self.wait_ms
    }

    fn topic(&self, cluster: &Cluster, _: &Caller) -> Option<(Topic, u64)> {
        let node = cluster.node_named(&NodeId::from(&self.node))?;
        Some((Topic::Orders(node.number), cluster.settings().node_expiry_ms))
    }

    fn may_keep_ms(&self, answer: &HeartbeatResponse) -> u64 {
        let is_idle = !self.leaving
            && answer.register_above.is_none()
            && answer.launches.is_empty()
            && answer.stops.is_empty()
            && answer.signals.is_empty()
            && answer.updates.is_empty()
            && answer.acknowledged.is_empty()
            && answer.finished_applications.is_empty()
            && answer.acknowledged_uploads.is_empty()
            && answer.trust.is_none()
            && answer.keys.is_empty();
        if is_idle { u64::MAX } else { 0 }
    }

    fn has_news(&self, cluster: &Cluster, _: &Caller) -> bool {
        let node = cluster.node_named(&NodeId::from(&self.node));
        node.is_some_and(|node| heartbeat::orders(cluster, node, self) != Orders::default())
    }
}
