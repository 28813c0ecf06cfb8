//! SASL DIGEST-MD5 (RFC 2831) as Hadoop uses it for tokens, and Spark for an application's secret.

use std::{collections::HashMap, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use md5::{Digest, Md5};
use regex::Regex;
use subtle::ConstantTimeEq;
use triply_auth::kerberos::Protection;

use super::Exception;
use super::digest_layer::{DigestLayer, Side};
use super::exception::no_common_protection;
use super::layer::Layer;

pub const REALM: &str = "default";
/// The nonce count: each nonce is used once.
const FIRST: &str = "00000001";
const CIPHER: &str = "3des";

pub fn nonce() -> String {
    BASE64.encode(rand::random::<[u8; 24]>())
}

pub fn challenge(nonce: &str, offered: &[Protection]) -> String {
    let (qops, cipher) = (Vec::from_iter(offered.iter().map(qop)).join(","), cipher_for(offered));
    format!(
        r#"realm="{REALM}",nonce="{nonce}",qop="{qops}",charset=utf-8,{cipher}algorithm=md5-sess"#
    )
}

fn qop(protection: &Protection) -> &'static str {
    match protection {
        Protection::Authentication => "auth",
        Protection::Integrity => "auth-int",
        Protection::Privacy => "auth-conf",
    }
}

fn cipher_for(levels: &[Protection]) -> String {
    let is_needed = levels.contains(&Protection::Privacy);
    if is_needed { format!("cipher=\"{CIPHER}\",") } else { String::new() }
}

/// Whose use of the mechanism it is.
#[derive(Clone, Copy)]
pub enum Dialect {
    Hadoop,
    Spark,
}

impl Dialect {
    fn uri(self) -> &'static str {
        match self {
            Self::Hadoop => "/default",
            Self::Spark => "null/default",
        }
    }

    /// Spark's base64 has lines of 76 characters.
    fn password_text(self, password: &[u8]) -> String {
        match self {
            Self::Hadoop => BASE64.encode(password),
            Self::Spark => {
                Vec::from_iter(password.chunks(57).map(|line| BASE64.encode(line))).join("\n")
            }
        }
    }
}

/// What both sides hash, together with the token's password.
pub struct Exchange {
    /// The token's identifier.
    pub identifier: Vec<u8>,
    pub dialect: Dialect,
    nonce: String,
    client_nonce: String,
    protection: Protection,
}

impl Exchange {
    /// The client's side of `challenge`. It takes the first of `wanted` that is on offer.
    pub fn begin(
        challenge: &[u8],
        identifier: &[u8],
        wanted: &[Protection],
    ) -> Result<Self, Exception> {
        let mut directives = Directives::parse(challenge);
        let offered = directives.take_protection();
        let protection = wanted.iter().find(|level| offered.contains(level));
        Ok(Self {
            identifier: identifier.to_vec(),
            dialect: Dialect::Hadoop,
            nonce: directives.take("nonce")?,
            client_nonce: nonce(),
            protection: *protection.ok_or_else(|| no_common_protection(wanted, &offered))?,
        })
    }

    pub fn response(&self, password: &[u8]) -> String {
        let (user, proof) = (BASE64.encode(&self.identifier), self.proof("AUTHENTICATE", password));
        let Self { nonce, client_nonce, protection, .. } = self;
        let (uri, qop, cipher) = (self.dialect.uri(), qop(protection), cipher_for(&[*protection]));
        format!(
            "charset=utf-8,username=\"{user}\",realm=\"{REALM}\",nonce=\"{nonce}\",nc={FIRST},\
             cnonce=\"{client_nonce}\",digest-uri=\"{uri}\",response={proof},{cipher}qop={qop}"
        )
    }

    /// The server's side: the exchange that `response` describes, and the client's proof.
    /// The proof is checked against the server's own nonce, whichever one the client repeats.
    pub fn receive(
        response: &[u8],
        nonce: String,
        offered: &[Protection],
    ) -> Result<(Self, String), Exception> {
        let mut directives = Directives::parse(response);
        let identifier =
            BASE64.decode(directives.take("username")?).map_err(Exception::protocol)?;
        let protection = match directives.take_protection()[..] {
            [chosen] if offered.contains(&chosen) => chosen,
            ref chosen => return Err(no_common_protection(chosen, offered)),
        };
        let client_nonce = directives.take("cnonce")?;
        let exchange =
            Self { identifier, dialect: Dialect::Hadoop, nonce, client_nonce, protection };
        Ok((exchange, directives.take("response")?))
    }

    pub fn is_proved_by(&self, proof: &str, password: &[u8]) -> bool {
        self.proof("AUTHENTICATE", password).as_bytes().ct_eq(proof.as_bytes()).into()
    }

    /// Shows the client that the server knows the password too.
    pub fn confirmation(&self, password: &[u8]) -> String {
        format!("rspauth={}", self.proof("", password))
    }

    pub(super) fn layer(&self, password: &[u8], side: Side) -> Option<Layer> {
        self.digest_layer(password, side).map(Layer::digest)
    }

    pub fn digest_layer(&self, password: &[u8], side: Side) -> Option<DigestLayer> {
        let encrypt = self.protection == Protection::Privacy;
        let layer = || DigestLayer::new(&self.session_key(password), side, encrypt);
        (self.protection != Protection::Authentication).then(layer)
    }

    fn proof(&self, method: &str, password: &[u8]) -> String {
        self.digest(&self.session_key(password), &format!("{method}:{}", self.dialect.uri()))
    }

    fn session_key(&self, password: &[u8]) -> [u8; 16] {
        let (user, password) =
            (BASE64.encode(&self.identifier), self.dialect.password_text(password));
        self.key_of(&format!("{user}:{REALM}:{password}"))
    }

    /// The RFC's H(A1).
    fn key_of(&self, account: &str) -> [u8; 16] {
        let nonces = format!(":{}:{}", self.nonce, self.client_nonce);
        Md5::new().chain_update(Md5::digest(account)).chain_update(nonces).finalize().into()
    }

    fn digest(&self, session_key: &[u8], request: &str) -> String {
        let Self { nonce, client_nonce, protection, .. } = self;
        let request = match protection {
            Protection::Authentication => Md5::digest(request),
            _ => Md5::digest(format!("{request}:{}", "0".repeat(32))),
        };
        let (key, qop, request) = (hex::encode(session_key), qop(protection), hex::encode(request));
        hex::encode(Md5::digest(format!("{key}:{nonce}:{FIRST}:{client_nonce}:{qop}:{request}")))
    }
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

    /// The levels that `qop` lists, less privacy if that is with other ciphers only.
    fn take_protection(&mut self) -> Vec<Protection> {
        let qops = self.0.remove("qop").unwrap_or_else(|| "auth".into());
        let ciphers = self.0.remove("cipher").unwrap_or_default();
        let lists = |list: &str, item| list.split(',').any(|each| each.trim() == item);
        let is_usable = |level: &Protection| {
            lists(&qops, qop(level)) && (*level != Protection::Privacy || lists(&ciphers, CIPHER))
        };
        Protection::ALL.into_iter().filter(is_usable).collect()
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

    const ALL: &[Protection] = &Protection::ALL;

    #[test]
    fn the_protection_cannot_be_lowered_on_the_way() {
        let (sent, privacy) = (nonce(), &[Protection::Privacy]);
        let respond = |wanted| {
            let exchange = Exchange::begin(challenge(&sent, ALL).as_bytes(), b"master", wanted);
            exchange.unwrap().response(b"key")
        };
        let lowered = respond(ALL).replace("auth-conf", "auth-int");
        let (exchange, proof) = Exchange::receive(lowered.as_bytes(), sent.clone(), ALL).unwrap();
        assert!(!exchange.is_proved_by(&proof, b"key"));
        for weak in [respond(&[Protection::Integrity]), respond(ALL).replace("3des", "rc4-40")] {
            assert!(Exchange::receive(weak.as_bytes(), sent.clone(), privacy).is_err());
        }
    }

    #[test]
    fn matches_the_example_in_rfc_2831() {
        let hash = |request| {
            let exchange = Exchange {
                identifier: Vec::new(),
                dialect: Dialect::Hadoop,
                nonce: "OA6MG9tEQGm2hh".into(),
                client_nonce: "OA6MHXh6VqTrRk".into(),
                protection: Protection::Authentication,
            };
            exchange.digest(&exchange.key_of("chris:elwood.innosoft.com:secret"), request)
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
            let response = Exchange::begin(challenge(&sent, ALL).as_bytes(), &identifier, ALL)?.response(&password);
            let (exchange, proof) = Exchange::receive(response.as_bytes(), sent, ALL)?;
            prop_assert_eq!(&exchange.identifier, &identifier);
            prop_assert!(exchange.is_proved_by(&proof, &password));
            prop_assert!(!exchange.is_proved_by(&proof, &other));
            let (replayed, proof) = Exchange::receive(response.as_bytes(), nonce(), ALL)?;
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
            let genuine = Exchange::begin(challenge(&sent, ALL).as_bytes(), b"master", ALL)?.response(b"key");
            let passes = |response: &str| {
                let received = Exchange::receive(response.as_bytes(), sent.clone(), ALL);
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
