//! The server's side of a connection's opening: preamble, SASL if the client asks, then its context.

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    ConnectionError, Credential, Exception, Handler, Peer,
    digest::{self, Exchange},
    frame::{self, AUTH_NONE, AUTH_SASL, CONTEXT_CALL, Frame, MAGIC, SASL_CALL, VERSION},
};
use crate::proto::common::{
    IpcConnectionContext, RpcRequestHeader, RpcSasl,
    rpc_sasl::{SaslAuth, SaslState},
};

/// The largest frame from a peer that is not yet admitted.
const MAX_OPENING_BYTES: u32 = 8 << 10;

pub async fn accept<H: Handler>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    peer: Peer,
    handler: &H,
) -> Result<H::Caller, ConnectionError> {
    let mut preamble = [0; 7];
    stream.read_exact(&mut preamble).await?;
    let identifier = match preamble.strip_prefix(MAGIC) {
        Some([VERSION, _, AUTH_NONE]) => None,
        Some([VERSION, _, AUTH_SASL]) => negotiate(stream, handler).await?,
        _ => return Err(Exception::protocol("this port speaks version 9 of Hadoop's IPC").into()),
    };
    let context: IpcConnectionContext = expect(stream, CONTEXT_CALL).await?;
    let credential = match identifier {
        Some(identifier) => Credential::Token { identifier },
        None => Credential::Simple { user: context.user_info.effective_user.unwrap_or_default() },
    };
    Ok(handler.admit(credential, peer).await?)
}

/// Returns the identifier of the token that the client proved it holds, if it chose to use one.
async fn negotiate(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    handler: &impl Handler,
) -> Result<Option<Vec<u8>>, ConnectionError> {
    let _negotiate: RpcSasl = expect(stream, SASL_CALL).await?;
    let nonce = digest::nonce();
    let token = SaslAuth {
        method: "TOKEN".into(),
        mechanism: "DIGEST-MD5".into(),
        protocol: Some(String::new()),
        server_id: Some(digest::REALM.into()),
        challenge: Some(digest::challenge(&nonce).into()),
    };
    // A client that holds any token at all asks for SASL, even if none is for this protocol.
    let simple = SaslAuth { method: "SIMPLE".into(), ..Default::default() };
    let offer =
        RpcSasl { state: SaslState::Negotiate.into(), token: None, auths: vec![token, simple] };
    stream.write_all(&frame::success(SASL_CALL, &offer.encode_to_vec())).await?;

    let choice: RpcSasl = expect(stream, SASL_CALL).await?;
    if choice.auths.first().is_some_and(|auth| auth.method == "SIMPLE") {
        return Ok(None);
    }
    let (exchange, proof) = Exchange::receive(choice.token(), nonce)?;
    let password = handler.password(&exchange.identifier).await?;
    if !exchange.is_proved_by(&proof, &password) {
        return Err(Exception::new(
            Exception::INVALID_TOKEN,
            "the token was not issued by this cluster",
        )
        .into());
    }
    let confirmation = Some(exchange.confirmation(&password).into());
    let success =
        RpcSasl { state: SaslState::Success.into(), token: confirmation, auths: Vec::new() };
    stream.write_all(&frame::success(SASL_CALL, &success.encode_to_vec())).await?;
    Ok(Some(exchange.identifier))
}

async fn expect<M: Message + Default>(
    stream: &mut (impl AsyncRead + Unpin),
    call_id: i32,
) -> Result<M, ConnectionError> {
    let mut frame = Frame::read(stream, MAX_OPENING_BYTES).await?;
    match frame.take::<RpcRequestHeader>()?.call_id {
        id if id == call_id => Ok(frame.take()?),
        id => {
            Err(Exception::protocol(format!("call {id} arrived where call {call_id} was due"))
                .into())
        }
    }
}
