//! Reading certificates, and the identities in them.

use std::net::IpAddr;
use std::path::Path;
use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::nom::Parser;
use x509_parser::prelude::{GeneralName, X509Certificate, X509CertificateParser};

use super::error::{Distrust, TlsError};
use super::identity::{Identity, Role};

impl Identity {
    /// The caller, if it showed a certificate. The handshake has already verified it.
    pub fn of<T>(request: &tonic::Request<T>) -> Option<Self> {
        Self::from_der(request.peer_certs()?.first()?).ok()
    }

    /// The other end of a raw connection (`stream.get_ref().1`), if it showed a certificate.
    pub fn of_peer(connection: &rustls::CommonState) -> Option<Self> {
        Self::from_der(connection.peer_certificates()?.first()?).ok()
    }

    pub(super) fn from_der(der: &[u8]) -> Result<Self, Distrust> {
        // This runs for every call, and needs only the subject.
        let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
        let (_, parsed) = parser.parse(der).map_err(|e| Distrust::Unusable(e.to_string()))?;
        Self::from_subject(&parsed).ok_or(Distrust::Anonymous)
    }

    fn from_subject(certificate: &X509Certificate<'_>) -> Option<Self> {
        let subject = certificate.subject();
        let name = subject.iter_common_name().next()?.as_str().ok()?;
        let role = subject.iter_organizational_unit().next()?.as_str().ok()?;
        Some(Self::new(name, role.parse().ok()?))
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
    pub identity: Identity,
    /// For other TLS clients, such as `grpcurl`, which check host names.
    pub hosts: Vec<String>,
    pub expires: SystemTime,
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
        let names = parsed.subject_alternative_name().ok().flatten();
        let names = names.iter().flat_map(|extension| &extension.value.general_names);
        Ok(Self {
            identity: Identity::from_subject(&parsed).ok_or(Distrust::Anonymous)?,
            hosts: names.filter_map(host_of).collect(),
            expires: parsed.validity().not_after.to_datetime().into(),
            starts: parsed.validity().not_before.to_datetime().into(),
            public_key: parsed.public_key().raw.to_vec(),
            chain: chain.clone(),
        })
    }
}

fn host_of(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(host) => Some(host.to_owned()),
        GeneralName::IPAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            let ip = v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from));
            ip.ok().map(|ip| ip.to_string())
        }
        _ => None,
    }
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
