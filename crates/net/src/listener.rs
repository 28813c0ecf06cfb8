//! Opening ports, and accepting connections within the limit on open files.
//!
//! A daemon that cannot open its log or its snapshot has to stop, so no crowd at its ports may
//! take the last descriptors.

use std::borrow::Borrow;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures::future::select;
use futures::{Stream, StreamExt, stream};
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::lobby::{Lobby, Seat};

const PAUSE: Duration = Duration::from_millis(100);

/// How long a daemon waits for its ports and locks. One that was just killed keeps them until the
/// kernel has freed its memory.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Every node of a large cluster may connect at the same moment.
const BACKLOG: u32 = 16_384;

/// Listens on `address`, waiting up to [`RELEASE_TIMEOUT`] if it is in use.
pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        match try_bind(address, false) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                sleep(RELEASE_TIMEOUT / 100).await;
            }
            bound => return bound,
        }
    }
}

/// Listens on `address` beside this account's other processes that do so. Each connection goes to one.
pub fn bind_shared(address: SocketAddr) -> io::Result<TcpListener> {
    try_bind(address, true)
}

fn try_bind(address: SocketAddr, is_shared: bool) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(is_shared)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Whom a port is for.
#[derive(Clone, Copy)]
pub enum Audience {
    Clients,
    /// Other replicas, which must get in when clients no longer do.
    Peers,
}

impl Audience {
    /// How many of `limit` descriptors it must leave free.
    fn reserve(self, limit: u64) -> u64 {
        match self {
            Self::Clients => (limit / 4).min(512),
            Self::Peers => (limit / 8).min(256),
        }
    }
}

/// How many connections a port may hold besides those of daemons and administrators. A crowd at one
/// port then leaves descriptors for the others.
pub(crate) fn most_guests() -> usize {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).expect("every process has this limit");
    (limit / 3) as usize
}

/// The other end of a connection, and the address at which it arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
}

impl Peer {
    pub fn ip(&self) -> IpAddr {
        self.remote.ip().to_canonical()
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

/// Runs `converse` on each client's connection, for `most` at once. Dropping this closes them all.
pub async fn serve<F>(
    listener: TcpListener,
    most: usize,
    converse: impl Fn(TcpStream, Peer, Arc<Seat>) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let mut arrivals = pin!(arrivals(listener, Audience::Clients, most));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            Some((socket, peer, seat)) = arrivals.next() => {
                let seat = Arc::new(seat);
                // Boxed, or the task would keep room for two copies of it.
                let conversation = Box::pin(converse(socket, peer, seat.clone()));
                connections.spawn(async move { _ = select(pin!(seat.lost()), conversation).await });
            }
        }
    }
}

/// A port's connections, each with a seat in a [lobby](crate::lobby) that has room for `most`.
pub fn arrivals(
    listener: impl Borrow<TcpListener>,
    audience: Audience,
    most: usize,
) -> impl Stream<Item = (TcpStream, Peer, Seat)> {
    stream::unfold((listener, Lobby::new(most)), move |(listener, lobby)| async move {
        let (socket, peer) = accept(listener.borrow(), audience).await;
        let seat = lobby.enter(peer.ip()).await;
        Some(((socket, peer, seat), (listener, lobby)))
    })
}

/// The next connection for which there is room. Others are closed, so that their callers move on.
async fn accept(listener: &TcpListener, audience: Audience) -> (TcpStream, Peer) {
    loop {
        match try_accept(listener, audience).await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        sleep(PAUSE).await;
    }
}

async fn try_accept(listener: &TcpListener, audience: Audience) -> io::Result<(TcpStream, Peer)> {
    let (socket, remote) = listener.accept().await?;
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // The kernel gives out the lowest free number, so all those below this one are in use.
    if socket.as_raw_fd() as u64 >= limit - audience.reserve(limit) {
        return Err(io::Error::other(format!(
            "nearly all of {limit} descriptors are in use; raise `LimitNOFILE` or `ulimit -Hn`"
        )));
    }
    // Fails only if the peer has gone, which the first read will show.
    _ = socket.set_nodelay(true);
    let local = socket.local_addr()?;
    Ok((socket, Peer { remote, local }))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_port_in_use_is_waited_for_but_not_for_ever() {
        let predecessor = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = predecessor.local_addr().unwrap();
        assert_eq!(bind(address).await.unwrap_err().kind(), io::ErrorKind::AddrInUse);

        // `bind` is polled first, and so finds the port taken.
        let (bound, ()) = tokio::join!(bind(address), async { drop(predecessor) });
        assert_eq!(bound.unwrap().local_addr().unwrap(), address);
    }

    #[tokio::test]
    async fn a_silent_crowd_does_not_keep_a_newcomer_out() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, 2, |mut socket, _, _| async move {
            socket.write_u8(7).await.unwrap();
            _ = socket.read_u8().await;
        }));
        let mut callers = Vec::new();
        for _ in 0..3 {
            let mut caller = TcpStream::connect(address).await.unwrap();
            assert_eq!(caller.read_u8().await.unwrap(), 7);
            callers.push(caller);
        }
        assert_eq!(callers[0].read_u8().await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
