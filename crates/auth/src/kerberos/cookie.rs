//! The value of `hadoop.auth`, which saves a client from showing its ticket with each request.
//!
//! Java's client parses it, so it has the fields of Hadoop's `AuthToken`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::Sha256;

use super::login::Authenticated;

/// Hadoop's `hadoop.http.authentication.token.validity`.
const LIFETIME_MS: u64 = 10 * 3600 * 1000;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'@').remove(b'/').remove(b'.').remove(b'-').remove(b'_');

impl Authenticated {
    pub fn to_cookie(&self, short_name: &str, key: &[u8], now_ms: u64) -> String {
        let [user, principal] =
            [short_name, &self.0].map(|name| utf8_percent_encode(name, ESCAPED));
        let claims = format!("u={user}&p={principal}&t=kerberos&e={}", now_ms + LIFETIME_MS);
        format!("{claims}&s={}", BASE64.encode(mac(key, &claims).finalize().into_bytes()))
    }

    /// Only the principal is read. Its short name is for the rules of the day to give.
    pub fn from_cookie(cookie: &str, keys: &[impl AsRef<[u8]>], now_ms: u64) -> Option<Self> {
        let (claims, signature) = cookie.rsplit_once("&s=")?;
        let signature = BASE64.decode(signature).ok()?;
        keys.iter().find(|key| mac(key.as_ref(), claims).verify_slice(&signature).is_ok())?;
        let field = |name| claims.split('&').find_map(|field| field.strip_prefix(name));
        let expires_ms: u64 = field("e=")?.parse().ok()?;
        let principal = percent_decode_str(field("p=")?).decode_utf8().ok()?;
        (now_ms < expires_ms).then(|| Self(principal.into_owned()))
    }
}

/// The key signs other things too, so what it signs here begins with a word of its own.
fn mac(key: &[u8], claims: &str) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update("cookie ").chain_update(claims)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_cookie_names_its_principal_until_it_expires(principal in "(.|&p=root|&s=|\"|;){0,8}") {
            let client = Authenticated(principal.clone());
            let cookie = client.to_cookie(&principal, b"key", 7);
            prop_assert!(cookie.chars().all(|c| c.is_ascii_graphic() && !"\";,\\".contains(c)));
            let read = |keys: &[&str], now_ms| Authenticated::from_cookie(&cookie, keys, now_ms);
            prop_assert_eq!(read(&["newer", "key"], LIFETIME_MS), Some(client));
            prop_assert_eq!(read(&["key"], LIFETIME_MS + 7), None);
            prop_assert_eq!(read(&["newer"], 7), None);
        }

        #[test]
        fn a_changed_cookie_names_nobody(place: prop::sample::Index, cut in 0..99_usize, noise in ".{0,3}") {
            let genuine = Authenticated("ann@HOME".into()).to_cookie("ann", b"key", 7);
            let start = place.index(genuine.len());
            let mut forged = genuine.clone();
            forged.replace_range(start..genuine.len().min(start + cut), &noise);
            let passes = Authenticated::from_cookie(&forged, &["key"], 7).is_some();
            prop_assert_eq!(passes, forged == genuine);
        }
    }
}
