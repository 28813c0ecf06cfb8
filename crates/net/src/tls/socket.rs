//! The TCP connection below TLS, which fails when its peer's certificate is revoked or it loses its seat.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tonic::transport::server::Connected;

use super::identity::Role;
use super::remote::Remote;
use super::revocation::{Revocations, Watch};
use crate::lobby::Seat;

pub struct Socket {
    tcp: TcpStream,
    pub(super) watched: Option<(Arc<Revocations>, Arc<Watch>)>,
    seat: Option<Box<Seat>>,
}

impl Socket {
    pub(super) fn new(tcp: TcpStream) -> Self {
        Self { tcp, watched: None, seat: None }
    }

    /// The connections of daemons and administrators need no seat, and so never lose it.
    pub(super) fn keep_if_guest(&mut self, seat: Seat) {
        let role = self.watched.as_ref().map(|(_, watch)| watch.holder.identity.role);
        self.seat = matches!(role, None | Some(Role::User)).then(|| seat.into());
    }

    fn unless_cut(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        let reason = match (&self.watched, &self.seat) {
            (Some((_, watch)), _) if watch.cutoff.is_cut() => {
                format!("the certificate of {} was revoked", watch.holder.identity.name)
            }
            (_, Some(seat)) if seat.cutoff.is_cut() => "the port is full".to_owned(),
            _ => return Ok(Pin::new(&mut self.tcp)),
        };
        Err(io::Error::new(io::ErrorKind::ConnectionAborted, reason))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some((revocations, watch)) = &self.watched {
            revocations.forget(watch);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some((_, watch)) = &self.watched {
            watch.cutoff.listen(context);
        }
        if let Some(seat) = &self.seat {
            seat.renew(1);
            seat.cutoff.listen(context);
        }
        self.unless_cut()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.unless_cut()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.unless_cut()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.tcp.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}

impl Connected for Socket {
    type ConnectInfo = Remote;

    fn connect_info(&self) -> Remote {
        let holder = self.watched.as_ref().map(|(_, watch)| watch.holder.clone());
        Remote { address: self.tcp.peer_addr().ok().map(|peer| peer.ip()), holder }
    }
}
