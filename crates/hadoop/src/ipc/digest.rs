//! SASL DIGEST-MD5 (RFC 2831) as Hadoop uses it for tokens: authentication only, with no wrapping.

use std::{collections::HashMap, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use md5::{Digest, Md5};
use regex::Regex;
use subtle::ConstantTimeEq;

use super::Exception;

pub const REALM: &str = "default";
const URI: &str = "/default";
/// The nonce count: each nonce is used once.
const FIRST: &str = "00000001";

pub fn nonce() -> String {
    BASE64.encode(rand::random::<[u8; 24]>())
}

pub fn challenge(nonce: &str) -> String {
    format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#)
}

/// What both sides hash, together with the token's password.
pub struct Exchange {
    /// The token's identifier.
    pub identifier: Vec<u8>,
    nonce: String,
    client_nonce: String,
}

impl Exchange {
    /// The client's side of `challenge`.
    pub fn begin(challenge: &[u8], identifier: &[u8]) -> Result<Self, Exception> {
        let mut directives = Directives::parse(challenge);
        if !directives.take("qop")?.split(',').any(|protection| protection.trim() == "auth") {
            return Err(Exception::protocol(
                "the peer's hadoop.rpc.protection must include `authentication`",
            ));
        }
        Ok(Self {
            identifier: identifier.to_vec(),
            nonce: directives.take("nonce")?,
            client_nonce: nonce(),
        })
    }

    pub fn response(&self, password: &[u8]) -> String {
        let (user, proof) = (BASE64.encode(&self.identifier), self.proof("AUTHENTICATE", password));
        let Self { nonce, client_nonce, .. } = self;
        format!(
            "charset=utf-8,username=\"{user}\",realm=\"{REALM}\",nonce=\"{nonce}\",nc={FIRST},\
             cnonce=\"{client_nonce}\",digest-uri=\"{URI}\",response={proof},qop=auth"
        )
    }

    /// The server's side: the exchange that `response` describes, and the client's proof.
    /// The proof is checked against the server's own nonce, whichever one the client repeats.
    pub fn receive(response: &[u8], nonce: String) -> Result<(Self, String), Exception> {
        let mut directives = Directives::parse(response);
        let identifier =
            BASE64.decode(directives.take("username")?).map_err(Exception::protocol)?;
        let exchange = Self { identifier, nonce, client_nonce: directives.take("cnonce")? };
        Ok((exchange, directives.take("response")?))
    }

    pub fn is_proved_by(&self, proof: &str, password: &[u8]) -> bool {
        self.proof("AUTHENTICATE", password).as_bytes().ct_eq(proof.as_bytes()).into()
    }

    /// Shows the client that the server knows the password too.
    pub fn confirmation(&self, password: &[u8]) -> String {
        format!("rspauth={}", self.proof("", password))
    }

    fn proof(&self, method: &str, password: &[u8]) -> String {
        let account =
            format!("{}:{REALM}:{}", BASE64.encode(&self.identifier), BASE64.encode(password));
        digest(&account, &self.nonce, &self.client_nonce, &format!("{method}:{URI}"))
    }
}

fn digest(account: &str, nonce: &str, client_nonce: &str, request: &str) -> String {
    let session = Md5::new()
        .chain_update(Md5::digest(account))
        .chain_update(format!(":{nonce}:{client_nonce}"));
    let (session, request) = (hex::encode(session.finalize()), hex::encode(Md5::digest(request)));
    hex::encode(Md5::digest(format!("{session}:{nonce}:{FIRST}:{client_nonce}:auth:{request}")))
}

/// A list of `name=value` and `name="value"`. Hadoop's values are base64, so none has an escape.
struct Directives(HashMap<String, String>);

impl Directives {
    fn parse(text: &[u8]) -> Self {
        static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"([a-z-]+)=(?:"([^"]*)"|([^,"]*))"#).expect("the pattern is valid")
        });
        let text = String::from_utf8_lossy(text);
        let pairs = DIRECTIVE.captures_iter(&text).map(|found| found.extract().1);
        Self(pairs.map(|[name, value]| (name.to_owned(), value.to_owned())).collect())
    }

    fn take(&mut self, name: &str) -> Result<String, Exception> {
        self.0
            .remove(name)
            .ok_or_else(|| Exception::protocol(format!("a DIGEST-MD5 message lacks `{name}`")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn matches_the_example_in_rfc_2831() {
        let hash = |request| {
            digest("chris:elwood.innosoft.com:secret", "OA6MG9tEQGm2hh", "OA6MHXh6VqTrRk", request)
        };
        assert_eq!(
            hash("AUTHENTICATE:imap/elwood.innosoft.com"),
            "d388dad90d4bbd760a152321f2143af7"
        );
        assert_eq!(hash(":imap/elwood.innosoft.com"), "ea40f60335c427b5527b84dbabcdfffd");
    }

    proptest! {
        #[test]
        fn a_response_proves_one_password_for_one_nonce(identifier: Vec<u8>, password: [u8; 20], other: [u8; 21]) {
            let sent = nonce();
            let response = Exchange::begin(challenge(&sent).as_bytes(), &identifier)?.response(&password);
            let (exchange, proof) = Exchange::receive(response.as_bytes(), sent)?;
            prop_assert_eq!(&exchange.identifier, &identifier);
            prop_assert!(exchange.is_proved_by(&proof, &password));
            prop_assert!(!exchange.is_proved_by(&proof, &other));
            let (replayed, proof) = Exchange::receive(response.as_bytes(), nonce())?;
            prop_assert!(!replayed.is_proved_by(&proof, &password));
        }

        /// A right proof stands among the noise, so that only the checks keep it from passing.
        #[test]
        fn noise_proves_nothing(
            name in prop::sample::select(&["username", "cnonce", "response"][..]),
            kept in 0..32usize,
            noise in "[a-f0-9=é]{0,32}",
        ) {
            let sent = nonce();
            let genuine = Exchange::begin(challenge(&sent).as_bytes(), b"master")?.response(b"key");
            let passes = |response: &str| {
                let received = Exchange::receive(response.as_bytes(), sent.clone());
                received.is_ok_and(|(exchange, proof)| exchange.is_proved_by(&proof, b"key"))
            };
            let value = Directives::parse(genuine.as_bytes()).take(name)?;
            let prefix = &value[..kept.min(value.len() - 1)];
            prop_assert!(passes(&genuine));
            for forged in [prefix.to_owned(), format!("{prefix}{noise}")] {
                prop_assert_eq!(passes(&genuine.replace(&value, &forged)), forged == value);
            }
        }
    }
}
