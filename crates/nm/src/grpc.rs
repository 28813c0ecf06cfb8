//! The gRPC endpoint.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock, OnceLock};

use prost::Message;
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status};
use tower::layer::layer_fn;
use tower::{ServiceExt, service_fn};
use triply_auth::Principal;
use triply_hadoop::tokens::NodeClaims;
use triply_net::arrival;
use triply_net::shares::Shares;
use triply_net::tls::Remote;
use triply_proto::limits::LAUNCH_BYTES;
use triply_proto::v1::containers_server::{Containers, ContainersServer};
use triply_proto::v1::{
    Done, GetContainerRequest, GetContainerResponse, ListLogsRequest, ListLogsResponse,
    ReadLogRequest, ReadLogResponse, StartContainerRequest, StartContainerResponse,
    StopContainerRequest, TOKEN_METADATA, Token,
};

use crate::node::Node;

const CALLS_PER_CONNECTION: u32 = 64;
/// Above the limit on a launch, so that a near miss gets a refusal that explains.
const REQUEST_BYTES: usize = 2 * LAUNCH_BYTES;
/// The room for each user's large requests.
static OF_USER: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(4 * REQUEST_BYTES));
/// The other calls are masters'.
const LOG_CALLS: [&str; 2] = ["/ListLogs", "/ReadLog"];

struct Endpoint(Arc<Node>);

pub async fn serve(node: Arc<Node>, listener: TcpListener) -> anyhow::Result<()> {
    let incoming = node.tls.incoming(listener);
    let service =
        ContainersServer::new(Endpoint(node.clone())).max_decoding_message_size(REQUEST_BYTES);
    let gate = move |routes: Routes| {
        let node = node.clone();
        service_fn(move |request| admit(node.clone(), routes.clone(), request))
    };
    let server = Server::builder().max_concurrent_streams(CALLS_PER_CONNECTION);
    Ok(server.layer(layer_fn(gate)).add_service(service).serve_with_incoming(incoming).await?)
}

/// Establishes the caller before the body is read, so that a stranger's is never read.
async fn admit(
    node: Arc<Node>,
    routes: Routes,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let (mut head, body) = request.into_parts();
    let reads_logs = LOG_CALLS.iter().any(|name| head.uri.path().ends_with(name));
    let mut call =
        Request::from_parts(MetadataMap::from_headers(head.headers), head.extensions, ());
    let user = if reads_logs {
        admit_viewer(&node, &mut call)
    } else {
        admit_master(&node, &mut call).await
    };
    let user = match user {
        Ok(user) => user,
        Err(refusal) => return Ok(refusal.into_http()),
    };
    // Kept to the end of the call, which may wait for a key with its request in hand.
    let room = Arc::new(OnceLock::new());
    let kept = room.clone();
    let body = arrival::bounded(body, REQUEST_BYTES, move |bytes| {
        let full = || Status::unavailable("this user is sending the node too much; try again");
        _ = kept.set(OF_USER.try_take(&user, bytes).ok_or_else(full)?);
        Ok(())
    });
    let (metadata, extensions, ()) = call.into_parts();
    (head.headers, head.extensions) = (metadata.into_headers(), extensions);
    routes.oneshot(http::Request::from_parts(head, body)).await
}

/// Adds the master's claims to the call, and returns its user.
async fn admit_master(node: &Node, call: &mut Request<()>) -> Result<String, Status> {
    let entry = call.metadata().get_bin(TOKEN_METADATA);
    let token = entry.and_then(|entry| Token::decode(entry.to_bytes().ok()?).ok());
    let missing = || Status::unauthenticated("this call needs a master's token for this node");
    let master: NodeClaims = node.verify(&token.ok_or_else(missing)?).await?;
    let user = master.user.clone();
    call.extensions_mut().insert(master);
    Ok(user)
}

/// Adds the holder of the certificate to the call, and returns its name.
fn admit_viewer(node: &Node, call: &mut Request<()>) -> Result<String, Status> {
    let missing = || Status::unauthenticated("reading logs needs a certificate");
    let identity = node.tls.caller(call)?.ok_or_else(missing)?.identity.clone();
    let viewer = Principal::of_certificate(identity, Remote::of(call).address);
    let user = viewer.name.clone();
    call.extensions_mut().insert(viewer);
    Ok(user)
}

/// The caller that [`admit`] established, and its message.
fn parts<Caller: Send + Sync + 'static, T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let missing = || Status::internal("the caller was not established");
    Ok((extensions.remove().ok_or_else(missing)?, message))
}

#[tonic::async_trait]
impl Containers for Endpoint {
    async fn start_container(
        &self,
        request: Request<StartContainerRequest>,
    ) -> Result<Response<StartContainerResponse>, Status> {
        let (master, request) = parts::<NodeClaims, _>(request)?;
        self.0.start_container(&master, request).await.map(Response::new)
    }

    async fn stop_container(
        &self,
        request: Request<StopContainerRequest>,
    ) -> Result<Response<Done>, Status> {
        let (master, request) = parts::<NodeClaims, _>(request)?;
        self.0.stop_container(&master, request.id).await?;
        Ok(Response::new(Done {}))
    }

    async fn get_container(
        &self,
        request: Request<GetContainerRequest>,
    ) -> Result<Response<GetContainerResponse>, Status> {
        let (master, request) = parts::<NodeClaims, _>(request)?;
        self.0.get_container(&master, request.id).map(Response::new)
    }

    async fn list_logs(
        &self,
        request: Request<ListLogsRequest>,
    ) -> Result<Response<ListLogsResponse>, Status> {
        let (viewer, request) = parts::<Principal, _>(request)?;
        self.0.list_logs(&viewer, request).await.map(Response::new)
    }

    async fn read_log(
        &self,
        request: Request<ReadLogRequest>,
    ) -> Result<Response<ReadLogResponse>, Status> {
        let (viewer, request) = parts::<Principal, _>(request)?;
        let data = self.0.read_log(&viewer, request).await?;
        Ok(Response::new(ReadLogResponse { data: data.into() }))
    }
}
