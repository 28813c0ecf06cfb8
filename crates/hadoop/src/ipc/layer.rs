//! SASL's security layer: what signs or encrypts a connection once its peers are authenticated.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use triply_auth::kerberos::{Context, GssError};

use super::Exception;
use super::digest_layer::DigestLayer;
use super::frame::{self, Frame};
use crate::proto::common::{RpcSasl, rpc_sasl::SaslState};

/// A larger message takes long enough to hold up the other calls on its thread.
const MAX_INLINE_BYTES: usize = 32 << 10;

enum Mechanism {
    Digest(Box<DigestLayer>),
    Gssapi { context: Context, encrypt: bool },
}

/// Shared by the two directions of one connection. Each must keep its own messages in order.
#[derive(Clone)]
pub struct Layer(Arc<Mutex<Mechanism>>);

impl Layer {
    pub fn digest(layer: DigestLayer) -> Self {
        Self(Arc::new(Mutex::new(Mechanism::Digest(Box::new(layer)))))
    }

    pub fn gssapi(context: Context, encrypt: bool) -> Self {
        Self(Arc::new(Mutex::new(Mechanism::Gssapi { context, encrypt })))
    }

    /// The encoded `RpcSasl` that carries `plain`. Java ignores the agreed buffer size, and so does this.
    pub async fn wrap(&self, plain: Vec<u8>) -> Result<Vec<u8>, Exception> {
        let wrap = |mechanism: &mut Mechanism, plain: &[u8]| match mechanism {
            Mechanism::Digest(layer) => layer.wrap(plain),
            Mechanism::Gssapi { context, encrypt } => Ok(context.wrap(plain, *encrypt)?),
        };
        let token = Some(self.run(plain.into(), wrap).await?.into());
        Ok(RpcSasl { state: SaslState::Wrap.into(), token, auths: Vec::new() }.encode_to_vec())
    }

    pub async fn unwrap(&self, message: RpcSasl) -> Result<Vec<u8>, Exception> {
        if message.state != SaslState::Wrap as i32 {
            return Err(not_wrapped());
        }
        let unwrap = |mechanism: &mut Mechanism, token: &[u8]| match mechanism {
            Mechanism::Digest(layer) => layer.unwrap(token),
            Mechanism::Gssapi { context, encrypt } => Ok(context.unwrap(token, *encrypt)?),
        };
        self.run(message.token.unwrap_or_default(), unwrap).await
    }

    async fn run(
        &self,
        input: Bytes,
        work: fn(&mut Mechanism, &[u8]) -> Result<Vec<u8>, Exception>,
    ) -> Result<Vec<u8>, Exception> {
        let mut mechanism = self.0.clone().lock_owned().await;
        if input.len() <= MAX_INLINE_BYTES {
            return work(&mut mechanism, &input);
        }
        spawn_blocking(move || work(&mut mechanism, &input)).await.map_err(Exception::protocol)?
    }
}

pub fn not_wrapped() -> Exception {
    Exception::new(Exception::SASL, "a message on a protected connection is not wrapped")
}

impl From<GssError> for Exception {
    fn from(error: GssError) -> Self {
        Self::new(Self::SASL, format!("Kerberos failed: {error}"))
    }
}

/// Unwrapped bytes. They are a stream of frames, whose ends need not be those of the tokens.
#[derive(Default)]
pub struct Unwrapped(BytesMut);

impl Unwrapped {
    pub fn push(&mut self, plain: Vec<u8>) {
        if self.0.is_empty() {
            self.0 = Bytes::from(plain).into();
        } else {
            self.0.extend_from_slice(&plain);
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.0.len()
    }

    /// The next frame, if all of it is here.
    pub fn take_frame(&mut self, limit: u32) -> Result<Option<Frame>, Exception> {
        let Some((length, has_arrived)) = self.next_frame() else { return Ok(None) };
        let length = frame::within(length, limit)? as usize;
        if !has_arrived {
            return Ok(None);
        }
        self.0.advance(size_of::<u32>());
        let frame = self.0.split_to(length).freeze();
        // What is left must not keep the memory of a large frame, nor wait with that of small ones.
        if length > MAX_INLINE_BYTES || !matches!(self.next_frame(), Some((_, true))) {
            self.0 = BytesMut::from(&self.0[..]);
        }
        Ok(Some(frame.into()))
    }

    /// Its length, and whether all of it is here.
    fn next_frame(&self) -> Option<(u32, bool)> {
        let (length, rest) = self.0.split_first_chunk()?;
        let length = u32::from_be_bytes(*length);
        Some((length, rest.len() >= length as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_does_not_keep_the_frames_before_it() {
        let frame = |length: u32| [&length.to_be_bytes()[..], &vec![7; length as usize]].concat();
        let (small, large) = (frame(10), frame(1 << 20));
        for (first, rest) in [(&large, &small[..]), (&small, &small[..2]), (&small, &small[..9])] {
            let mut unwrapped = Unwrapped::default();
            unwrapped.push([first, rest].concat());
            let allocation = unwrapped.0.as_ptr_range();
            assert!(unwrapped.take_frame(u32::MAX).unwrap().is_some());
            assert_eq!(unwrapped.0, rest);
            assert!(!allocation.contains(&unwrapped.0.as_ptr()));
        }
    }
}
