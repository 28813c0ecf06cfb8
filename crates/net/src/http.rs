//! The HTTP server behind both daemons' REST ports, within fixed limits.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::response::{IntoResponse, Redirect, Response};
use futures::future::OptionFuture;
use http::uri::Authority;
use http::{StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tower::ServiceExt;

use crate::listener::Peer;
use crate::tls::Https;
pub use crate::tls::Scheme;

const MAX_CONNECTIONS: usize = 4096;
/// For a request's head to arrive, so it also ends a connection that is idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// A caller that takes none of its answer for this long loses its connection.
const STALL_TIMEOUT: Duration = Duration::from_secs(180);
/// The first byte of a TLS handshake. No HTTP method begins with it.
const TLS_HANDSHAKE: u8 = 0x16;

/// Serves until it is dropped. Handlers find the caller's address in [`ConnectInfo`], and
/// its connection in the extensions [`Peer`] and [`Scheme`].
///
/// With `https`, plain HTTP gets only `plain_routes`, and is otherwise redirected. Both share the
/// port, so that links and Hadoop's settings from before the change still lead somewhere.
pub async fn serve(
    listener: TcpListener,
    routes: Router,
    https: Option<Https>,
    plain_routes: Router,
) {
    let plain_routes = plain_routes.fallback(redirect_to_https);
    let watched = https.clone();
    let handle = move |socket, peer| {
        close_if_stalled(&socket, STALL_TIMEOUT);
        let (routes, https, plain_routes) = (routes.clone(), https.clone(), plain_routes.clone());
        async move {
            let ended = match https {
                None => converse(socket, peer, Scheme::Http, routes).await,
                Some(https) => converse_in_either(socket, peer, &https, routes, plain_routes).await,
            };
            if let Err(error) = ended {
                tracing::debug!(%peer, %error, "lost an HTTP connection");
            }
        }
    };
    let warn_of_expiry = OptionFuture::from(watched.as_ref().map(Https::warn_of_expiry));
    tokio::join!(crate::listener::serve(listener, MAX_CONNECTIONS, handle), warn_of_expiry);
}

/// hyper has no timer for a write.
fn close_if_stalled(socket: &TcpStream, limit: Duration) {
    // Fails only if the peer has gone, which the first read will show.
    _ = SockRef::from(socket).set_tcp_user_timeout(Some(limit));
}

async fn converse_in_either(
    socket: TcpStream,
    peer: Peer,
    https: &Https,
    routes: Router,
    plain_routes: Router,
) -> io::Result<()> {
    let mut first = [0];
    timeout(HEAD_TIMEOUT, socket.peek(&mut first)).await??;
    if first != [TLS_HANDSHAKE] {
        return converse(socket, peer, Scheme::Http, plain_routes).await;
    }
    let stream = timeout(HEAD_TIMEOUT, https.acceptor().accept(socket)).await??;
    converse(stream, peer, Scheme::Https, routes).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    scheme: Scheme,
    routes: Router,
) -> io::Result<()> {
    let answer = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer.remote));
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(scheme);
        routes.clone().oneshot(request)
    });
    let conversation = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(stream), answer);
    conversation.await.map_err(io::Error::other)
}

/// The host and port by which the caller knows this server.
pub fn authority_in(headers: &http::HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.to_str().ok()?.parse().ok()
}

/// Not permanent, since a browser would remember that after HTTPS had been turned off again.
async fn redirect_to_https(request: Request) -> Response {
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    match authority_in(request.headers()) {
        Some(server) => Redirect::temporary(&format!("https://{server}{path}")).into_response(),
        None => (StatusCode::BAD_REQUEST, "this port speaks HTTPS\n").into_response(),
    }
}

#[tokio::test]
async fn a_caller_that_stops_reading_loses_its_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let _caller = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (mut socket, _) = listener.accept().await.unwrap();
    close_if_stalled(&socket, Duration::from_millis(200));
    let mut endless = tokio::io::repeat(0);
    let answer = timeout(HEAD_TIMEOUT, tokio::io::copy(&mut endless, &mut socket));
    assert_eq!(answer.await.unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
}
