//! The delegation tokens with which a job reaches HDFS and its key servers.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Buf;
use triply_proto::v1::Token;

use crate::writable::{Malformed, put_token, take_text, take_token, take_vlong};

pub const HDFS_KIND: &str = "HDFS_DELEGATION_TOKEN";
pub const KMS_KIND: &str = "kms-dt";

pub fn is_for_storage(token: &Token) -> bool {
    [HDFS_KIND, KMS_KIND].contains(&token.kind.as_str())
}

/// What such a token says of itself, unverified: Hadoop's `AbstractDelegationTokenIdentifier`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identifier {
    pub owner: String,
    /// Empty if nobody is to renew it.
    pub renewer: String,
    pub issued_ms: u64,
    /// No renewal takes it beyond this time.
    pub max_ms: u64,
    pub sequence: i64,
}

impl Identifier {
    pub fn of(token: &Token) -> Result<Self, Malformed> {
        let mut input = token.identifier.clone();
        if input.try_get_u8() != Ok(0) {
            return Err(Malformed);
        }
        let owner = take_text(&mut input)?;
        let renewer = take_text(&mut input)?;
        let _real_user = take_text(&mut input)?;
        let mut time = || u64::try_from(take_vlong(&mut input)?).map_err(|_| Malformed);
        let (issued_ms, max_ms) = (time()?, time()?);
        Ok(Self { owner, renewer, issued_ms, max_ms, sequence: take_vlong(&mut input)? })
    }
}

/// The form in which a token travels over HTTP.
pub fn to_url_string(token: &Token) -> String {
    let mut bytes = Vec::new();
    put_token(&mut bytes, token);
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn from_url_string(text: &str) -> Result<Token, Malformed> {
    take_token(&mut BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| Malformed)?.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_identifier_is_read_whole_or_not_at_all() {
        let bytes = b"\0\x05ann@R\x04yarn\0\x8e\x03\xe8\x8e\x07\xd0\x07";
        let read = |bytes: &[u8]| {
            Identifier::of(&Token { identifier: bytes.to_vec().into(), ..Token::default() })
        };
        let (owner, renewer) = ("ann@R".into(), "yarn".into());
        let expected = Identifier { owner, renewer, issued_ms: 1000, max_ms: 2000, sequence: 7 };
        assert_eq!(read(bytes), Ok(expected));
        assert!((0..bytes.len()).all(|length| read(&bytes[..length]).is_err()));
    }

    proptest! {
        #[test]
        fn any_token_survives_its_url_string(noise: Vec<u8>, service: String) {
            let identifier = [&[0], &noise[..]].concat().into();
            let token = Token { identifier, service, ..Token::default() };
            if let Ok(read) = Identifier::of(&token) {
                prop_assert!(read.owner.len() + read.renewer.len() < noise.len());
            }
            prop_assert!(from_url_string(&to_url_string(&token)) == Ok(token));
        }
    }
}
