//! Calls a Hadoop server, one call at a time.

use std::{
    sync::atomic::{AtomicI32, Ordering},
    time::Duration,
};

use bytes::Bytes;
use prost::Message;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::{TcpStream, ToSocketAddrs},
    time::timeout,
};
use triply_auth::kerberos::{Kerberos, Protection};

use super::{
    ConnectionError, Exception,
    digest::Exchange,
    digest_layer::Side,
    exception::no_common_protection,
    frame::{
        self, AUTH_NONE, AUTH_SASL, CONTEXT_CALL, Frame, MAGIC, MAX_FRAME_BYTES, SASL_CALL, VERSION,
    },
    gssapi,
    layer::{Layer, Unwrapped, not_wrapped},
};
use crate::proto::common::{
    IpcConnectionContext, RequestHeader, RpcRequestHeader, RpcResponseHeader, RpcSasl,
    UserInformation,
    rpc_response_header::RpcStatus,
    rpc_sasl::{SaslAuth, SaslState},
};

/// For connecting, and for each call.
const TIMEOUT: Duration = Duration::from_secs(60);

/// As in Hadoop, ids rise across a process's connections, so a server can order its calls.
static NEXT_CALL: AtomicI32 = AtomicI32::new(1);

#[derive(Clone, Copy)]
pub enum Login<'a> {
    Simple {
        user: &'a str,
    },
    SimpleProxy {
        user: &'a str,
        real_user: &'a str,
    },
    Token {
        identifier: &'a [u8],
        password: &'a [u8],
    },
    /// `server` is the principal that the peer must prove itself to be.
    Kerberos {
        own: &'a Kerberos,
        server: &'a str,
        proxy_for: Option<&'a str>,
    },
}

/// One connection. After an I/O error, or a call that was dropped, open another.
pub struct Client {
    stream: BufReader<TcpStream>,
    protocol: &'static str,
    client_id: Bytes,
    layer: Option<Layer>,
    unwrapped: Unwrapped,
}

impl Client {
    /// With the strongest protection that the server offers, even if that is none.
    pub async fn connect(
        address: impl ToSocketAddrs,
        protocol: &'static str,
        login: Login<'_>,
    ) -> Result<Self, ConnectionError> {
        Self::connect_with(address, protocol, login, &Protection::ALL).await
    }

    /// With the first of `protection` that the server offers. Simple authentication has none.
    pub async fn connect_with(
        address: impl ToSocketAddrs,
        protocol: &'static str,
        login: Login<'_>,
        protection: &[Protection],
    ) -> Result<Self, ConnectionError> {
        let stream = timeout(TIMEOUT, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        let stream = BufReader::with_capacity(512, stream);
        let client_id = Bytes::from_owner(rand::random::<[u8; 16]>());
        let mut client =
            Self { stream, protocol, client_id, layer: None, unwrapped: Unwrapped::default() };
        timeout(TIMEOUT, Box::pin(client.open(login, protection))).await??;
        Ok(client)
    }

    pub async fn call<Response: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<Response, ConnectionError> {
        let header = RequestHeader {
            method_name: method.into(),
            declaring_class_protocol_name: self.protocol.into(),
            client_protocol_version: 1,
        };
        let call_id = NEXT_CALL.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        let (header, request) = (header.encode_to_vec(), request.encode_to_vec());
        timeout(TIMEOUT, self.exchange(call_id, &[&header, &request])).await?
    }

    async fn open(
        &mut self,
        login: Login<'_>,
        wanted: &[Protection],
    ) -> Result<(), ConnectionError> {
        let auth = match login {
            Login::Simple { .. } | Login::SimpleProxy { .. } => AUTH_NONE,
            Login::Token { .. } | Login::Kerberos { .. } => AUTH_SASL,
        };
        self.stream.write_all(&[&MAGIC[..], &[VERSION, 0, auth]].concat()).await?;
        let (user, real_user) = match login {
            Login::Simple { user } => (Some(user), None),
            Login::SimpleProxy { user, real_user } => (Some(user), Some(real_user)),
            Login::Token { identifier, password } => {
                self.layer = self.prove_token(identifier, password, wanted).await?;
                (None, None)
            }
            Login::Kerberos { own, server, proxy_for } => {
                self.layer = self.prove_ticket(own, server, wanted).await?;
                (proxy_for, None)
            }
        };
        let (effective_user, real_user) = (user.map(Into::into), real_user.map(Into::into));
        let context = IpcConnectionContext {
            user_info: UserInformation { effective_user, real_user },
            protocol: self.protocol.into(),
        };
        self.send(CONTEXT_CALL, &[&context.encode_to_vec()]).await
    }

    async fn prove_token(
        &mut self,
        identifier: &[u8],
        password: &[u8],
        wanted: &[Protection],
    ) -> Result<Option<Layer>, ConnectionError> {
        let offer = self.offer_of("TOKEN").await?;
        let exchange = Exchange::begin(offer.challenge(), identifier, wanted)?;
        let success = self.initiate(offer, exchange.response(password).into()).await?;
        if success.token() != exchange.confirmation(password).as_bytes() {
            return Err(Exception::protocol("the server does not know the token's password").into());
        }
        Ok(exchange.layer(password, Side::Client))
    }

    /// The ticket is for `server`, whichever principal the peer names in its offer.
    async fn prove_ticket(
        &mut self,
        own: &Kerberos,
        server: &str,
        wanted: &[Protection],
    ) -> Result<Option<Layer>, ConnectionError> {
        let offer = self.offer_of("KERBEROS").await?;
        let (initiation, ticket) = own.initiate(server).await.map_err(Exception::from)?;
        let reply = self.initiate(offer, ticket).await?;
        let mut context = initiation.finish(reply.token()).map_err(Exception::from)?;
        let levels = self.round(RpcSasl::new(SaslState::Response, Some(Vec::new()))).await?;
        let offered = gssapi::read(&mut context, levels.token())?;
        let protection = wanted.iter().find(|level| offered.contains(level));
        let protection = *protection.ok_or_else(|| no_common_protection(wanted, &offered))?;
        let choice = gssapi::announce(&mut context, &[protection])?;
        self.round(RpcSasl::new(SaslState::Response, Some(choice))).await?;
        Ok(gssapi::layer(context, protection))
    }

    async fn offer_of(&mut self, method: &str) -> Result<SaslAuth, ConnectionError> {
        let offers = self.round(RpcSasl::new(SaslState::Negotiate, None)).await?.auths;
        let missing = || Exception::protocol(format!("the server does not offer {method}"));
        Ok(offers.into_iter().find(|offer| offer.method == method).ok_or_else(missing)?)
    }

    async fn initiate(
        &mut self,
        offer: SaslAuth,
        token: Vec<u8>,
    ) -> Result<RpcSasl, ConnectionError> {
        let auths = vec![SaslAuth { challenge: None, ..offer }];
        self.round(RpcSasl { auths, ..RpcSasl::new(SaslState::Initiate, Some(token)) }).await
    }

    async fn round(&mut self, message: RpcSasl) -> Result<RpcSasl, ConnectionError> {
        self.exchange(SASL_CALL, &[&message.encode_to_vec()]).await
    }

    async fn exchange<M: Message + Default>(
        &mut self,
        call_id: i32,
        messages: &[&[u8]],
    ) -> Result<M, ConnectionError> {
        self.send(call_id, messages).await?;
        Ok(answer_in(self.receive().await?, call_id)?)
    }

    async fn receive(&mut self) -> Result<Frame, ConnectionError> {
        loop {
            if let Some(frame) = self.unwrapped.take_frame(MAX_FRAME_BYTES)? {
                return Ok(frame);
            }
            let frame = Frame::read(&mut self.stream, MAX_FRAME_BYTES).await?;
            let Some(layer) = &self.layer else { return Ok(frame) };
            // Anybody could have written a plain frame, so its exception is not passed on.
            let wrapped = answer_in(frame, SASL_CALL).map_err(|_| not_wrapped())?;
            self.unwrapped.push(layer.unwrap(wrapped).await?);
        }
    }

    async fn send(&mut self, call_id: i32, messages: &[&[u8]]) -> Result<(), ConnectionError> {
        let mut frame = self.frame(call_id, messages);
        if let Some(layer) = &self.layer {
            let wrapped = layer.wrap(frame).await?;
            frame = self.frame(SASL_CALL, &[&wrapped]);
        }
        Ok(self.stream.write_all(&frame).await?)
    }

    fn frame(&self, call_id: i32, messages: &[&[u8]]) -> Vec<u8> {
        let header =
            RpcRequestHeader { call_id, client_id: self.client_id.clone(), ..Default::default() };
        frame::encode(&[&[&header.encode_to_vec()[..]], messages].concat())
    }
}

fn answer_in<M: Message + Default>(mut frame: Frame, call_id: i32) -> Result<M, Exception> {
    let header: RpcResponseHeader = frame.take()?;
    if header.status != RpcStatus::Success as i32 {
        return Err(Exception::new(header.exception_class_name(), header.error_msg()));
    }
    if header.call_id != call_id as u32 {
        return Err(Exception::protocol("the server answered another call"));
    }
    frame.take()
}
