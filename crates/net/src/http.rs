//! The HTTP server behind both daemons' REST ports, within fixed limits.

use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tower::ServiceExt;

use crate::listener::Peer;

const MAX_CONNECTIONS: usize = 4096;
/// For a request's head to arrive, so it also ends a connection that is idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves until it is dropped. Handlers find the caller's address in [`ConnectInfo`], and
/// both ends of its connection in the extension [`Peer`].
pub async fn serve(listener: TcpListener, routes: Router) {
    let converse = move |socket, peer| converse(socket, peer, routes.clone());
    crate::listener::serve(listener, MAX_CONNECTIONS, converse).await;
}

async fn converse(socket: TcpStream, peer: Peer, routes: Router) {
    let answer = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer.remote));
        request.extensions_mut().insert(peer);
        routes.clone().oneshot(request)
    });
    let conversation = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(socket), answer);
    if let Err(error) = conversation.await {
        tracing::debug!(%peer, %error, "lost an HTTP connection");
    }
}
