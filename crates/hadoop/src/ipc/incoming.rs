//! The frames that a server receives: read within its memory budgets, and unwrapped if need be.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::SemaphorePermit,
    time::timeout,
};

use super::{
    ConnectionError, Exception,
    budget::Budget,
    frame::{Frame, MAX_FRAME_BYTES, SASL_CALL},
    layer::{Layer, Unwrapped, not_wrapped},
};
use crate::proto::common::RpcRequestHeader;

/// For the opening exchange, and for each frame to cross in either direction.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);
/// A Hadoop client pings each minute while it waits, and hangs up when it is idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// The largest frame from a peer that is not yet admitted. Active Directory's tickets list groups.
pub const MAX_OPENING_BYTES: u32 = 64 << 10;
/// How much a token may hold beyond the end of a frame. SASL agrees on tokens of half this size.
const MAX_AHEAD_BYTES: usize = 128 << 10;

/// Requests in progress in this process take their size from one of two budgets, so that a few
/// huge or stalled frames cannot hold up heartbeats.
static SMALL_REQUESTS: Budget = Budget::new(64 << 20);
static LARGE_REQUESTS: Budget = Budget::new(2 * MAX_FRAME_BYTES as usize);
const MAX_SMALL_BYTES: u32 = 16 << 10;
/// What a call costs beyond its frame.
const CALL_OVERHEAD_BYTES: u32 = 2 << 10;

/// A frame, and the share of a budget that it holds.
type Charged = (Frame, SemaphorePermit<'static>);

#[derive(Default)]
pub struct Incoming {
    layer: Option<Layer>,
    unwrapped: Unwrapped,
}

impl Incoming {
    pub fn new(layer: Option<Layer>) -> Self {
        Self { layer, unwrapped: Unwrapped::default() }
    }

    pub fn layer(&self) -> Option<Layer> {
        self.layer.clone()
    }

    /// The first frame after SASL.
    pub async fn opening(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Result<Frame, ConnectionError> {
        let Some(layer) = self.layer() else { return Frame::read(reader, MAX_OPENING_BYTES).await };
        loop {
            if let Some(frame) = self.unwrapped.take_frame(MAX_OPENING_BYTES)? {
                return Ok(frame);
            }
            // Java sends the first call in the same token, if both fit one buffer.
            self.add(&layer, Frame::read(reader, 2 * MAX_OPENING_BYTES).await?).await?;
        }
    }

    /// `None` once the peer has hung up.
    pub async fn next(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Result<Option<Charged>, ConnectionError> {
        match self.layer() {
            None => next_on_wire(reader).await,
            // Boxed, so that plain connections do not each keep the room for it.
            Some(layer) => Box::pin(self.next_unwrapped(&layer, reader)).await,
        }
    }

    async fn next_unwrapped(
        &mut self,
        layer: &Layer,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Result<Option<Charged>, ConnectionError> {
        let mut token_share = None;
        loop {
            let held_bytes = self.unwrapped.held_bytes();
            if let Some(frame) = self.take_frame()? {
                let share = match token_share {
                    Some(share) => share,
                    None => SMALL_REQUESTS.take(held_bytes as u32 + CALL_OVERHEAD_BYTES).await,
                };
                return Ok(Some((frame, share)));
            }
            // A peer that stalls between two tokens must hold nothing that others wait for.
            drop(token_share);
            if held_bytes > MAX_SMALL_BYTES as usize {
                let rest = LARGE_REQUESTS.transfer(self.gather_large(layer, reader));
                return timeout(TRANSFER_TIMEOUT, rest).await?.map(Some);
            }
            let Some((token, share)) = next_on_wire(reader).await? else { return Ok(None) };
            self.add(layer, token).await?;
            token_share = Some(share);
        }
    }

    /// Completes a large frame that comes in several tokens.
    async fn gather_large(
        &mut self,
        layer: &Layer,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Result<Charged, ConnectionError> {
        let mut share = LARGE_REQUESTS.take(self.unwrapped.held_bytes() as u32).await;
        loop {
            let hung_up = || io::Error::from(io::ErrorKind::UnexpectedEof);
            let (token, token_share) = next_on_wire(reader).await?.ok_or_else(hung_up)?;
            let added_bytes = self.add(layer, token).await?;
            drop(token_share);
            share.merge(LARGE_REQUESTS.take(added_bytes as u32).await);
            if let Some(frame) = self.take_frame()? {
                return Ok((frame, share));
            }
        }
    }

    fn take_frame(&mut self) -> Result<Option<Frame>, Exception> {
        let frame = self.unwrapped.take_frame(MAX_FRAME_BYTES)?;
        if frame.is_some() && self.unwrapped.held_bytes() > MAX_AHEAD_BYTES {
            return Err(Exception::protocol("one wrapped message holds too many frames"));
        }
        Ok(frame)
    }

    /// Returns how many bytes the token held.
    async fn add(&mut self, layer: &Layer, mut token: Frame) -> Result<usize, Exception> {
        if token.take::<RpcRequestHeader>()?.call_id != SASL_CALL {
            return Err(not_wrapped());
        }
        let plain = layer.unwrap(token.take()?).await?;
        let bytes = plain.len();
        self.unwrapped.push(plain);
        Ok(bytes)
    }
}

async fn next_on_wire(
    reader: &mut (impl AsyncRead + Unpin),
) -> Result<Option<Charged>, ConnectionError> {
    let length = match timeout(IDLE_TIMEOUT, Frame::read_length(reader, MAX_FRAME_BYTES)).await? {
        Err(ConnectionError::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
            return Ok(None);
        }
        length => length?,
    };
    Ok(Some(timeout(TRANSFER_TIMEOUT, read_within_budget(reader, length)).await??))
}

/// Bytes are charged once they have arrived, so a length that is only announced costs nothing.
async fn read_within_budget(
    reader: &mut (impl AsyncRead + Unpin),
    length: u32,
) -> io::Result<Charged> {
    if length <= MAX_SMALL_BYTES {
        let frame = Frame::read_body(reader, length).await?;
        return Ok((frame, SMALL_REQUESTS.take(length + CALL_OVERHEAD_BYTES).await));
    }
    // Boxed, so that thousands of open connections do not each keep the room for it.
    Box::pin(read_large(reader, length)).await
}

async fn read_large(reader: &mut (impl AsyncRead + Unpin), length: u32) -> io::Result<Charged> {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::Message;

    use super::super::digest_layer::{DigestLayer, Side};
    use super::super::frame;
    use super::*;

    fn layer(side: Side) -> Layer {
        Layer::digest(DigestLayer::new(b"session", side, false))
    }

    fn outer_frame(call_id: i32, message: &[u8]) -> Vec<u8> {
        let header = RpcRequestHeader { call_id, ..Default::default() };
        frame::encode(&[&header.encode_to_vec(), message])
    }

    /// These messages, a frame each, in tokens of `token_bytes`.
    async fn wire(messages: &[Vec<u8>], token_bytes: usize) -> Vec<u8> {
        let plain: Vec<_> = messages.iter().flat_map(|each| frame::encode(&[each])).collect();
        let (client, mut wire) = (layer(Side::Client), Vec::new());
        for token in plain.chunks(token_bytes) {
            wire.extend(outer_frame(SASL_CALL, &client.wrap(token.into()).await.unwrap()));
        }
        wire
    }

    /// The messages that the server takes from `wire`, and why it stopped early, if it did.
    async fn received(mut wire: &[u8]) -> (Vec<Vec<u8>>, Option<String>) {
        let (mut incoming, mut messages) = (Incoming::new(Some(layer(Side::Server))), Vec::new());
        loop {
            match incoming.next(&mut wire).await {
                Ok(Some((mut frame, _))) => messages.push(frame.take_encoded().unwrap().into()),
                ended => return (messages, ended.err().map(|error| error.to_string())),
            }
        }
    }

    fn run<T>(test: impl Future<Output = T>) -> T {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(test)
    }

    #[tokio::test]
    async fn a_large_frame_may_come_in_one_token_or_in_many() {
        let messages = [vec![1; 10], vec![2; 200_000], vec![3; 10]];
        for token_bytes in [9000, 64 << 10, usize::MAX] {
            let messages = &messages[usize::from(token_bytes == usize::MAX)..];
            assert!(received(&wire(messages, token_bytes).await).await == (messages.into(), None));
        }
        let (_, refusal) = received(&wire(&messages, usize::MAX).await).await;
        assert!(refusal.unwrap().contains("too many frames"));
    }

    #[tokio::test]
    async fn a_plain_call_on_a_protected_connection_is_refused() {
        let (messages, refusal) = received(&outer_frame(1, b"")).await;
        assert!(messages.is_empty() && refusal.unwrap().contains("not wrapped"));
    }

    proptest! {
        #[test]
        fn frames_do_not_depend_on_where_tokens_end(messages: [Vec<u8>; 3], token_bytes in 3..400_usize) {
            let arrived = run(async { received(&wire(&messages, token_bytes).await).await });
            prop_assert_eq!(arrived, (messages.into(), None));
        }

        #[test]
        fn damage_never_yields_a_frame_that_was_not_sent(
            messages: [Vec<u8>; 3],
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            let mut wire = run(wire(&messages, 50));
            for (place, byte) in damage {
                *place.get_mut(&mut wire) = byte;
            }
            prop_assert!(messages.starts_with(&run(received(&wire)).0));
        }
    }
}
