//! The HTTP endpoint: Hadoop's REST shapes, containers' logs, metrics and the shuffle.

mod extract;
mod logs;
mod metrics;
mod rest;
mod shuffle;
mod spnego;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tonic::Status;
use triply_auth::Principal;
use triply_hadoop::rest::{Failure, remember_user};
use triply_hadoop::spnego::authenticate;
use triply_hadoop::trust::TrustedHosts;

use self::spnego::Spnego;
use crate::node::Node;

pub async fn serve(node: Arc<Node>, listener: TcpListener) -> anyhow::Result<()> {
    let trusted = node.blocking(|node| TrustedHosts::resolve(&node.config.trusted_hosts)).await;
    let routes = Router::new()
        .merge(rest::routes())
        .merge(logs::routes())
        .layer(from_fn_with_state(Arc::new(trusted), guard))
        .layer(from_fn(remember_user))
        .layer(from_fn_with_state(Spnego(node.clone()), authenticate::<Spnego>))
        .route("/metrics", get(metrics::prometheus))
        .route("/mapOutput", get(shuffle::map_output))
        .with_state(node);
    triply_net::http::serve(listener, routes).await;
    Ok(())
}

async fn guard(
    State(trusted): State<Arc<TrustedHosts>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if request.extensions().get::<Principal>().is_none() {
        trusted
            .admit(peer.ip())
            .map_err(|refusal| Status::permission_denied(refusal.to_string()))?;
    }
    // Hadoop's client begins with this, to learn whether it needs Kerberos.
    if request.method() == Method::OPTIONS {
        return Ok(().into_response());
    }
    let mut response = next.run(request).await;
    // A log is whatever its container wrote, and must never be taken for a page.
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}
