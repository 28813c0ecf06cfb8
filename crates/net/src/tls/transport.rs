//! Outgoing and incoming TLS connections, raw or for gRPC.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{Channel, Endpoint};

use super::credentials::Tls;
use super::error::{Distrust, TlsError};
use super::holder::Holder;
use super::identity::Role;
use super::socket::Socket;
use crate::listener::{Audience, arrivals, most_guests};
use crate::lobby::Seat;

pub type ClientStream = tokio_rustls::client::TlsStream<Socket>;
pub type ServerStream = tokio_rustls::server::TlsStream<Socket>;

/// Includes the handshake, because the kernel accepts connections for a frozen process.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// While a call is open, a silent server is pinged this often, and given up after the timeout.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Idle connections are left to the kernel's probes, which cost the process nothing.
const IDLE_PROBE_AFTER: Duration = Duration::from_secs(30);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// When thousands come at once, they take turns. Otherwise none would be done in time.
const MAX_HANDSHAKES: usize = 1024;
/// A handshake that takes longer goes on without its turn, so that a stalled one holds up no other.
const HANDSHAKE_TURN: Duration = Duration::from_secs(1);

impl Tls {
    /// A gRPC channel to `host:port` that connects on first use, and again after a failure.
    pub fn channel(&self, address: &str, expect: Role) -> Result<Channel, TlsError> {
        self.channel_with(address, expect, |endpoint| endpoint)
    }

    /// As [`Tls::channel`], with other HTTP/2 settings.
    pub fn channel_with(
        &self,
        address: &str,
        expect: Role,
        adjust: impl FnOnce(Endpoint) -> Endpoint,
    ) -> Result<Channel, TlsError> {
        // With `https`, tonic would add a TLS layer of its own.
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some() && !address.contains('/'))
            .ok_or_else(|| TlsError::BadAddress(address.to_owned()))?
            .http2_keep_alive_interval(PROBE_INTERVAL)
            .keep_alive_timeout(PROBE_TIMEOUT);
        let (tls, address) = (self.clone(), address.to_owned());
        let connector = tower::service_fn(move |_: http::Uri| {
            let (tls, address) = (tls.clone(), address.clone());
            async move { tls.connect(&address, expect).await.map(TokioIo::new) }
        });
        Ok(adjust(endpoint).connect_with_connector_lazy(connector))
    }

    /// Connects to `host:port`, which must show a certificate of this cluster with that role.
    pub async fn connect(&self, address: &str, expect: Role) -> Result<ClientStream, TlsError> {
        let connector = TlsConnector::from(Arc::new(self.credentials().client_config(expect)?));
        let attempt = async {
            let socket = TcpStream::connect(address).await?;
            tune(&socket)?;
            // rustls wants a server name, which our verifier ignores.
            connector.connect(IpAddr::from(Ipv4Addr::UNSPECIFIED).into(), Socket::new(socket)).await
        };
        let mut stream = within(CONNECT_TIMEOUT, attempt).await.map_err(|cause| {
            let address = address.to_owned();
            match distrust_in(&cause) {
                Some(cause) => TlsError::PeerCertificate { address, cause },
                None => TlsError::Unreachable { address, cause },
            }
        })?;
        let (socket, connection) = stream.get_mut();
        self.watch_for_revocation(socket, connection)
            .map_err(|cause| TlsError::PeerCertificate { address: address.to_owned(), cause })?;
        Ok(stream)
    }

    fn watch_for_revocation(
        &self,
        socket: &mut Socket,
        connection: &rustls::CommonState,
    ) -> Result<(), Distrust> {
        match connection.peer_certificates().and_then(<[_]>::first) {
            Some(shown) => self.revocations.watch(socket, Holder::from_der(shown)?),
            None => Ok(()),
        }
    }

    /// Connections whose handshake succeeded, for tonic's `serve_with_incoming`. The stream never
    /// ends and never fails. A client need not show a certificate, but a bad one is refused.
    /// The server must learn its callers from [`Tls::caller`], which refuses the revoked.
    pub fn incoming(&self, listener: TcpListener) -> BoxStream<'static, io::Result<ServerStream>> {
        self.incoming_for(Audience::Clients, listener)
    }

    /// As [`Tls::incoming`], for the port that replicas keep among themselves.
    pub fn incoming_peers(
        &self,
        listener: TcpListener,
    ) -> BoxStream<'static, io::Result<ServerStream>> {
        self.incoming_for(Audience::Peers, listener)
    }

    fn incoming_for(
        &self,
        audience: Audience,
        listener: TcpListener,
    ) -> BoxStream<'static, io::Result<ServerStream>> {
        let (tls, turns) = (self.clone(), Arc::new(Semaphore::new(MAX_HANDSHAKES)));
        arrivals(listener, audience, most_guests())
            // A task each, so that handshakes use every core.
            .map(move |(socket, peer, seat)| {
                tokio::spawn(tls.clone().admit(socket, peer.remote, seat, turns.clone()))
            })
            // The seats bound their number.
            .buffer_unordered(usize::MAX)
            .filter_map(|admitted| async { admitted.ok().flatten().map(Ok) })
            .boxed()
    }

    async fn admit(
        self,
        socket: TcpStream,
        peer: SocketAddr,
        seat: Seat,
        turns: Arc<Semaphore>,
    ) -> Option<ServerStream> {
        let in_turn = async {
            // A caller that says nothing takes no turn.
            socket.readable().await?;
            let turn = turns.acquire().await;
            // Boxed, so that those who wait do not each keep the room for it.
            let mut handshake = Box::pin(self.shake_hands(socket, peer));
            if let Ok(done) = timeout(HANDSHAKE_TURN, &mut handshake).await {
                return done;
            }
            drop(turn);
            handshake.await
        };
        let admitted = tokio::select! {
            admitted = within(HANDSHAKE_TIMEOUT, in_turn) => admitted,
            () = seat.lost() => return None,
        };
        let mut stream = admitted
            .inspect_err(|error| match distrust_in(error) {
                Some(cause) => tracing::warn!("refused {peer}: its certificate {cause}"),
                None => tracing::debug!("no TLS handshake with {peer}: {error}"),
            })
            .ok()?;
        stream.get_mut().0.keep_if_guest(seat);
        Some(stream)
    }

    async fn shake_hands(&self, socket: TcpStream, peer: SocketAddr) -> io::Result<ServerStream> {
        tune(&socket)?;
        let config = self.credentials().server_config().map_err(io::Error::other)?;
        let mut stream = TlsAcceptor::from(Arc::new(config)).accept(Socket::new(socket)).await?;
        let (socket, connection) = stream.get_mut();
        if let Err(cause) = self.watch_for_revocation(socket, connection) {
            tracing::warn!("refusing the calls of {peer}: its certificate {cause}");
        }
        Ok(stream)
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(IDLE_PROBE_AFTER);
    SockRef::from(socket).set_tcp_keepalive(&probes.with_interval(PROBE_TIMEOUT))
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    timeout(limit, work).await.map_err(late)?
}

fn distrust_in(error: &io::Error) -> Option<Distrust> {
    let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    matches!(error, rustls::Error::InvalidCertificate(_)).then(|| error.clone().into())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::lobby::Lobby;
    use crate::tls::{Authority, DEFAULT_VALIDITY, Identity};

    #[tokio::test]
    async fn a_full_port_closes_a_users_connection_but_never_a_nodes() {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::create(folder.path()).unwrap();
        let tls = |name, role| {
            let issued = authority.issue(&Identity::new(name, role), &[], DEFAULT_VALIDITY);
            Tls::load(&issued.unwrap().write(folder.path(), name).unwrap()).unwrap()
        };
        let (server, lobby) = (tls("rm1", Role::Replica), Lobby::new(1));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut pairs = Vec::new();
        for client in [tls("nm1", Role::Node), tls("ann", Role::User), tls("bob", Role::User)] {
            let (outgoing, incoming) =
                tokio::join!(client.connect(&address, Role::Replica), async {
                    let (socket, peer) = listener.accept().await.unwrap();
                    let seat = lobby.enter(peer.ip()).await;
                    server.clone().admit(socket, peer, seat, Arc::new(Semaphore::new(1))).await
                });
            pairs.push((outgoing.unwrap(), incoming.unwrap()));
        }
        let mut are_open = Vec::new();
        for (outgoing, incoming) in &mut pairs {
            outgoing.write_u8(7).await.unwrap();
            outgoing.flush().await.unwrap();
            are_open.push(incoming.read_u8().await.is_ok());
        }
        assert_eq!(are_open, [true, false, true]);
    }
}
