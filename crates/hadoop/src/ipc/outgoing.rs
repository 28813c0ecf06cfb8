//! The frames that a server sends: kept within a memory budget, and wrapped if need be.

use std::time::Duration;

use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::{Mutex, SemaphorePermit, SetOnce},
    time::timeout,
};

use super::{
    ConnectionError, Exception,
    budget::Budget,
    frame::{self, MAX_FRAME_BYTES, SASL_CALL},
    incoming::TRANSFER_TIMEOUT,
    layer::Layer,
};
use crate::proto::common::rpc_response_header::RpcStatus;

/// Hadoop's lists come whole, and wait here for their readers.
static LARGE_REPLIES: Budget = Budget::new(4 * MAX_FRAME_BYTES as usize);
/// A reply up to this size takes nothing of the budget.
const MAX_SMALL_REPLY_BYTES: usize = 16 << 10;
/// One up to this size, such as a busy master's, does not wait for room.
const MAX_PROMPT_REPLY_BYTES: usize = 1 << 20;
/// Long enough for a stalled reader to have given way.
const REPLY_BUDGET_TIMEOUT: Duration = Duration::from_secs(5);

/// The sending half of a connection. Each call writes its own reply, in turn.
pub struct Outgoing<W> {
    /// `None` once a reply has been cut short, since no other could be read after that.
    writer: Mutex<Option<W>>,
    layer: Option<Layer>,
    failure: SetOnce<ConnectionError>,
}

/// A frame that waits to be sent.
pub struct Reply {
    frame: Vec<u8>,
    _share: Option<SemaphorePermit<'static>>,
}

impl<W: AsyncWrite + Unpin> Outgoing<W> {
    pub fn new(writer: W, layer: Option<Layer>) -> Self {
        Self { writer: Mutex::new(Some(writer)), layer, failure: SetOnce::new() }
    }

    pub async fn send(&self, reply: Reply) {
        let sent = if reply.frame.len() > MAX_SMALL_REPLY_BYTES {
            // The wait for its turn counts too, since a stalled reader holds up every reply behind
            // the first. Boxed, so that small replies do not each keep the room for this.
            Box::pin(LARGE_REPLIES.transfer(self.write_in_turn(reply))).await
        } else {
            self.write_in_turn(reply).await
        };
        if let Err(error) = sent {
            // The first failure ends the connection.
            self.failure.set(error).ok();
        }
    }

    async fn write_in_turn(&self, reply: Reply) -> Result<(), ConnectionError> {
        let mut turn = self.writer.lock().await;
        let Some(mut writer) = turn.take() else { return Ok(()) };
        timeout(TRANSFER_TIMEOUT, reply.write(&mut writer, self.layer.as_ref())).await??;
        *turn = Some(writer);
        Ok(())
    }

    /// Tells the peer why the connection ends. Nothing is sent after this.
    pub async fn refuse(&self, reason: &Exception) -> Result<(), ConnectionError> {
        let Some(mut writer) = self.writer.lock().await.take() else { return Ok(()) };
        let reply = Reply { frame: frame::failure(-1, RpcStatus::Fatal, reason), _share: None };
        reply.write(&mut writer, self.layer.as_ref()).await?;
        Ok(writer.shutdown().await?)
    }

    /// Resolves when a reply could not be sent.
    pub fn broken(&self) -> impl Future<Output = &ConnectionError> {
        self.failure.wait()
    }
}

impl Reply {
    pub async fn new(call_id: i32, outcome: Result<Vec<u8>, Exception>) -> Self {
        let success = async {
            let response = outcome?;
            let _share = match response.len() {
                ..=MAX_SMALL_REPLY_BYTES => None,
                bytes @ ..=MAX_PROMPT_REPLY_BYTES => LARGE_REPLIES.take_or_overdraw(bytes as u32),
                // Boxed, so that thousands of small calls do not each keep the room for it.
                bytes => Some(Box::pin(share_for(bytes)).await?),
            };
            Ok(Self { frame: frame::success(call_id, &response), _share })
        };
        success.await.unwrap_or_else(|exception| Self {
            frame: frame::failure(call_id, RpcStatus::Error, &exception),
            _share: None,
        })
    }

    /// Wraps it only now, since tokens are numbered in the order in which they are written.
    async fn write(
        self,
        writer: &mut (impl AsyncWrite + Unpin),
        layer: Option<&Layer>,
    ) -> Result<(), ConnectionError> {
        let frame = match layer {
            Some(layer) => frame::success(SASL_CALL, &Box::pin(layer.wrap(self.frame)).await?),
            None => self.frame,
        };
        Ok(writer.write_all(&frame).await?)
    }
}

async fn share_for(bytes: usize) -> Result<SemaphorePermit<'static>, Exception> {
    // Hadoop's client takes no more than this either (`ipc.maximum.response.length`).
    let limit = 2 * MAX_FRAME_BYTES as usize;
    if bytes > limit {
        return Err(Exception::yarn(format!(
            "the answer takes {bytes} bytes, and the limit is {limit}; ask for less"
        )));
    }
    // The client sends the call again, to another replica if there is one.
    let busy = |_| Exception::new(Exception::STANDBY, "too many large answers are under way");
    timeout(REPLY_BUDGET_TIMEOUT, LARGE_REPLIES.take(bytes as u32)).await.map_err(busy)
}
