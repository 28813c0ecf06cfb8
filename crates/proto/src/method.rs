//! Which gRPC method each request belongs to. `build.rs` generates the table from the descriptors.

use std::time::Duration;

use prost::Message;
use tonic::transport::Channel;
use tonic::{Request, Status};

use crate::limits::WAIT_MS;
use crate::unary;

/// The request of a gRPC method. No two methods take the same message.
pub trait Method: Message + Clone + 'static {
    type Response: Message + Default + 'static;
    /// Such as `/triply.v1.Cluster/GetCluster`.
    const PATH: &'static str;
    /// Whether every try carries one request id, so that a late one cannot undo a newer change.
    const HAS_REQUEST_ID: bool = false;

    /// How long a healthy server may wait for news before it answers: the request's `wait_ms`.
    fn long_poll_wait(&self) -> Duration {
        Duration::ZERO
    }

    /// The response's `replicas`, if it has that field.
    fn replicas(_: &Self::Response) -> &[String] {
        &[]
    }

    /// The response's `cluster_nodes`, if it has that field.
    fn cluster_nodes(_: &Self::Response) -> Option<u32> {
        None
    }

    /// Makes one try, on one server.
    fn send(
        channel: Channel,
        request: Request<Self>,
    ) -> impl Future<Output = Result<Self::Response, Status>> + Send {
        let request = request.map(|message| message.encode_to_vec().into());
        let answer = unary::send(channel, Self::PATH, request);
        async { unary::decode(answer.await?) }
    }
}

include!(concat!(env!("OUT_DIR"), "/methods.rs"));
