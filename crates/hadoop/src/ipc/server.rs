//! Serves calls, several at once on each connection, within fixed limits.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::{SemaphorePermit, mpsc},
    time::timeout,
};

use super::{
    ConnectionError, Exception, Peer,
    budget::Budget,
    frame::{self, Frame, MAX_FRAME_BYTES, PING_CALL},
    handshake,
};
use crate::proto::common::{RequestHeader, RpcRequestHeader, rpc_response_header::RpcStatus};

/// On each port.
const MAX_CONNECTIONS: usize = 20_000;
const MAX_CALLS_PER_CONNECTION: usize = 32;
/// For the opening exchange, and for each frame to cross in either direction.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);
/// A Hadoop client pings each minute while it waits, and hangs up when it is idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// Requests in progress in this process take their size from one of two budgets, so that a few
/// huge or stalled frames cannot hold up heartbeats.
static SMALL_REQUESTS: Budget = Budget::new(64 << 20);
static LARGE_REQUESTS: Budget = Budget::new(2 * MAX_FRAME_BYTES as usize);
const MAX_SMALL_BYTES: u32 = 16 << 10;
/// Hadoop's lists come whole, and wait here for their readers.
static LARGE_REPLIES: Budget = Budget::new(4 * MAX_FRAME_BYTES as usize);
const MAX_SMALL_REPLY_BYTES: usize = 1 << 20;
/// Long enough for a stalled reader to have given way.
const REPLY_BUDGET_TIMEOUT: Duration = Duration::from_secs(5);
/// What a call costs beyond its frame.
const CALL_OVERHEAD_BYTES: u32 = 2 << 10;

/// Who a connection says it is.
pub enum Credential {
    /// Any name at all: simple authentication proves nothing.
    Simple { user: String },
    /// The peer has proved that it knows the password of this token.
    Token { identifier: Vec<u8> },
}

/// One protocol or more, behind a port.
pub trait Handler: Send + Sync + 'static {
    type Caller: Send + Sync + 'static;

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
    body: Bytes,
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
        let request = Request::decode(self.body.clone()).map_err(|error| {
            Exception::yarn(format!("the request of {} is malformed: {error}", self.method))
        })?;
        Ok(method(request).await?.encode_to_vec())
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
    triply_net::listener::serve(listener, MAX_CONNECTIONS, |stream, peer| {
        serve_connection(stream, peer, handler.clone())
    })
    .await;
}

/// Serves one peer until it hangs up or breaks the protocol.
pub async fn serve_connection<H: Handler>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    handler: Arc<H>,
) {
    let mut stream = BufReader::with_capacity(2048, stream);
    match converse(&mut stream, peer, handler).await {
        Ok(()) => {}
        Err(ConnectionError::Io(error)) => {
            tracing::debug!(%peer, %error, "lost a Hadoop IPC connection")
        }
        Err(ConnectionError::Refused(exception)) => {
            tracing::info!(%peer, reason = ?exception.message, "refused a Hadoop IPC connection");
            let farewell = async {
                stream.write_all(&frame::failure(-1, RpcStatus::Fatal, &exception)).await?;
                stream.shutdown().await?;
                // Closing with input unread resets the connection, which can discard the reason.
                tokio::io::copy_buf(&mut stream, &mut tokio::io::sink()).await
            };
            timeout(Duration::from_secs(5), farewell).await.ok();
        }
    }
}

async fn converse<H: Handler>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    peer: Peer,
    handler: Arc<H>,
) -> Result<(), ConnectionError> {
    // Boxed, so that thousands of open connections do not each keep the room for it.
    let opening = Box::pin(handshake::accept(stream, peer, &*handler));
    let caller = Arc::new(timeout(TRANSFER_TIMEOUT, opening).await??);
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (replies, mut unsent) = mpsc::channel(MAX_CALLS_PER_CONNECTION);
    let receive = async move {
        while let Ok(slot) = replies.clone().reserve_owned().await
            && let Some((call, budget)) = next_call(&mut reader).await?
        {
            let (handler, caller, id) = (handler.clone(), caller.clone(), call.id as i32);
            // A task of its own, so that neither a slow reader nor a hang-up stops a call halfway.
            tokio::spawn(async move {
                slot.send(Reply::new(id, handler.call(&caller, call).await).await);
                drop(budget);
            });
        }
        Ok(())
    };
    let send = async {
        while let Some(reply) = unsent.recv().await {
            timeout(TRANSFER_TIMEOUT, reply.send(&mut writer)).await??;
        }
        Ok(())
    };
    tokio::try_join!(receive, send).map(drop)
}

/// A frame that waits to be sent.
struct Reply {
    frame: Vec<u8>,
    /// Only a large one has a share of the budget.
    share: Option<SemaphorePermit<'static>>,
}

impl Reply {
    async fn new(call_id: i32, outcome: Result<Vec<u8>, Exception>) -> Self {
        let success = async {
            let response = outcome?;
            let share = Self::share_for(response.len()).await?;
            Ok(Self { frame: frame::success(call_id, &response), share })
        };
        success.await.unwrap_or_else(|exception| Self {
            frame: frame::failure(call_id, RpcStatus::Error, &exception),
            share: None,
        })
    }

    async fn share_for(bytes: usize) -> Result<Option<SemaphorePermit<'static>>, Exception> {
        if bytes <= MAX_SMALL_REPLY_BYTES {
            return Ok(None);
        }
        // Hadoop's client takes no more than this either (`ipc.maximum.response.length`).
        let limit = 2 * MAX_FRAME_BYTES as usize;
        if bytes > limit {
            return Err(Exception::yarn(format!(
                "the answer takes {bytes} bytes, and the limit is {limit}; ask for less"
            )));
        }
        // The client sends the call again, to another replica if there is one.
        let busy = |_| Exception::new(Exception::STANDBY, "too many large answers are under way");
        timeout(REPLY_BUDGET_TIMEOUT, LARGE_REPLIES.take(bytes as u32))
            .await
            .map(Some)
            .map_err(busy)
    }

    async fn send(self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let write = writer.write_all(&self.frame);
        if self.share.is_some() {
            Box::pin(LARGE_REPLIES.transfer(write)).await
        } else {
            write.await
        }
    }
}

/// The next call and the share of a budget that it holds, or `None` once the peer has hung up.
async fn next_call(
    reader: &mut (impl AsyncRead + Unpin),
) -> Result<Option<(Call, SemaphorePermit<'static>)>, ConnectionError> {
    loop {
        let length =
            match timeout(IDLE_TIMEOUT, Frame::read_length(reader, MAX_FRAME_BYTES)).await? {
                Err(ConnectionError::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Ok(None);
                }
                length => length?,
            };
        let (mut frame, budget) =
            timeout(TRANSFER_TIMEOUT, read_within_budget(reader, length)).await??;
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
            Call { protocol, method, id, client_id, body: frame.take_encoded()? },
            budget,
        )));
    }
}

/// Bytes are charged once they have arrived, so a length that is only announced costs nothing.
async fn read_within_budget(
    reader: &mut (impl AsyncRead + Unpin),
    length: u32,
) -> io::Result<(Frame, SemaphorePermit<'static>)> {
    if length <= MAX_SMALL_BYTES {
        let frame = Frame::read_body(reader, length).await?;
        return Ok((frame, SMALL_REQUESTS.take(length + CALL_OVERHEAD_BYTES).await));
    }
    // Boxed, so that thousands of open connections do not each keep the room for it.
    Box::pin(read_large(reader, length)).await
}

async fn read_large(
    reader: &mut (impl AsyncRead + Unpin),
    length: u32,
) -> io::Result<(Frame, SemaphorePermit<'static>)> {
    let mut body = vec![0; MAX_SMALL_BYTES as usize];
    reader.read_exact(&mut body).await?;
    let mut share = LARGE_REQUESTS.take(MAX_SMALL_BYTES).await;
    let rest = async move {
        while body.len() < length as usize {
            let start = body.len();
            let step = MAX_SMALL_BYTES.min(length - start as u32);
            body.resize(start + step as usize, 0);
            reader.read_exact(&mut body[start..]).await?;
            share.merge(LARGE_REQUESTS.take(step).await);
        }
        Ok((body.into(), share))
    };
    LARGE_REQUESTS.transfer(rest).await
}
