//! SASL with DIGEST-MD5, which `spark.authenticate` uses unless the auth engine is on.

use anyhow::{Context, Result, ensure};
use triply_auth::kerberos::Protection;
use triply_hadoop::ipc::digest::{self, Dialect, Exchange};
use triply_hadoop::ipc::digest_layer::{DigestLayer, Side};

use super::wire::Reader;

/// The first byte of its messages.
pub const TAG: u8 = 0xEA;
/// The client chooses, by `spark.authenticate.enableSaslEncryption`.
const OFFERED: [Protection; 2] = [Protection::Privacy, Protection::Authentication];
const MAX_TOKEN_BYTES: usize = 4096;

/// The server's side of one exchange.
#[derive(Default)]
pub struct Sasl {
    /// Of the challenge that awaits its response.
    nonce: Option<String>,
}

/// The application's id, and the token. The client's first token is empty.
pub fn parse(message: &[u8]) -> Result<(&str, &[u8])> {
    let mut fields = Reader(message);
    let (_tag, application, token) = (fields.byte()?, fields.text()?, fields.bytes()?);
    ensure!(token.len() <= MAX_TOKEN_BYTES, "a SASL token exceeds {MAX_TOKEN_BYTES} bytes");
    Ok((application, token))
}

impl Sasl {
    pub fn challenge(&mut self) -> Vec<u8> {
        digest::challenge(self.nonce.insert(digest::nonce()), &OFFERED).into()
    }

    /// The node's own proof, and the encryption if the client chose it.
    pub fn verify(
        &mut self,
        response: &[u8],
        secret: &[u8],
    ) -> Result<(Vec<u8>, Option<DigestLayer>)> {
        let nonce = self.nonce.take().context("a SASL response came before any challenge")?;
        let (mut exchange, proof) = Exchange::receive(response, nonce, &OFFERED)?;
        exchange.dialect = Dialect::Spark;
        ensure!(exchange.is_proved_by(&proof, secret), "Authentication failed.");
        Ok((exchange.confirmation(secret).into(), exchange.digest_layer(secret, Side::Server)))
    }
}
