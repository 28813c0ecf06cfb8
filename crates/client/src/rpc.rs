//! Raw calls of the gRPC API, which fail over between replicas.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Status};
use triply_net::failover::Failover;
use triply_net::tls::{Role, Tls, TlsError};
use triply_proto::Method;
use triply_proto::limits::WAIT_MS;
use triply_proto::v1::{GetClusterRequest, REQUEST_ID_METADATA, Revocations, Token};

use crate::request::request_as;
use crate::revocations::RevocationWatch;

/// If its own answers do not list the replicas, a caller asks for them this often while it is active.
const RELEARN_AFTER: Duration = Duration::from_secs(5);

/// Connections to the replicas, or to one node. Clones share them. Dropping a call is harmless.
#[derive(Clone)]
pub struct RpcClient {
    servers: Failover,
    /// When the replicas' addresses were last learnt.
    learnt_at: Arc<Mutex<Instant>>,
    /// Absent if something else keeps the revocations of its [`Tls`], as in a daemon.
    revocations: Option<RevocationWatch>,
}

impl RpcClient {
    /// Connects on first use, to a random replica, so that load spreads. Needs a tokio runtime.
    pub fn new(replicas: &[String], tls: Tls) -> Result<Self, TlsError> {
        Failover::new(replicas, tls, Role::Replica, None).map(Self::over)
    }

    /// As [`RpcClient::new`], for a node. Its own calls show that a replica is alive, and thousands
    /// of pings a second are costly, so it pings only after the longest long poll.
    pub fn for_heartbeats(replicas: &[String], tls: Tls) -> Result<Self, TlsError> {
        let ping_interval = Duration::from_millis(WAIT_MS.into());
        Failover::new(replicas, tls, Role::Replica, Some(ping_interval)).map(Self::over)
    }

    /// For one node's `Containers` service. Calls ride out its restart.
    pub fn node(address: &str, tls: Tls) -> Result<Self, TlsError> {
        Failover::new(&[address.to_owned()], tls, Role::Node, None).map(Self::over)
    }

    fn over(servers: Failover) -> Self {
        Self { servers, learnt_at: Arc::new(Mutex::new(Instant::now())), revocations: None }
    }

    /// Makes it ask the replicas who is revoked, before its first call and now and then afterwards.
    /// That also holds for every other connection that shares its [`Tls`].
    #[must_use]
    pub fn watching_revocations(self) -> Self {
        Self { revocations: Some(RevocationWatch::default()), ..self }
    }

    /// Spares it the first of those questions.
    pub(crate) fn begin_with_revocations(&self, list: Revocations) {
        if let Some(watch) = &self.revocations {
            watch.begin_with(&self.servers, list);
        }
    }

    /// Every call begins with this. Await it before using the connections in any other way.
    pub async fn refresh_revocations(&self, token: Option<&Token>) {
        if let Some(watch) = &self.revocations {
            watch.refresh(&self.servers, token).await;
        }
    }

    /// How long a call goes on trying before it fails with UNAVAILABLE. `Duration::MAX` is for ever.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { servers: self.servers.with_timeout(timeout), ..self.clone() }
    }

    pub fn servers(&self) -> &Failover {
        &self.servers
    }

    pub fn tls(&self) -> &Tls {
        self.servers.tls()
    }

    pub async fn call<M: Method>(&self, request: M) -> Result<M::Response, Status> {
        self.call_with_token(None, request).await
    }

    /// As [`RpcClient::call`], for an ApplicationMaster.
    pub async fn call_as<M: Method>(
        &self,
        token: &Token,
        request: M,
    ) -> Result<M::Response, Status> {
        self.call_with_token(Some(token), request).await
    }

    async fn call_with_token<M: Method>(
        &self,
        token: Option<&Token>,
        message: M,
    ) -> Result<M::Response, Status> {
        self.refresh_revocations(token).await;
        let request_id = M::HAS_REQUEST_ID.then(rand::random::<[u8; 16]>);
        let send = |channel: Channel| {
            let mut request = request_as(token, message.clone());
            if let Some(id) = &request_id {
                let id = MetadataValue::from_bytes(id);
                request.metadata_mut().insert_bin(REQUEST_ID_METADATA, id);
            }
            async move {
                // A call may go on trying for much longer than a list lasts.
                self.refresh_revocations(token).await;
                M::send(channel, request).await
            }
        };
        let response = self.servers.call(message.long_poll_wait(), send).await?;
        self.learn(M::replicas(&response));
        if let Some(nodes) = M::cluster_nodes(&response) {
            self.servers.set_caller_count(nodes);
        }
        self.relearn_if_due();
        Ok(response)
    }

    fn learn(&self, replicas: &[String]) {
        if !replicas.is_empty() {
            *self.learnt_at.lock() = Instant::now();
            self.servers.set_addresses(replicas);
        }
    }

    fn relearn_if_due(&self) {
        let mut learnt_at = self.learnt_at.lock();
        if self.servers.role() != Role::Replica || learnt_at.elapsed() < RELEARN_AFTER {
            return;
        }
        *learnt_at = Instant::now();
        let (this, channel) = (self.clone(), self.servers.channel_in_use());
        tokio::spawn(async move {
            let request = Request::new(GetClusterRequest { stale: true });
            if let Ok(cluster) = Method::send(channel, request).await {
                this.learn(&cluster.replicas);
            }
        });
    }
}

impl fmt::Debug for RpcClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.servers.fmt(f)
    }
}

/// How long a node's idle heartbeat may wait for news. A large job wakes every node at once, and if
/// they all waited equally long, they would call in step ever after.
pub fn idle_heartbeat_wait_ms() -> u32 {
    rand::random_range(3000..7000)
}
