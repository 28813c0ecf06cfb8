//! Getting a call to where it can be answered, and holding it through an election.

use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, timeout};
use tonic::metadata::BinaryMetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use triply_consensus::{Leadership, Member, Role, Unavailable};
use triply_proto::v1::Caller;
use triply_state::Rejection;
use triply_tls::Tls;

use super::calls::Place;
use super::refusal::{refusal, relayed};
use super::{Call, Service};

/// The metadata entry in which a replica names the caller of a call that it forwards.
pub(crate) const CALLER_METADATA: &str = "triply-caller-bin";
/// In base64, and with the other headers, this stays within HTTP/2's 16 KiB.
const CALLER_BYTES: usize = 11 << 10;

/// Hadoop's client sleeps for 15 to 45 s after its second refusal, so an election must cause none.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hop {
    First,
    /// Never forwarded again, so that two replicas cannot pass a call back and forth.
    Forwarded,
}

pub(super) struct Router {
    pub tls: Tls,
    to_leader: Mutex<Option<(String, Channel)>>,
    leaderless_since: Mutex<Option<Instant>>,
}

impl Router {
    pub fn new(tls: Tls) -> Self {
        Self {
            tls,
            to_leader: Mutex::default(),
            leaderless_since: Mutex::new(Some(Instant::now())),
        }
    }

    pub fn note(&self, leadership: &Leadership) {
        let mut since = self.leaderless_since.lock();
        *since = (leadership.role == Role::Leaderless).then(|| since.unwrap_or_else(Instant::now));
    }

    fn channel(&self, leader: &Member) -> Result<Channel, Status> {
        let mut known = self.to_leader.lock();
        if let Some((_, channel)) =
            known.as_ref().filter(|(address, _)| *address == leader.api_address)
        {
            return Ok(channel.clone());
        }
        let channel = self.tls.channel(&leader.api_address, triply_tls::Role::Replica);
        let channel = channel.map_err(|cause| Status::unavailable(cause.to_string()))?;
        Ok(known.insert((leader.api_address.clone(), channel)).1.clone())
    }

    async fn forward<C: Call>(
        &self,
        leader: &Member,
        caller: BinaryMetadataValue,
        call: &C,
    ) -> Result<C::Response, Status> {
        let mut request = Request::new(call.clone());
        request.metadata_mut().insert_bin(CALLER_METADATA, caller);
        C::send(self.channel(leader)?, request).await.map_err(|status| {
            match triply_failover::is_passing(&status) {
                true => Status::unavailable(format!(
                    "the leader, {}, did not answer: {}",
                    leader.name,
                    status.message()
                )),
                false => relayed(&status),
            }
        })
    }
}

impl Service {
    pub(super) async fn route<C: Call>(
        &self,
        caller: &Caller,
        call: &C,
        hop: Hop,
    ) -> Result<C::Response, Status> {
        match call.place() {
            Place::Here { stale: true } => self.answer(caller, call).await,
            Place::Here { stale: false } => {
                self.catch_up().await?;
                self.answer(caller, call).await
            }
            Place::Leader if hop == Hop::Forwarded && self.is_following() => {
                Err(Unavailable::NotLeader.into())
            }
            Place::Leader => self.hold(|role| self.try_leader(role, caller, call, hop)).await,
        }
    }

    /// Returns once this replica's state holds every write acknowledged before now.
    pub(crate) async fn catch_up(&self) -> Result<(), Status> {
        self.hold(|_| async {
            self.replica.read_barrier().await?;
            self.check_begun()
        })
        .await
    }

    async fn try_leader<C: Call>(
        &self,
        role: Role,
        caller: &Caller,
        call: &C,
        hop: Hop,
    ) -> Result<C::Response, Status> {
        match role {
            Role::Following(leader) if hop == Hop::First => {
                let caller = self.forwarded_caller(caller)?;
                // Boxed, so that the leader's own calls do not each keep the room for this.
                Box::pin(self.router.forward(&leader, caller, call)).await
            }
            Role::Leading if self.is_active() => {
                self.check_begun()?;
                self.answer(caller, call).await
            }
            _ => Err(Unavailable::NotLeader.into()),
        }
    }

    /// Groups that do not fit in a header are left out, and the leader looks them up again.
    fn forwarded_caller(&self, caller: &Caller) -> Result<BinaryMetadataValue, Status> {
        let mut encoded = caller.encode_to_vec();
        if encoded.len() > CALLER_BYTES {
            // Below this level the leader may be of a version that would not look them up.
            if self.inspect(|cluster| cluster.feature_level()) < 2 {
                return Err(Status::unavailable(format!(
                    "{} is in so many groups that only the leader can take this call, until every replica is upgraded",
                    caller.name
                )));
            }
            encoded = Caller { groups: Vec::new(), ..caller.clone() }.encode_to_vec();
        }
        Ok(BinaryMetadataValue::from_bytes(&encoded))
    }

    fn is_following(&self) -> bool {
        matches!(self.replica.leadership().borrow().role, Role::Following(_))
    }

    /// Repeats `attempt` under each leader until it gets an answer other than UNAVAILABLE.
    async fn hold<T, F>(&self, attempt: impl Fn(Role) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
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
                Role::Leaderless if cluster_id.is_none() => Status::unavailable(
                    "this replica belongs to no cluster yet; run `triply raft bootstrap`, `add` or `replace`",
                ),
                Role::Leaderless => Unavailable::NoQuorum.into(),
                _ => tokio::select! {
                    biased;
                    answer = attempt(role.clone()) => match answer {
                        Err(status) if status.code() == Code::Unavailable => status,
                        answer => return answer,
                    },
                    _ = leadership.wait_for(|now| now.role != role) => Unavailable::Interrupted.into(),
                },
            };
            // A call that was held for long was being served; its patience starts afresh.
            if began.elapsed() > PATIENCE {
                failing_since = None;
            }
            let since = *failing_since.get_or_insert_with(Instant::now);
            let leaderless_since =
                self.router.leaderless_since.lock().filter(|_| role == Role::Leaderless);
            if leaderless_since.unwrap_or(since).elapsed() >= PATIENCE {
                return Err(failure);
            }
            _ = timeout(RETRY, leadership.wait_for(|now| now.role != role)).await;
        }
    }

    /// After a restore, the state must not be served until it has taken its new incarnation.
    fn check_begun(&self) -> Result<(), Status> {
        let cluster_id = self.replica.leadership().borrow().cluster_id;
        if self.shared.lock().cluster.raft_cluster_id() == cluster_id {
            Ok(())
        } else {
            Err(refusal(Rejection::NotBegun))
        }
    }

    async fn answer<C: Call>(&self, caller: &Caller, call: &C) -> Result<C::Response, Status> {
        C::ACCESS.check(caller, &self.shared)?;
        call.serve(self, caller).await
    }
}
