//! The ResourceManager's delegation token, Hadoop's `RMDelegationTokenIdentifier`.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use prost::Message;
use triply_proto::v1::Token;

use crate::proto::yarn::YarnDelegationTokenIdentifier;
use crate::tokens::TokenError;
use crate::writable::{put_token, take_token};

pub const KIND: &str = "RM_DELEGATION_TOKEN";
/// Proves a request's caller.
pub const HEADER: &str = "x-hadoop-delegation-token";
/// Names the token that a request renews or cancels.
pub const SUBJECT_HEADER: &str = "hadoop-yarn-rm-delegation-token";

/// What a token is for. Each has a secret of its own, so this takes the place of the key's id.
/// Hadoop's ids are positive, so its tokens are never mistaken for these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// As in Hadoop.
    Delegation = -1,
    /// From `triply login`.
    Login = -2,
    /// For a job that submits jobs. Its date and sequence number are those of the application's id.
    Job = -3,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identifier {
    pub purpose: Purpose,
    /// A full name.
    pub owner: String,
    pub renewer: String,
    pub real_user: String,
    pub issued_ms: u64,
    pub max_ms: u64,
    pub sequence: i32,
}

impl Identifier {
    pub fn encode(self) -> Vec<u8> {
        let identifier = YarnDelegationTokenIdentifier {
            owner: self.owner,
            renewer: self.renewer,
            real_user: self.real_user,
            issue_date: self.issued_ms as i64,
            max_date: self.max_ms as i64,
            sequence_number: self.sequence,
            master_key_id: Some(self.purpose as i32),
        };
        identifier.encode_to_vec()
    }

    /// What a token of Triply's says, unverified. `None` for anything else.
    pub fn read(identifier: &[u8]) -> Option<Self> {
        let read = YarnDelegationTokenIdentifier::decode(identifier).ok()?;
        let mut purposes = [Purpose::Delegation, Purpose::Login, Purpose::Job].into_iter();
        Some(Self {
            purpose: purposes.find(|purpose| Some(*purpose as i32) == read.master_key_id)?,
            owner: read.owner,
            renewer: read.renewer,
            real_user: read.real_user,
            issued_ms: read.issue_date as u64,
            max_ms: read.max_date as u64,
            sequence: read.sequence_number,
        })
    }
}

/// Hadoop's `Token.encodeToUrlString`.
pub fn to_text(token: &Token) -> String {
    let mut bytes = Vec::new();
    put_token(&mut bytes, token);
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn from_text(text: &[u8]) -> Result<Token, TokenError> {
    let text = text.trim_ascii();
    let unpadded = text.strip_suffix(b"==").or(text.strip_suffix(b"=")).unwrap_or(text);
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(unpadded).ok();
    let token = bytes.and_then(|bytes| take_token(&mut Bytes::from(bytes)).ok());
    token.ok_or(TokenError::Malformed(KIND))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use triply_proto::v1::AttemptId;

    use super::*;
    use crate::tokens::{Claims, MasterClaims};

    proptest! {
        #[test]
        fn a_token_reads_back_whole_or_not_at_all(
            (owner, renewer, real_user) in any::<(String, String, String)>(),
            (issued_ms, max_ms, sequence) in any::<(u64, u64, i32)>(),
            cut: prop::sample::Index,
        ) {
            let purpose = Purpose::Login;
            let written = Identifier { purpose, owner, renewer, real_user, issued_ms, max_ms, sequence };
            let identifier = written.clone().encode();
            prop_assert_eq!(Identifier::read(&identifier), Some(written));
            prop_assert_eq!(Identifier::read(&identifier[..cut.index(identifier.len())]), None);
            prop_assert!(MasterClaims::read(&identifier).is_err());

            let token = Token { identifier: identifier.into(), kind: KIND.into(), ..Default::default() };
            let text = to_text(&token);
            prop_assert_eq!(from_text(format!(" {text}=\r\n").as_bytes()), Ok(token));
            prop_assert!(from_text(&text.as_bytes()[..cut.index(text.len())]).is_err());
        }

        #[test]
        fn a_masters_token_is_never_taken_for_one(number: u32, key_id: i32) {
            let attempt = AttemptId { number, ..Default::default() };
            prop_assert_eq!(Identifier::read(&MasterClaims { attempt }.identifier(key_id)), None);
        }

        #[test]
        fn noise_is_refused_or_stable(noise: Vec<u8>) {
            if let Ok(token) = from_text(BASE64_URL_SAFE_NO_PAD.encode(&noise).as_bytes()) {
                prop_assert_eq!(from_text(to_text(&token).as_bytes()), Ok(token));
            }
            // Ends as a login does, so that the noise reaches the other fields.
            let login = [0x38, 0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1];
            if let Some(read) = Identifier::read(&[&noise, &login[..]].concat()) {
                prop_assert_eq!(Identifier::read(&read.clone().encode()), Some(read));
            }
        }
    }
}
