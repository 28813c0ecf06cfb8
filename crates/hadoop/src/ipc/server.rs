//! Serves calls, several at once on each connection, within fixed limits.

use std::{
    net::IpAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use prost::Message;
use tokio::{
    io::{self, AsyncBufRead, AsyncRead, AsyncWrite, BufReader},
    net::TcpListener,
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::timeout,
};
use triply_auth::kerberos::{Authenticated, Kerberos};

use super::{
    ConnectionError, Exception, Peer,
    frame::PING_CALL,
    handshake,
    incoming::{Incoming, TRANSFER_TIMEOUT},
    outgoing::{Outgoing, Reply},
};
use crate::proto::common::{RequestHeader, RpcRequestHeader};

/// On each port.
const MAX_CONNECTIONS: usize = 20_000;
const MAX_CALLS_PER_CONNECTION: u32 = 32;
/// Every open connection keeps this. The rest of a longer frame takes a second read.
const READ_BUFFER_BYTES: usize = 512;
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

/// Who a connection says it is.
pub enum Credential {
    /// Any name at all: simple authentication proves nothing.
    Simple {
        user: String,
        /// The proxy that says it acts as `user`.
        real_user: Option<String>,
    },
    /// The peer has proved that it knows the password of this token.
    Token { identifier: Vec<u8> },
    Kerberos {
        client: Authenticated,
        /// The user as whom the client asks to act, which nothing allows yet.
        proxy_for: Option<String>,
    },
}

/// One protocol or more, behind a port.
pub trait Handler: Send + Sync + 'static {
    type Caller: Send + Sync + 'static;

    /// With this, the port takes Kerberos in place of simple authentication, and its protection
    /// applies to tokens too.
    fn kerberos(&self) -> Option<&Kerberos> {
        None
    }

    /// The password of the token with this identifier, which nothing vouches for yet.
    fn password(
        &self,
        identifier: &[u8],
    ) -> impl Future<Output = Result<Vec<u8>, Exception>> + Send;

    fn admit(
        &self,
        credential: Credential,
        peer: Peer,
    ) -> impl Future<Output = Result<Self::Caller, Exception>> + Send;

    /// Returns the encoded response. Runs to its end even if the caller hangs up.
    fn call(
        &self,
        caller: &Self::Caller,
        call: Call,
    ) -> impl Future<Output = Result<Vec<u8>, Exception>> + Send;
}

pub struct Call {
    pub protocol: String,
    pub method: String,
    /// Rises with each call that the client's process makes, and wraps from 2^31 - 1 to 0.
    pub id: u32,
    /// Random, and the same on every connection of the client's process.
    pub client_id: Option<[u8; 16]>,
    pub peer: IpAddr,
    /// The encoded request.
    pub body: Bytes,
}

impl Call {
    /// Decodes the request for `method`, and encodes its response.
    pub async fn answer<Request: Message + Default, Response: Message, Answer>(
        &self,
        method: impl FnOnce(Request) -> Answer,
    ) -> Result<Vec<u8>, Exception>
    where
        Answer: Future<Output = Result<Response, Exception>>,
    {
        triply_proto::parts::check(&self.body).map_err(Exception::yarn)?;
        let request = Request::decode(self.body.clone()).map_err(|error| {
            Exception::yarn(format!("the request of {} is malformed: {error}", self.method))
        })?;
        // Boxed, so that each call takes the room of its own method, and not that of the largest.
        Ok(Box::pin(method(request)).await?.encode_to_vec())
    }

    pub fn unsupported(&self) -> Exception {
        Exception::yarn(format!(
            "Triply does not support {} of {} on this port",
            self.method, self.protocol
        ))
    }
}

/// Serves until it is dropped, which closes every connection.
pub async fn serve(listener: TcpListener, handler: impl Handler) {
    let handler = Arc::new(handler);
    triply_net::listener::serve(listener, MAX_CONNECTIONS, |stream, peer, seat| {
        serve_connection(stream, peer, handler.clone(), move || seat.renew(1))
    })
    .await;
}

/// Serves one peer until it hangs up or breaks the protocol.
pub async fn serve_connection<H: Handler>(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    peer: Peer,
    handler: Arc<H>,
    on_call: impl Fn() + Send,
) {
    let (reader, mut writer) = io::split(stream);
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
    let mut incoming = Incoming::default();
    // Boxed, so that thousands of open connections do not each keep the room for it.
    let opening = Box::pin(async {
        let stream = &mut io::join(&mut reader, &mut writer);
        let accept = handshake::accept(stream, &mut incoming, peer, &*handler);
        let caller = timeout(TRANSFER_TIMEOUT, accept).await??;
        Ok(Arc::new(Connection { handler, caller, peer: peer.ip() }))
    });
    let opened = opening.await;
    let outgoing = Arc::new(Outgoing::new(writer, incoming.layer()));
    let ended = match opened {
        Ok(connection) => tokio::select! {
            ended = take_calls(&connection, &mut incoming, &mut reader, &outgoing, on_call) => ended,
            error = outgoing.broken() => {
                return tracing::debug!(%peer, %error, "cannot send a Hadoop IPC reply");
            }
        },
        Err(error) => Err(error),
    };
    match ended {
        Ok(()) => {}
        Err(ConnectionError::Io(error)) => {
            tracing::debug!(%peer, %error, "lost a Hadoop IPC connection")
        }
        Err(ConnectionError::Refused(exception)) => {
            tracing::info!(%peer, reason = ?exception.message, "refused a Hadoop IPC connection");
            let farewell = Box::pin(say_farewell(&exception, &mut reader, &outgoing));
            timeout(FAREWELL_TIMEOUT, farewell).await.ok();
        }
    }
}

/// What the calls of one connection share.
struct Connection<H: Handler> {
    handler: Arc<H>,
    caller: H::Caller,
    peer: IpAddr,
}

/// Returns once the peer has hung up, and every call has been answered.
async fn take_calls<H: Handler>(
    connection: &Arc<Connection<H>>,
    incoming: &mut Incoming,
    reader: &mut (impl AsyncRead + Unpin),
    outgoing: &Arc<Outgoing<impl AsyncWrite + Unpin + Send + 'static>>,
    on_call: impl Fn(),
) -> Result<(), ConnectionError> {
    let slots = Arc::new(Semaphore::new(MAX_CALLS_PER_CONNECTION as usize));
    loop {
        let Ok(slot) = slots.clone().acquire_owned().await else { break };
        let Some((call, budget)) = next_call(incoming, reader, connection.peer).await? else {
            break;
        };
        on_call();
        connection.clone().spawn(call, budget, slot, Arc::downgrade(outgoing));
    }
    _ = slots.acquire_many(MAX_CALLS_PER_CONNECTION).await;
    Ok(())
}

impl<H: Handler> Connection<H> {
    /// A task of its own, so that neither a slow reader nor a hang-up stops a call halfway. It does
    /// not keep its connection open.
    fn spawn(
        self: Arc<Self>,
        call: Call,
        budget: SemaphorePermit<'static>,
        slot: OwnedSemaphorePermit,
        outgoing: Weak<Outgoing<impl AsyncWrite + Unpin + Send + 'static>>,
    ) {
        let id = call.id as i32;
        tokio::spawn(async move {
            let outcome = self.handler.call(&self.caller, call).await;
            let reply = Reply::new(id, outcome).await;
            drop(budget);
            if let Some(outgoing) = outgoing.upgrade() {
                outgoing.send(reply).await;
            }
            drop(slot);
        });
    }
}

async fn say_farewell(
    reason: &Exception,
    reader: &mut (impl AsyncBufRead + Unpin),
    outgoing: &Outgoing<impl AsyncWrite + Unpin>,
) -> Result<(), ConnectionError> {
    outgoing.refuse(reason).await?;
    // Closing with input unread resets the connection, which can discard the reason.
    io::copy_buf(reader, &mut io::sink()).await?;
    Ok(())
}

/// The next call and the share of a budget that it holds, or `None` once the peer has hung up.
async fn next_call(
    incoming: &mut Incoming,
    reader: &mut (impl AsyncRead + Unpin),
    peer: IpAddr,
) -> Result<Option<(Call, SemaphorePermit<'static>)>, ConnectionError> {
    loop {
        let Some((mut frame, budget)) = incoming.next(reader).await? else { return Ok(None) };
        let RpcRequestHeader { call_id, client_id, .. } = frame.take()?;
        if call_id == PING_CALL {
            continue;
        }
        let id = call_id
            .try_into()
            .map_err(|_| Exception::protocol(format!("call {call_id} is out of place")))?;
        let header: RequestHeader = frame.take()?;
        let (protocol, method) = (header.declaring_class_protocol_name, header.method_name);
        let client_id = client_id[..].try_into().ok();
        return Ok(Some((
            Call { protocol, method, id, client_id, peer, body: frame.take_encoded()? },
            budget,
        )));
    }
}
