//! Reading certificates, and the identities in them.

use std::path::Path;
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::nom::Parser;
use x509_parser::prelude::X509CertificateParser;

use super::error::{Distrust, TlsError};
use super::holder::{Holder, identity_in};
use super::identity::{Identity, Role};
use super::remote::Remote;

const DAY: Duration = Duration::from_secs(24 * 3600);
pub(super) const WARN_EVERY: Duration = Duration::from_secs(6 * 3600);
const EXPIRY_NOTICE: Duration = DAY.saturating_mul(60);

impl Identity {
    /// The caller, if it showed a certificate. The handshake has already verified it.
    pub fn of<T>(request: &tonic::Request<T>) -> Option<Self> {
        Some(Remote::of(request).holder?.identity.clone())
    }

    /// The other end of a raw connection (`stream.get_ref().1`), if it showed a certificate.
    pub fn of_peer(connection: &rustls::CommonState) -> Option<Self> {
        Self::from_der(connection.peer_certificates()?.first()?).ok()
    }

    pub(super) fn from_der(der: &[u8]) -> Result<Self, Distrust> {
        let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
        let (_, parsed) = parser.parse(der).map_err(|e| Distrust::Unusable(e.to_string()))?;
        identity_in(&parsed).ok_or(Distrust::Anonymous)
    }

    pub(super) fn require(&self, expected: Role) -> Result<(), Distrust> {
        if self.role == expected {
            return Ok(());
        }
        Err(Distrust::WrongRole { found: self.clone(), expected })
    }
}

/// What a certificate says about itself. Reading one does not verify it.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub holder: Holder,
    pub(super) starts: SystemTime,
    pub(super) public_key: Vec<u8>,
    pub(super) chain: Vec<CertificateDer<'static>>,
}

impl Certificate {
    pub fn read(path: &Path) -> Result<Self, TlsError> {
        Self::from_chain(read_certificates(path)?)
            .map_err(|cause| TlsError::OwnCertificate { path: path.to_owned(), cause })
    }

    fn from_chain(chain: Vec<CertificateDer<'static>>) -> Result<Self, Distrust> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&chain[0])
            .map_err(|error| Distrust::Unusable(error.to_string()))?;
        Ok(Self {
            holder: Holder::named_in(&parsed)?,
            starts: parsed.validity().not_before.to_datetime().into(),
            public_key: parsed.public_key().raw.to_vec(),
            chain: chain.clone(),
        })
    }
}

/// If `expires` is near or past, words that complete "the certificate …".
pub fn expiry_notice(expires: SystemTime) -> Option<String> {
    let when = match expires.duration_since(SystemTime::now()) {
        Ok(left) if left > EXPIRY_NOTICE => return None,
        Ok(left) if left > 2 * DAY => format!("expires in {} days", left.as_secs() / DAY.as_secs()),
        Ok(left) => format!("expires in {} minutes", left.as_secs() / 60),
        Err(_) => "has expired".to_owned(),
    };
    Some(format!("{when}; renew it with `triply cert renew`"))
}

pub(super) fn read_pem(path: &Path) -> Result<String, TlsError> {
    triply_text::read_text(path).map_err(TlsError::Unreadable)
}

/// Never returns an empty list.
pub(super) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    parse_certificates(&read_pem(path)?, path)
}

pub(super) fn parse_certificates(
    pem: &str,
    origin: &Path,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| TlsError::file(origin, "expected a certificate in PEM format"))
}
