//! Serves calls, several at once on each connection, within fixed limits.

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::{SemaphorePermit, mpsc},
    time::timeout,
};
use triply_auth::kerberos::{Authenticated, Kerberos};

use super::{
    ConnectionError, Exception, Peer,
    budget::Budget,
    frame::{self, MAX_FRAME_BYTES, PING_CALL, SASL_CALL},
    handshake,
    incoming::{Incoming, TRANSFER_TIMEOUT},
    layer::Layer,
};
use crate::proto::common::{RequestHeader, RpcRequestHeader, rpc_response_header::RpcStatus};

/// On each port.
const MAX_CONNECTIONS: usize = 20_000;
const MAX_CALLS_PER_CONNECTION: usize = 32;

/// Hadoop's lists come whole, and wait here for their readers.
static LARGE_REPLIES: Budget = Budget::new(4 * MAX_FRAME_BYTES as usize);
const MAX_SMALL_REPLY_BYTES: usize = 1 << 20;
/// Long enough for a stalled reader to have given way.
const REPLY_BUDGET_TIMEOUT: Duration = Duration::from_secs(5);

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
    let mut stream = BufReader::with_capacity(1024, stream);
    let mut incoming = Incoming::default();
    match converse(&mut stream, &mut incoming, peer, handler).await {
        Ok(()) => {}
        Err(ConnectionError::Io(error)) => {
            tracing::debug!(%peer, %error, "lost a Hadoop IPC connection")
        }
        Err(ConnectionError::Refused(exception)) => {
            tracing::info!(%peer, reason = ?exception.message, "refused a Hadoop IPC connection");
            let farewell = async {
                let frame = frame::failure(-1, RpcStatus::Fatal, &exception);
                Reply { frame, share: None }.send(&mut stream, incoming.layer().as_ref()).await?;
                stream.shutdown().await?;
                // Closing with input unread resets the connection, which can discard the reason.
                tokio::io::copy_buf(&mut stream, &mut tokio::io::sink()).await?;
                Ok::<_, ConnectionError>(())
            };
            timeout(Duration::from_secs(5), Box::pin(farewell)).await.ok();
        }
    }
}

async fn converse<H: Handler>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    incoming: &mut Incoming,
    peer: Peer,
    handler: Arc<H>,
) -> Result<(), ConnectionError> {
    // Boxed, so that thousands of open connections do not each keep the room for it.
    let opening = Box::pin(handshake::accept(stream, incoming, peer, &*handler));
    let caller = Arc::new(timeout(TRANSFER_TIMEOUT, opening).await??);
    let layer = incoming.layer();
    let (mut reader, mut writer) = tokio::io::split(stream);
    // Boxed, since even an idle channel keeps room for 32.
    let (replies, mut unsent) = mpsc::channel::<Box<Reply>>(MAX_CALLS_PER_CONNECTION);
    let receive = async move {
        while let Ok(slot) = replies.clone().reserve_owned().await
            && let Some((call, budget)) = next_call(incoming, &mut reader, peer.ip()).await?
        {
            let (handler, caller, id) = (handler.clone(), caller.clone(), call.id as i32);
            // A task of its own, so that neither a slow reader nor a hang-up stops a call halfway.
            tokio::spawn(async move {
                slot.send(Reply::new(id, handler.call(&caller, call).await).await.into());
                drop(budget);
            });
        }
        Ok::<_, ConnectionError>(())
    };
    let send = async {
        while let Some(reply) = unsent.recv().await {
            timeout(TRANSFER_TIMEOUT, reply.send(&mut writer, layer.as_ref())).await??;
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

    /// Wraps it only now, since tokens are numbered in the order in which they are written.
    async fn send(
        self,
        writer: &mut (impl AsyncWrite + Unpin),
        layer: Option<&Layer>,
    ) -> Result<(), ConnectionError> {
        let frame = match layer {
            Some(layer) => frame::success(SASL_CALL, &Box::pin(layer.wrap(self.frame)).await?),
            None => self.frame,
        };
        let write = writer.write_all(&frame);
        if self.share.is_some() {
            Ok(Box::pin(LARGE_REPLIES.transfer(write)).await?)
        } else {
            Ok(write.await?)
        }
    }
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
