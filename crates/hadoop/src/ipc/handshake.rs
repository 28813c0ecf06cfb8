//! The server's side of a connection's opening: preamble, SASL if the client asks, then its context.

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use triply_auth::kerberos::{Accepted, Authenticated, Kerberos, Protection};

use super::{
    ConnectionError, Credential, Exception, Handler, Peer,
    digest::{self, Exchange},
    digest_layer::Side,
    exception::no_common_protection,
    frame::{self, AUTH_NONE, AUTH_SASL, CONTEXT_CALL, Frame, MAGIC, SASL_CALL, VERSION},
    gssapi,
    incoming::{Incoming, MAX_OPENING_BYTES},
    layer::Layer,
};
use crate::proto::common::{
    IpcConnectionContext, RpcRequestHeader, RpcSasl, UserInformation,
    rpc_sasl::{SaslAuth, SaslState},
};

/// What SASL has proved.
enum Proof {
    Nothing,
    Token { identifier: Vec<u8> },
    Kerberos(Authenticated),
}

/// Leaves the agreed security layer, if there is one, in `incoming`.
pub async fn accept<H: Handler>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    incoming: &mut Incoming,
    peer: Peer,
    handler: &H,
) -> Result<H::Caller, ConnectionError> {
    let mut preamble = [0; 7];
    stream.read_exact(&mut preamble).await?;
    let (proof, layer) = match preamble.strip_prefix(MAGIC) {
        Some([VERSION, _, AUTH_NONE]) => allow_simple(handler)?,
        Some([VERSION, _, AUTH_SASL]) => negotiate(&mut Rounds(stream), handler).await?,
        _ => return Err(Exception::protocol("this port speaks version 9 of Hadoop's IPC").into()),
    };
    *incoming = Incoming::new(layer);
    let context: IpcConnectionContext = expect(incoming.opening(stream).await?, CONTEXT_CALL)?;
    let UserInformation { effective_user, real_user } = context.user_info;
    let real_user = real_user.filter(|name| !name.is_empty());
    let credential = match proof {
        Proof::Nothing => {
            Credential::Simple { user: effective_user.unwrap_or_default(), real_user }
        }
        Proof::Token { identifier } => Credential::Token { identifier },
        Proof::Kerberos(client) => {
            let is_another = |user: &String| !user.is_empty() && user != client.principal();
            Credential::Kerberos { proxy_for: effective_user.filter(is_another), client }
        }
    };
    Ok(handler.admit(credential, peer).await?)
}

fn allow_simple(handler: &impl Handler) -> Result<(Proof, Option<Layer>), Exception> {
    if handler.kerberos().is_none() {
        return Ok((Proof::Nothing, None));
    }
    // Hadoop's own words come first, since they are what users search for.
    Err(Exception::new(
        Exception::ACCESS_CONTROL,
        "SIMPLE authentication is not enabled.  Available:[TOKEN, KERBEROS]; set hadoop.security.authentication to kerberos, and run kinit",
    ))
}

/// The messages that SASL exchanges, until one side is satisfied or refuses.
struct Rounds<'a, S>(&'a mut S);

impl<S: AsyncRead + AsyncWrite + Unpin> Rounds<'_, S> {
    async fn receive(&mut self) -> Result<RpcSasl, ConnectionError> {
        Ok(expect(Frame::read(self.0, MAX_OPENING_BYTES).await?, SASL_CALL)?)
    }

    async fn send(&mut self, message: RpcSasl) -> Result<(), ConnectionError> {
        Ok(self.0.write_all(&frame::success(SASL_CALL, &message.encode_to_vec())).await?)
    }

    /// Returns the client's response.
    async fn challenge(&mut self, token: Vec<u8>) -> Result<Bytes, ConnectionError> {
        self.send(RpcSasl::new(SaslState::Challenge, Some(token))).await?;
        Ok(self.receive().await?.token.unwrap_or_default())
    }
}

async fn negotiate(
    rounds: &mut Rounds<'_, impl AsyncRead + AsyncWrite + Unpin>,
    handler: &impl Handler,
) -> Result<(Proof, Option<Layer>), ConnectionError> {
    let _negotiate = rounds.receive().await?;
    let (nonce, kerberos) = (digest::nonce(), handler.kerberos());
    let protection = kerberos.map_or(&[Protection::Authentication][..], Kerberos::protection);
    let token = SaslAuth {
        method: "TOKEN".into(),
        mechanism: "DIGEST-MD5".into(),
        protocol: Some(String::new()),
        server_id: Some(digest::REALM.into()),
        challenge: Some(digest::challenge(&nonce, protection).into()),
    };
    // A client that holds any token at all asks for SASL, even if none is for this protocol.
    let simple = || SaslAuth { method: "SIMPLE".into(), ..Default::default() };
    let auths = vec![token, kerberos.map_or_else(simple, kerberos_offer)];
    rounds.send(RpcSasl { auths, ..RpcSasl::new(SaslState::Negotiate, None) }).await?;

    let choice = rounds.receive().await?;
    match (choice.auths.first().map_or("", |auth| &auth.method), kerberos) {
        ("SIMPLE", _) => Ok(allow_simple(handler)?),
        ("TOKEN", _) => by_token(rounds, choice.token(), nonce, protection, handler).await,
        ("KERBEROS", Some(kerberos)) => by_kerberos(rounds, choice.token(), kerberos).await,
        _ => Err(Exception::new(Exception::ACCESS_CONTROL, "that method was not offered").into()),
    }
}

/// The client builds the server's principal from this, and compares it with the one that it expects.
fn kerberos_offer(kerberos: &Kerberos) -> SaslAuth {
    let name = kerberos.principal().split('@').next().unwrap_or_default();
    let (service, host) = name.split_once('/').unwrap_or((name, ""));
    SaslAuth {
        method: "KERBEROS".into(),
        mechanism: "GSSAPI".into(),
        protocol: Some(service.into()),
        server_id: Some(host.into()),
        challenge: None,
    }
}

async fn by_token(
    rounds: &mut Rounds<'_, impl AsyncRead + AsyncWrite + Unpin>,
    response: &[u8],
    nonce: String,
    offered: &[Protection],
    handler: &impl Handler,
) -> Result<(Proof, Option<Layer>), ConnectionError> {
    let (exchange, proof) = Exchange::receive(response, nonce, offered)?;
    let password = handler.password(&exchange.identifier).await?;
    if !exchange.is_proved_by(&proof, &password) {
        let reason = "the token was not issued by this cluster";
        return Err(Exception::new(Exception::INVALID_TOKEN, reason).into());
    }
    let confirmation = exchange.confirmation(&password).into_bytes();
    rounds.send(RpcSasl::new(SaslState::Success, Some(confirmation))).await?;
    let layer = exchange.layer(&password, Side::Server);
    Ok((Proof::Token { identifier: exchange.identifier }, layer))
}

async fn by_kerberos(
    rounds: &mut Rounds<'_, impl AsyncRead + AsyncWrite + Unpin>,
    ticket: &[u8],
    kerberos: &Kerberos,
) -> Result<(Proof, Option<Layer>), ConnectionError> {
    let Accepted { client, reply, mut context } =
        kerberos.accept(ticket).await.map_err(Exception::from)?;
    if !reply.is_empty() {
        rounds.challenge(reply).await?;
    }
    let offered = kerberos.protection();
    let choice = rounds.challenge(gssapi::announce(&mut context, offered)?).await?;
    let protection = match gssapi::read(&mut context, &choice)?[..] {
        [chosen] if offered.contains(&chosen) => chosen,
        ref chosen => return Err(no_common_protection(chosen, offered).into()),
    };
    rounds.send(RpcSasl::new(SaslState::Success, None)).await?;
    Ok((Proof::Kerberos(client), gssapi::layer(context, protection)))
}

fn expect<M: Message + Default>(mut frame: Frame, call_id: i32) -> Result<M, Exception> {
    match frame.take::<RpcRequestHeader>()?.call_id {
        id if id == call_id => frame.take(),
        id => Err(Exception::protocol(format!("call {id} arrived where call {call_id} was due"))),
    }
}
