//! The HTTP server behind both daemons' REST ports, within fixed limits.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::response::{IntoResponse, Redirect, Response};
use futures::TryFutureExt;
use futures::future::OptionFuture;
use http::uri::Authority;
use http::{StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tower::ServiceExt;

use crate::listener::Peer;
use crate::lobby::Seat;
use crate::tls::Https;
pub use crate::tls::Scheme;

const MAX_CONNECTIONS: usize = 4096;
/// A connection counts as one more for each so many bytes that may be waiting for it to read them.
const SEAT_BYTES: usize = 256 << 10;
/// A Kerberos ticket that lists many groups takes up to 86 KiB of it.
const MAX_HEAD_BYTES: usize = 128 << 10;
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
    let handle = move |socket, peer, seat| {
        close_if_stalled(&socket, STALL_TIMEOUT);
        let (routes, https, plain_routes) = (routes.clone(), https.clone(), plain_routes.clone());
        async move {
            let ended = match https {
                None => converse(socket, peer, seat, Scheme::Http, routes).await,
                Some(https) => {
                    converse_in_either(socket, peer, seat, &https, routes, plain_routes).await
                }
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
    seat: Arc<Seat>,
    https: &Https,
    routes: Router,
    plain_routes: Router,
) -> io::Result<()> {
    let mut first = [0];
    timeout(HEAD_TIMEOUT, socket.peek(&mut first)).await??;
    if first != [TLS_HANDSHAKE] {
        return converse(socket, peer, seat, Scheme::Http, plain_routes).await;
    }
    let stream = timeout(HEAD_TIMEOUT, https.acceptor().accept(socket)).await??;
    converse(stream, peer, seat, Scheme::Https, routes).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    seat: Arc<Seat>,
    scheme: Scheme,
    routes: Router,
) -> io::Result<()> {
    let answer = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer.remote));
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(scheme);
        seat.renew(1);
        let seat = seat.clone();
        let count = move |frame: &Frame<Bytes>| {
            seat.renew(1 + frame.data_ref().map_or(0, Bytes::len) / SEAT_BYTES);
        };
        routes
            .clone()
            .oneshot(request)
            .map_ok(|answer| answer.map(|body| body.inspect_frame(count)))
    });
    let conversation = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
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

#[tokio::test]
async fn an_answer_counts_against_the_port_by_its_size() {
    use tokio::io::AsyncWriteExt;

    let address = "127.0.0.1:1".parse().unwrap();
    let peer = Peer { remote: address, local: address };
    let seat = Arc::new(crate::lobby::Lobby::new(4).enter(peer.ip()).await);
    let routes = Router::new().fallback(async || vec![0u8; 4 * SEAT_BYTES]);
    let (mut caller, stream) = tokio::io::duplex(1024);
    tokio::spawn(converse(stream, peer, seat.clone(), Scheme::Http, routes));
    caller.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    timeout(HEAD_TIMEOUT, seat.lost()).await.unwrap();
}
