//! A process's own certificate files, read again whenever they change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, fs};

use parking_lot::Mutex;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig};
use serde::{Deserialize, Serialize};

use super::certificate::{Certificate, read_pem};
use super::error::{Distrust, TlsError};
use super::identity::{Identity, Role};
use super::verify::{PROVIDER, Trust};

const HTTP2: &[u8] = b"h2";

/// The `[tls]` table of every configuration file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    pub ca: PathBuf,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl TlsFiles {
    /// `ca.pem`, `STEM.pem` and `STEM.key`.
    pub fn named(stem: &str) -> Self {
        let file = |extension| Some(format!("{stem}.{extension}").into());
        Self { ca: "ca.pem".into(), cert: file("pem"), key: file("key") }
    }

    #[must_use]
    pub fn relative_to(&self, dir: &Path) -> Self {
        let resolve = |path: &PathBuf| dir.join(path);
        Self {
            ca: resolve(&self.ca),
            cert: self.cert.as_ref().map(resolve),
            key: self.key.as_ref().map(resolve),
        }
    }

    pub(super) fn pair(&self) -> Result<Option<(&Path, &Path)>, TlsError> {
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Ok(Some((cert, key))),
            (None, None) => Ok(None),
            _ => Err(TlsError::Incomplete),
        }
    }

    fn stamps(&self) -> Stamps {
        [Some(&self.ca), self.cert.as_ref(), self.key.as_ref()].map(|path| {
            let file = fs::metadata(path?).ok()?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        })
    }
}

/// Changes whenever one of the three files does.
type Stamps = [Option<(u64, u64, i64, i64)>; 3];

/// Makes and accepts connections. Each new connection uses the files as they are at that moment;
/// while they are unusable (half copied, say), the last good set stays in force.
#[derive(Clone)]
pub struct Tls {
    files: Option<Arc<TlsFiles>>,
    current: Arc<Mutex<(Stamps, Arc<Credentials>)>>,
}

impl Tls {
    /// Fails if the certificate is foreign, has expired or does not match the key.
    pub fn load(files: &TlsFiles) -> Result<Self, TlsError> {
        let current = (files.stamps(), Arc::new(Credentials::read(files)?));
        Ok(Self { files: Some(Arc::new(files.clone())), current: Arc::new(Mutex::new(current)) })
    }

    /// For a daemon: as [`Tls::load`], but there must be a certificate, and of this role.
    pub fn load_as(files: &TlsFiles, role: Role) -> Result<Self, TlsError> {
        let tls = Self::load(files)?;
        let credentials = tls.credentials();
        let own = credentials.own.as_ref().ok_or(TlsError::Incomplete)?;
        own.certificate.identity.require(role).map_err(|cause| own.distrusted(cause))?;
        Ok(tls)
    }

    /// A client with no certificate, which trusts the authority in this PEM text.
    pub fn anonymous(ca_pem: &str) -> Result<Self, TlsError> {
        let trust = Trust::new(ca_pem.to_owned(), Path::new("the cluster's authority"))?;
        let current = (Stamps::default(), Arc::new(Credentials { trust, own: None }));
        Ok(Self { files: None, current: Arc::new(Mutex::new(current)) })
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(self.credentials().own.as_ref()?.certificate.identity.clone())
    }

    pub fn expires(&self) -> Option<SystemTime> {
        Some(self.credentials().own.as_ref()?.certificate.expires)
    }

    pub fn ca_pem(&self) -> String {
        self.credentials().trust.pem.clone()
    }

    pub(super) fn credentials(&self) -> Arc<Credentials> {
        let mut current = self.current.lock();
        if let Some(files) = &self.files
            && let stamps = files.stamps()
            && stamps != current.0
        {
            current.0 = stamps;
            match Credentials::read(files) {
                Ok(credentials) => {
                    tracing::info!("the TLS files changed; new connections use them");
                    current.1 = Arc::new(credentials);
                }
                Err(error) => tracing::warn!("keeping the earlier TLS files: {error}"),
            }
        }
        current.1.clone()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("files", &self.files).finish_non_exhaustive()
    }
}

/// Sessions are never resumed, so that every connection checks certificates afresh.
pub(super) struct Credentials {
    trust: Trust,
    own: Option<Own>,
}

struct Own {
    path: PathBuf,
    certificate: Certificate,
    key: Arc<SingleCertAndKey>,
}

impl Credentials {
    fn read(files: &TlsFiles) -> Result<Self, TlsError> {
        let trust = Trust::new(read_pem(&files.ca)?, &files.ca)?;
        let own = files.pair()?.map(|(cert, key)| Own::read(cert, key, &trust)).transpose()?;
        Ok(Self { trust, own })
    }

    pub fn client_config(&self, server: Role) -> Result<ClientConfig, TlsError> {
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring supports TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(self.trust.servers(server));
        let mut config = match &self.own {
            // A server's refusal would arrive only after the handshake, as a broken connection.
            Some(own) if own.certificate.expires < SystemTime::now() => {
                return Err(own.distrusted(Distrust::Expired));
            }
            Some(own) => builder.with_client_cert_resolver(own.key.clone()),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![HTTP2.into()];
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub fn server_config(&self) -> Result<ServerConfig, TlsError> {
        let own = self.own.as_ref().ok_or(TlsError::Incomplete)?;
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring supports TLS 1.3")
            .with_client_cert_verifier(self.trust.clients.clone())
            .with_cert_resolver(own.key.clone());
        config.alpn_protocols = vec![HTTP2.into()];
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

impl Own {
    fn read(cert_path: &Path, key_path: &Path, trust: &Trust) -> Result<Self, TlsError> {
        let certificate = Certificate::read(cert_path)?;
        let key = PrivateKeyDer::from_pem_slice(read_pem(key_path)?.as_bytes())
            .map_err(|_| TlsError::file(key_path, "expected a private key in PEM format"))?;
        let key =
            CertifiedKey::from_der(certificate.chain.clone(), key, &PROVIDER).map_err(|_| {
                TlsError::file(key_path, format!("this is not the key of {}", cert_path.display()))
            })?;
        let own = Self { path: cert_path.to_owned(), certificate, key: Arc::new(key.into()) };
        trust.check(&own.certificate, UnixTime::now()).map_err(|cause| own.distrusted(cause))?;
        Ok(own)
    }

    fn distrusted(&self, cause: Distrust) -> TlsError {
        TlsError::OwnCertificate { path: self.path.clone(), cause }
    }
}
