//! The gRPC endpoint.

use std::sync::Arc;

use prost::Message;
use tokio::net::TcpListener;
use tonic::{Request, Response, Status};
use triply_auth::Principal;
use triply_hadoop::tokens::NodeClaims;
use triply_net::tls::{Remote, Tls};
use triply_proto::limits::LAUNCH_BYTES;
use triply_proto::v1::containers_server::{Containers, ContainersServer};
use triply_proto::v1::{
    Done, GetContainerRequest, GetContainerResponse, ListLogsRequest, ListLogsResponse,
    ReadLogRequest, ReadLogResponse, StartContainerRequest, StartContainerResponse,
    StopContainerRequest, TOKEN_METADATA, Token,
};

use crate::node::Node;

const CALLS_PER_CONNECTION: u32 = 64;

struct Endpoint(Arc<Node>);

pub async fn serve(node: Arc<Node>, listener: TcpListener) -> anyhow::Result<()> {
    let incoming = node.tls.incoming(listener);
    // Above the limit on a launch, so that a near miss gets a refusal that explains.
    let service = ContainersServer::new(Endpoint(node)).max_decoding_message_size(2 * LAUNCH_BYTES);
    let server = tonic::transport::Server::builder().max_concurrent_streams(CALLS_PER_CONNECTION);
    Ok(server.serve_with_incoming(service, incoming).await?)
}

impl Endpoint {
    async fn master<T>(&self, request: &Request<T>) -> Result<NodeClaims, Status> {
        let entry = request.metadata().get_bin(TOKEN_METADATA);
        let token = entry.and_then(|entry| Token::decode(entry.to_bytes().ok()?).ok());
        let missing = || Status::unauthenticated("this call needs a master's token for this node");
        self.0.verify(&token.ok_or_else(missing)?).await
    }
}

fn viewer<T>(tls: &Tls, request: &Request<T>) -> Result<Principal, Status> {
    let identity = tls
        .caller(request)?
        .map(|holder| holder.identity.clone())
        .ok_or_else(|| Status::unauthenticated("reading logs needs a certificate"))?;
    Ok(Principal::of_certificate(identity, Remote::of(request).address))
}

#[tonic::async_trait]
impl Containers for Endpoint {
    async fn start_container(
        &self,
        request: Request<StartContainerRequest>,
    ) -> Result<Response<StartContainerResponse>, Status> {
        let master = self.master(&request).await?;
        self.0.start_container(&master, request.into_inner()).await.map(Response::new)
    }

    async fn stop_container(
        &self,
        request: Request<StopContainerRequest>,
    ) -> Result<Response<Done>, Status> {
        self.0.stop_container(&self.master(&request).await?, request.get_ref().id).await?;
        Ok(Response::new(Done {}))
    }

    async fn get_container(
        &self,
        request: Request<GetContainerRequest>,
    ) -> Result<Response<GetContainerResponse>, Status> {
        self.0.get_container(&self.master(&request).await?, request.get_ref().id).map(Response::new)
    }

    async fn list_logs(
        &self,
        request: Request<ListLogsRequest>,
    ) -> Result<Response<ListLogsResponse>, Status> {
        let viewer = viewer(&self.0.tls, &request)?;
        self.0.list_logs(&viewer, request.into_inner()).await.map(Response::new)
    }

    async fn read_log(
        &self,
        request: Request<ReadLogRequest>,
    ) -> Result<Response<ReadLogResponse>, Status> {
        let viewer = viewer(&self.0.tls, &request)?;
        let data = self.0.read_log(&viewer, request.into_inner()).await?;
        Ok(Response::new(ReadLogResponse { data: data.into() }))
    }
}
