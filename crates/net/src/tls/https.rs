//! The certificate that a daemon shows to browsers and REST clients.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls::ServerConfig;
use rustls::sign::SingleCertAndKey;
use rustls::version::TLS13;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use super::certificate::expiry_notice;
use super::certificate::{WARN_EVERY, parse_certificates, read_certificates, read_pem};
use super::credentials::{TlsFiles, read_key};
use super::error::TlsError;
use super::holder::{hosts_in, matches_host};
use super::verify::PROVIDER;
use super::watched::Watched;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "http",
            Self::Https => "https",
        })
    }
}

/// The `[https]` table of a daemon's file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpsConfig {
    pub enabled: bool,
    /// The site's own certificate, with its chain, and its key. By default, those of `[tls]`.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The site's own authorities, which are trusted beside the cluster's.
    pub ca: Option<PathBuf>,
}

impl HttpsConfig {
    #[must_use]
    pub fn relative_to(&self, dir: &Path) -> Self {
        let resolve = |path: &Option<PathBuf>| path.as_ref().map(|path| dir.join(path));
        Self {
            enabled: self.enabled,
            cert: resolve(&self.cert),
            key: resolve(&self.key),
            ca: resolve(&self.ca),
        }
    }

    pub fn scheme(&self) -> Scheme {
        if self.enabled { Scheme::Https } else { Scheme::Http }
    }

    /// The cluster's authorities and the site's, as PEM text.
    pub fn authorities(&self, tls: &TlsFiles) -> Result<String, TlsError> {
        let mut all = String::new();
        for file in [Some(&tls.ca), self.ca.as_ref()].into_iter().flatten() {
            let pem = read_pem(file)?;
            parse_certificates(&pem, file)?;
            // This text is given to clients, so a key that shares the file must stay behind.
            all.extend(
                pem.split_inclusive(END)
                    .filter_map(|part| Some(&part[part.rfind(BEGIN)?..]))
                    .flat_map(|block| [block, "\n"]),
            );
        }
        Ok(all)
    }
}

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// Each certificate in `pem`, in DER.
pub fn certificates_in(pem: &str) -> Result<Vec<Vec<u8>>, TlsError> {
    let parsed = parse_certificates(pem, Path::new("the authorities for HTTPS"))?;
    Ok(parsed.into_iter().map(|der| der.to_vec()).collect())
}

/// Each new connection uses the files as they are at that moment.
#[derive(Clone)]
pub struct Https(Arc<Watched<Shown>>);

struct Shown {
    config: Arc<ServerConfig>,
    hosts: Vec<String>,
    expires: SystemTime,
}

impl Https {
    /// `None` unless it is enabled. `host` is the name in this daemon's links.
    pub fn load(
        config: &HttpsConfig,
        tls: &TlsFiles,
        host: &str,
    ) -> Result<Option<Self>, TlsError> {
        let (cert, key) = match (&config.cert, &config.key) {
            (Some(_), Some(_)) if !config.enabled => return Err(TlsError::Https(NOT_ENABLED)),
            (Some(cert), Some(key)) => (cert.as_path(), key.as_path()),
            (None, None) if !config.enabled => return Ok(None),
            (None, None) => tls.pair()?.ok_or(TlsError::Incomplete)?,
            _ => return Err(TlsError::Https("needs both `cert` and `key`, or neither")),
        };
        let (cert, key) = (cert.to_owned(), key.to_owned());
        let files = vec![cert.clone(), key.clone()];
        let https = Self(Arc::new(Watched::new(files, move || Shown::read(&cert, &key))?));
        if !https.0.get().hosts.iter().any(|pattern| matches_host(pattern, host)) {
            tracing::warn!(
                "{} does not name {host}, so HTTPS clients will refuse links to this daemon; issue one with `--hosts {host}`",
                https.0.files()[0].display()
            );
        }
        Ok(Some(https))
    }

    pub fn expires(&self) -> SystemTime {
        self.0.get().expires
    }

    /// Logs a warning now and every few hours, while the certificate is near its end. Never returns.
    pub async fn warn_of_expiry(&self) {
        loop {
            if let Some(notice) = expiry_notice(self.expires()) {
                tracing::warn!(
                    "the certificate for HTTPS, {}, {notice}",
                    self.0.files()[0].display()
                );
            }
            tokio::time::sleep(WARN_EVERY).await;
        }
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        TlsAcceptor::from(self.0.get().config.clone())
    }
}

const NOT_ENABLED: &str = "names a certificate, but is not in use; add `enabled = true`";

impl Shown {
    fn read(cert: &Path, key: &Path) -> Result<Self, TlsError> {
        let chain = read_certificates(cert)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&chain[0])
            .map_err(|error| TlsError::file(cert, error))?;
        let (hosts, expires) =
            (hosts_in(&parsed), parsed.validity().not_after.to_datetime().into());
        let key = SingleCertAndKey::from(read_key(key, chain.clone(), cert)?);
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring supports TLS 1.3")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(key));
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Self { config: Arc::new(config), hosts, expires })
    }
}
