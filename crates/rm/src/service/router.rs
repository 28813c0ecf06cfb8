//! A follower's connection to its leader.

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;
use tonic::Request;
use tonic::metadata::BinaryMetadataValue;
use tonic::transport::Channel;
use triply_consensus::{Leadership, Member, Role};
use triply_model::CallError;
use triply_net::tls::Tls;
use triply_proto::unary;
use triply_proto::v1::Caller;
use triply_state::Cluster;

use super::access::Access;
use super::errors::from_leader;

/// The metadata entry in which a replica names the caller of a call that it forwards.
pub(crate) const CALLER_METADATA: &str = "triply-caller-bin";
/// In base64, and with the other headers, this stays within HTTP/2's 16 KiB.
const CALLER_BYTES: usize = 11 << 10;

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

    pub fn leaderless_since(&self) -> Option<Instant> {
        *self.leaderless_since.lock()
    }

    /// `caller` is from [`encode_caller`].
    pub async fn forward(
        &self,
        leader: &Member,
        caller: BinaryMetadataValue,
        path: &'static str,
        message: Bytes,
        access: Access,
    ) -> Result<Bytes, CallError> {
        let answer = {
            let mut request = Request::new(message);
            request.metadata_mut().insert_bin(CALLER_METADATA, caller);
            unary::send(self.channel(leader)?, path, request)
        };
        answer.await.map_err(|status| {
            if triply_net::failover::is_retryable(&status) {
                let (name, cause) = (&leader.name, status.message());
                CallError::unavailable(format!("the leader, {name}, did not answer: {cause}"))
            } else {
                from_leader(&status, access)
            }
        })
    }

    fn channel(&self, leader: &Member) -> Result<Channel, CallError> {
        let mut known = self.to_leader.lock();
        if let Some((_, channel)) =
            known.as_ref().filter(|(address, _)| *address == leader.api_address)
        {
            return Ok(channel.clone());
        }
        let channel = self.tls.channel(&leader.api_address, triply_net::tls::Role::Replica);
        let channel = channel.map_err(|cause| CallError::unavailable(cause.to_string()))?;
        Ok(known.insert((leader.api_address.clone(), channel)).1.clone())
    }
}

/// Groups that do not fit in a header are left out, and the leader looks them up again.
pub(super) fn encode_caller(
    caller: &Caller,
    cluster: &Cluster,
) -> Result<BinaryMetadataValue, CallError> {
    let mut encoded = caller.encode_to_vec();
    if encoded.len() > CALLER_BYTES {
        // Below this level the leader may be of a version that would not look them up.
        if !cluster.is_at_level(2) {
            return Err(CallError::unavailable(format!(
                "{} is in so many groups that only the leader can take this call, until every replica is upgraded",
                caller.name
            )));
        }
        encoded = Caller { groups: Vec::new(), ..caller.clone() }.encode_to_vec();
    }
    Ok(BinaryMetadataValue::from_bytes(&encoded))
}
