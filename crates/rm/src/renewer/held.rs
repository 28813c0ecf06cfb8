//! A token as the state holds it, and as nodes are given it.

use bytes::Bytes;
use sha2::{Digest, Sha256};
use triply_hadoop::credentials::Credentials;
use triply_hadoop::writable::{put_bytes, put_token, take_token};
use triply_proto::store::{HeldToken, JobTokens};
use triply_proto::v1::{SystemTokens, Token};
use triply_state::system_version;

pub fn hold(token: &Token, issuer: &str, cancel: bool) -> HeldToken {
    // An issuer cancels by the identifier alone. With the password in the digest, only a job that has
    // the token shares it.
    let mut identity = Vec::new();
    for part in [issuer.as_bytes(), &token.identifier, &token.password] {
        put_bytes(&mut identity, part);
    }
    let mut encoded = Vec::new();
    put_token(&mut encoded, token);
    HeldToken {
        fingerprint: Bytes::copy_from_slice(&Sha256::digest(identity)),
        issuer: issuer.to_owned(),
        cancel,
        token: encoded.into(),
    }
}

/// A token that cannot be read becomes an empty one, which its issuer refuses.
pub fn token_of(held: &HeldToken) -> Token {
    take_token(&mut held.token.clone()).unwrap_or_default()
}

/// `None` if the job has none.
pub fn system_tokens(job: &JobTokens) -> Option<SystemTokens> {
    if job.system.is_empty() {
        return None;
    }
    let mut credentials = Credentials::default();
    job.system.iter().for_each(|held| credentials.add(token_of(held)));
    Some(SystemTokens {
        application: job.application.into(),
        version: system_version(job),
        credentials: credentials.encode().into(),
    })
}
