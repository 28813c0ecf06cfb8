//! Connections between replicas.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Handle;
use tonic::metadata::BinaryMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};
use triply_net::tls::{Role, Tls};

use crate::error::Halt;
use crate::internal::Route;
use crate::internal::peer_v1_client::PeerV1Client;
use crate::store::Folder;
use crate::types::Membership;
use crate::v1;

pub(crate) const ROUTE_HEADER: &str = "triply-route-bin";

/// Each kind has its own connection, so that nothing large is ever ahead of a heartbeat.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Traffic {
    Control,
    Log,
    Snapshot,
}

pub(crate) type Client = PeerV1Client<InterceptedService<Channel, Route>>;

/// The connections outlive leaders and terms, so that an election waits for no handshake.
#[derive(Clone)]
pub(crate) struct Peers {
    pub tls: Tls,
    folder: Arc<Folder>,
    pub(super) halt: Halt,
    pub(super) append_timeout: Duration,
    runtime: Handle,
    channels: Arc<Mutex<HashMap<(String, Traffic), Channel>>>,
}

impl Peers {
    pub fn new(tls: Tls, folder: Arc<Folder>, halt: Halt, append_timeout: Duration) -> Self {
        Self {
            tls,
            folder,
            halt,
            append_timeout,
            runtime: Handle::current(),
            channels: Arc::default(),
        }
    }

    pub fn client(&self, to: &v1::Replica, traffic: Traffic) -> Result<Client, Status> {
        let cluster_id = self.folder.record.cluster_id();
        let cluster_id = cluster_id.ok_or_else(|| Status::unavailable("not in a cluster yet"))?;
        let route = Route { cluster_id, folder_id: to.folder_id };
        Ok(PeerV1Client::with_interceptor(self.channel(&to.peer_address, traffic)?, route))
    }

    fn channel(&self, address: &str, traffic: Traffic) -> Result<Channel, Status> {
        let (mut channels, key) = (self.channels.lock(), (address.to_owned(), traffic));
        if let Some(channel) = channels.get(&key) {
            return Ok(channel.clone());
        }
        // The connection's tasks must run on Raft's threads, even if the host's thread asks first.
        let _runtime = self.runtime.enter();
        let channel = self.tls.channel(address, Role::Replica);
        let channel = channel.map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(channels.entry(key).or_insert(channel).clone())
    }

    pub fn keep_only(&self, members: &Membership) {
        let is_member = |address| members.nodes().any(|(_, node)| node.peer_address == address);
        self.channels.lock().retain(|(address, _), _| is_member(address.clone()));
    }
}

impl Interceptor for Route {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let header = BinaryMetadataValue::from_bytes(&self.encode_to_vec());
        request.metadata_mut().insert_bin(ROUTE_HEADER, header);
        Ok(request)
    }
}

/// The root cause of a failed call. The outer errors say only "transport error".
pub(crate) fn cause_of(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}
