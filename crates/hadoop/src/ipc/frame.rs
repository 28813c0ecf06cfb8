//! Frames: a 4-byte length, then protobuf messages, each behind its own length.

use std::io;

use bytes::{Buf, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{ConnectionError, Exception};
use crate::proto::common::{
    RpcResponseHeader, RpcSasl,
    rpc_response_header::{RpcErrorCode, RpcStatus},
    rpc_sasl::SaslState,
};

/// A connection opens with these, the version, a service class and one of the `AUTH_` bytes.
pub const MAGIC: &[u8; 4] = b"hrpc";
pub const VERSION: u8 = 9;
pub const AUTH_NONE: u8 = 0;
pub const AUTH_SASL: u8 = 0xdf;

/// An exception may quote the request, and then waits for its reader outside any budget.
const MAX_MESSAGE_BYTES: usize = 8 << 10;

/// Call ids below zero mark frames that are not calls.
pub const CONTEXT_CALL: i32 = -3;
pub const PING_CALL: i32 = -4;
pub const SASL_CALL: i32 = -33;

/// The largest frame of a call or an answer.
pub const MAX_FRAME_BYTES: u32 = 64 << 20;

/// The messages of a received frame, to be taken in order.
pub struct Frame(Bytes);

impl From<Vec<u8>> for Frame {
    fn from(body: Vec<u8>) -> Self {
        Self(body.into())
    }
}

impl From<Bytes> for Frame {
    fn from(body: Bytes) -> Self {
        Self(body)
    }
}

impl Frame {
    pub async fn read(
        stream: &mut (impl AsyncRead + Unpin),
        limit: u32,
    ) -> Result<Self, ConnectionError> {
        let length = Self::read_length(stream, limit).await?;
        Ok(Self::read_body(stream, length).await?)
    }

    pub async fn read_length(
        stream: &mut (impl AsyncRead + Unpin),
        limit: u32,
    ) -> Result<u32, ConnectionError> {
        Ok(within(stream.read_u32().await?, limit)?)
    }

    /// Takes memory as the bytes arrive, not on the word of `length`.
    pub async fn read_body(stream: &mut (impl AsyncRead + Unpin), length: u32) -> io::Result<Self> {
        let mut body = Vec::with_capacity(length.min(4096) as usize);
        if stream.take(length.into()).read_to_end(&mut body).await? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self(body.into()))
    }

    pub fn take<M: Message + Default>(&mut self) -> Result<M, Exception> {
        let message = self.take_encoded()?;
        triply_proto::parts::check(&message).map_err(Exception::protocol)?;
        M::decode(message).map_err(Exception::protocol)
    }

    pub fn take_encoded(&mut self) -> Result<Bytes, Exception> {
        match prost::decode_length_delimiter(&mut self.0) {
            Ok(length) if length <= self.0.remaining() => Ok(self.0.split_to(length)),
            _ => Err(Exception::protocol("a frame ends in the middle of a message")),
        }
    }
}

/// A frame's announced length, unless it is too large.
pub fn within(length: u32, limit: u32) -> Result<u32, Exception> {
    if length > limit {
        let problem = format!("a frame of {length} bytes exceeds the limit of {limit}");
        return Err(Exception::protocol(problem));
    }
    Ok(length)
}

impl RpcSasl {
    pub(super) fn new(state: SaslState, token: Option<Vec<u8>>) -> Self {
        Self { state: state.into(), token: token.map(Into::into), auths: Vec::new() }
    }
}

/// Frames messages that are already encoded.
pub fn encode(messages: &[&[u8]]) -> Vec<u8> {
    let length: usize = messages
        .iter()
        .map(|message| prost::length_delimiter_len(message.len()) + message.len())
        .sum();
    let mut frame = Vec::with_capacity(4 + length);
    frame.extend((length as u32).to_be_bytes());
    for message in messages {
        prost::encoding::encode_varint(message.len() as u64, &mut frame);
        frame.extend_from_slice(message);
    }
    frame
}

pub fn success(call_id: i32, message: &[u8]) -> Vec<u8> {
    let header = RpcResponseHeader { call_id: call_id as u32, ..Default::default() };
    encode(&[&header.encode_to_vec(), message])
}

/// `Error` fails one call, and `Fatal` the whole connection.
pub fn failure(call_id: i32, status: RpcStatus, exception: &Exception) -> Vec<u8> {
    let code = match status {
        RpcStatus::Fatal if exception.class == Exception::PROTOCOL => {
            RpcErrorCode::FatalInvalidRpcHeader
        }
        RpcStatus::Fatal => RpcErrorCode::FatalUnauthorized,
        _ => RpcErrorCode::ErrorApplication,
    };
    let mut message = exception.message.clone();
    triply_model::limits::cut(&mut message, MAX_MESSAGE_BYTES);
    let header = RpcResponseHeader {
        call_id: call_id as u32,
        error_detail: Some(code.into()),
        status: status.into(),
        exception_class_name: Some(exception.class.clone()),
        error_msg: Some(message),
    };
    encode(&[&header.encode_to_vec()])
}
