//! What can go wrong with certificates and connections, in words for the operator.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{io, iter};

use super::identity::{Identity, Role};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    Unreadable(triply_text::ConfigError),
    #[error("{path}: {reason}")]
    File { path: PathBuf, reason: String },
    #[error("the certificate {path} {cause}")]
    OwnCertificate { path: PathBuf, cause: Distrust },
    #[error("the certificate of {address} {cause}")]
    PeerCertificate { address: String, cause: Distrust },
    #[error("[tls] needs both `cert` and `key`; `triply cert issue` writes them")]
    Incomplete,
    #[error("[https] {0}")]
    Https(&'static str),
    #[error("{0:?} cannot name a certificate: use 1 to 253 letters, digits and `-_.@:`")]
    BadName(String),
    #[error("{0:?} is not an address of the form host:port")]
    BadAddress(String),
    #[error("cannot connect to {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
    #[error("cannot make the certificate: {0}")]
    Signing(String),
}

/// Why a certificate is not accepted. Each message completes "the certificate …".
#[derive(Clone, Debug, thiserror::Error)]
pub enum Distrust {
    #[error(
        "was not issued by the authority in `tls.ca`: one of the two belongs to another cluster"
    )]
    Foreign,
    #[error("has expired; renew it with `triply cert renew`")]
    Expired,
    #[error("is not valid yet; check the clocks here and on the host that issued it")]
    NotYetValid,
    #[error("belongs to {found}, but the role `{expected}` is needed")]
    WrongRole { found: Identity, expected: Role },
    #[error(
        "was revoked with the name of {0}; an administrator can issue a new one with `triply cert issue`"
    )]
    Revoked(Identity),
    #[error(
        "is for {hosts}, but the node calls its host {claimed}; correct `host`, or issue another with `triply cert issue {claimed} --role node`"
    )]
    WrongHost { hosts: String, claimed: String },
    #[error("gives no name and role; issue one with `triply cert issue`")]
    Anonymous,
    #[error("is unusable: {0}")]
    Unusable(String),
}

impl TlsError {
    pub(super) fn file(path: &Path, reason: impl ToString) -> Self {
        Self::File { path: path.to_owned(), reason: reason.to_string() }
    }

    /// The certificate problem behind a failed call (a `tonic::Status`, say), if that is why it
    /// failed. Trying the same server again will not help.
    pub fn distrust_behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a TlsError> {
        iter::successors(Some(error), |&error| error.source())
            .filter_map(|error| error.downcast_ref())
            .find(|e| matches!(e, Self::OwnCertificate { .. } | Self::PeerCertificate { .. }))
    }
}

impl From<rcgen::Error> for TlsError {
    fn from(error: rcgen::Error) -> Self {
        Self::Signing(error.to_string())
    }
}

impl From<rustls::Error> for Distrust {
    fn from(error: rustls::Error) -> Self {
        use rustls::CertificateError as Cause;
        let rustls::Error::InvalidCertificate(cause) = &error else {
            return Self::Unusable(error.to_string());
        };
        match cause {
            Cause::UnknownIssuer | Cause::BadSignature => Self::Foreign,
            Cause::Expired | Cause::ExpiredContext { .. } => Self::Expired,
            Cause::NotValidYet | Cause::NotValidYetContext { .. } => Self::NotYetValid,
            Cause::Other(other) => {
                other.0.downcast_ref().cloned().unwrap_or_else(|| Self::Unusable(other.to_string()))
            }
            _ => Self::Unusable(cause.to_string()),
        }
    }
}
