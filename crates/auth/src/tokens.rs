//! The kinds of token that a port takes. SASL carries no kind, so each knows its own identifiers.

use std::net::IpAddr;

use subtle::ConstantTimeEq;
use triply_proto::v1::{ApplicationId, AttemptId, AuthMethod, Caller, Role, Token};

use crate::Principal;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is not a well-formed {0}")]
    Malformed(&'static str),
    #[error("the token was signed with key {0}, which is retired or belongs to another cluster")]
    UnknownKey(i32),
    #[error("the token was not issued by this cluster, or not for this node")]
    WrongPassword,
    #[error("the token has expired, was cancelled, or belongs to another cluster; {remedy}")]
    Ended { remedy: &'static str },
}

/// One kind of token, whose issuer keeps what it knows of them in an `S`.
pub struct TokenKind<S> {
    pub recognizes: fn(identifier: &[u8]) -> bool,
    /// Fails unless such a token would be good now. Nothing vouches for the identifier yet.
    pub look_up: fn(identifier: &[u8], issuer: &S) -> Result<Issued, TokenError>,
    /// Whether a token can end while a connection that it opened is still in use.
    pub can_end: bool,
}

/// The first kind that recognizes an identifier judges it.
pub struct TokenKinds<S: 'static>(pub &'static [TokenKind<S>]);

/// What the issuer knows of an identifier.
pub struct Issued {
    pub password: Vec<u8>,
    pub bearer: Bearer,
}

/// Whom a token speaks for.
pub enum Bearer {
    Master {
        attempt: AttemptId,
        key_id: i32,
    },
    User {
        name: String,
        full_name: String,
        real_user: String,
        is_administrator: bool,
        issued_ms: u64,
    },
    /// The owner of `application`, but only to submit applications and to manage those.
    Job {
        name: String,
        application: ApplicationId,
        issued_ms: u64,
    },
}

impl<S> TokenKinds<S> {
    pub fn of(&self, identifier: &[u8]) -> Result<&TokenKind<S>, TokenError> {
        let kind = self.0.iter().find(|kind| (kind.recognizes)(identifier));
        kind.ok_or(TokenError::Malformed("token of any kind that this port takes"))
    }

    pub fn look_up(&self, identifier: &[u8], issuer: &S) -> Result<Issued, TokenError> {
        (self.of(identifier)?.look_up)(identifier, issuer)
    }
}

impl Issued {
    /// The bearer of `token`, who has sent its password.
    pub fn verify(self, token: &Token, peer: Option<IpAddr>) -> Result<Principal, TokenError> {
        if self.password.ct_eq(&token.password).into() {
            Ok(self.proven_by_sasl(peer))
        } else {
            Err(TokenError::WrongPassword)
        }
    }

    /// The bearer, once SASL has shown that it knows the password.
    pub fn proven_by_sasl(self, peer: Option<IpAddr>) -> Principal {
        let bearer = |name, role| Principal::new(name, role, AuthMethod::Token, peer).0;
        Principal(match self.bearer {
            Bearer::Master { attempt, key_id } => Caller {
                attempt: Some(attempt),
                key_id,
                ..bearer(attempt.to_string(), Role::Master)
            },
            Bearer::User { name, full_name, real_user, is_administrator, issued_ms } => {
                let role = if is_administrator { Role::Admin } else { Role::User };
                Caller { full_name, real_user, issued_ms: Some(issued_ms), ..bearer(name, role) }
            }
            Bearer::Job { name, application, issued_ms } => Caller {
                job: Some(application),
                issued_ms: Some(issued_ms),
                ..bearer(name, Role::User)
            },
        })
    }
}
