//! Which gRPC method each request belongs to. `build.rs` generates the table from the descriptors.

use std::time::Duration;

use prost::Message;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use crate::limits::{MESSAGE_BYTES, WAIT_MS};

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
        async move {
            let mut grpc = Grpc::new(channel).max_decoding_message_size(MESSAGE_BYTES);
            let ready = grpc.ready().await;
            ready.map_err(|cause| Status::unknown(format!("the channel is not ready: {cause}")))?;
            let path = PathAndQuery::from_static(Self::PATH);
            let codec = ProstCodec::<Self, Self::Response>::default();
            Ok(grpc.unary(request, path, codec).await?.into_inner())
        }
    }
}

include!(concat!(env!("OUT_DIR"), "/methods.rs"));
