//! The holders who are shut out, and the ending of connections that they have open.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::task::AtomicWaker;
use parking_lot::{Mutex, RwLock};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tonic::transport::server::Connected;

use super::error::Distrust;
use super::holder::Holder;
use super::remote::Remote;

/// How long a connection that was revoked from the start stays open, so that its calls are told why
/// they fail. Its next one may show a new certificate.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Revocations {
    /// By name: what was issued at this time or earlier is revoked.
    revoked: RwLock<BTreeMap<String, u64>>,
    /// The open connections whose peers showed a certificate, by the address of their `Watch`.
    open: Mutex<HashMap<usize, Arc<Watch>>>,
}

struct Watch {
    holder: Arc<Holder>,
    is_cut: AtomicBool,
    reader: AtomicWaker,
}

impl Watch {
    fn cut(&self) {
        self.is_cut.store(true, Ordering::Release);
        self.reader.wake();
    }
}

impl Revocations {
    pub fn covers(&self, name: &str, issued_ms: u64) -> bool {
        self.revoked.read().get(name).is_some_and(|revoked_ms| issued_ms <= *revoked_ms)
    }

    pub fn check(&self, holder: &Holder) -> Result<(), Distrust> {
        if self.covers(&holder.identity.name, holder.issued_ms()) {
            return Err(Distrust::Revoked(holder.identity.clone()));
        }
        Ok(())
    }

    pub fn all(&self) -> BTreeMap<String, u64> {
        self.revoked.read().clone()
    }

    pub fn replace(&self, revoked: BTreeMap<String, u64>) {
        *self.revoked.write() = revoked;
        for watch in self.open.lock().values() {
            if self.check(&watch.holder).is_err() {
                watch.cut();
            }
        }
    }

    /// Arranges for `socket` to fail once `holder` is revoked. An error says that it is already.
    pub fn watch(self: &Arc<Self>, socket: &mut Socket, holder: Holder) -> Result<(), Distrust> {
        let watch = Arc::new(Watch {
            holder: Arc::new(holder),
            is_cut: AtomicBool::new(false),
            reader: AtomicWaker::new(),
        });
        socket.watched = Some((self.clone(), watch.clone()));
        // In this order, a revocation either finds the connection, or is found by the check.
        self.open.lock().insert(Arc::as_ptr(&watch).addr(), watch.clone());
        self.check(&watch.holder).inspect_err(|_| {
            tokio::spawn(async move {
                tokio::time::sleep(TIME_TO_EXPLAIN).await;
                watch.cut();
            });
        })
    }
}

/// A TCP connection that fails when its peer's certificate is revoked.
pub struct Socket {
    tcp: TcpStream,
    watched: Option<(Arc<Revocations>, Arc<Watch>)>,
}

impl Socket {
    pub(super) fn new(tcp: TcpStream) -> Self {
        Self { tcp, watched: None }
    }

    fn unless_cut(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        match &self.watched {
            Some((_, watch)) if watch.is_cut.load(Ordering::Acquire) => Err(io::Error::new(
                io::ErrorKind::ConnectionAborted,
                format!("the certificate of {} was revoked", watch.holder.identity.name),
            )),
            _ => Ok(Pin::new(&mut self.tcp)),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some((revocations, watch)) = &self.watched {
            revocations.open.lock().remove(&Arc::as_ptr(watch).addr());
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
            watch.reader.register(context.waker());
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
