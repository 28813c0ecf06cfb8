//! A process's own certificate files, read again whenever they change.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig};
use serde::{Deserialize, Serialize};
use tonic::{Code, Request, Status};

use super::certificate::{Certificate, WARN_EVERY, expiry_notice, read_pem};
use super::error::{Distrust, TlsError};
use super::holder::Holder;
use super::identity::{Identity, Role};
use super::remote::Remote;
use super::revocation::Revocations;
use super::verify::{PROVIDER, Trust};
use super::watched::Watched;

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
}

/// Makes and accepts connections. Each new connection uses the files as they are at that moment;
/// while they are unusable (half copied, say), the last good set stays in force.
#[derive(Clone)]
pub struct Tls {
    credentials: Arc<Watched<Credentials>>,
    pub(super) revocations: Arc<Revocations>,
}

impl Tls {
    /// Fails if the certificate is foreign, has expired or does not match the key.
    pub fn load(files: &TlsFiles) -> Result<Self, TlsError> {
        let paths = [Some(&files.ca), files.cert.as_ref(), files.key.as_ref()];
        let (paths, files) = (paths.into_iter().flatten().cloned().collect(), files.clone());
        Watched::new(paths, move || Credentials::read(&files)).map(Self::with)
    }

    fn with(credentials: Watched<Credentials>) -> Self {
        Self { credentials: Arc::new(credentials), revocations: Arc::default() }
    }

    /// For a daemon: as [`Tls::load`], but there must be a certificate, and of this role.
    pub fn load_as(files: &TlsFiles, role: Role) -> Result<Self, TlsError> {
        let tls = Self::load(files)?;
        let credentials = tls.credentials();
        let own = credentials.own.as_ref().ok_or(TlsError::Incomplete)?;
        own.certificate.holder.identity.require(role).map_err(|cause| own.distrusted(cause))?;
        Ok(tls)
    }

    /// A client with no certificate, which trusts the authority in this PEM text.
    pub fn anonymous(ca_pem: &str) -> Result<Self, TlsError> {
        let ca_pem = ca_pem.to_owned();
        let read = move || {
            let trust = Trust::new(ca_pem.clone(), Path::new("the cluster's authority"))?;
            Ok(Credentials { trust, own: None })
        };
        Watched::new(Vec::new(), read).map(Self::with)
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(self.credentials().own.as_ref()?.certificate.holder.identity.clone())
    }

    pub fn expires(&self) -> Option<SystemTime> {
        Some(self.credentials().own.as_ref()?.certificate.holder.expires)
    }

    /// For a gauge: when this certificate ends, or the one for HTTPS if that ends sooner.
    pub fn expiry_timestamp(&self, https: Option<SystemTime>) -> u64 {
        let first = self.expires().into_iter().chain(https).min();
        first
            .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok())
            .unwrap_or_default()
            .as_secs()
    }

    /// Logs a warning now and every few hours, while the certificate is near its end. Never returns.
    pub async fn warn_of_expiry(&self) {
        loop {
            if let Some(own) = &self.credentials().own
                && let Some(notice) = expiry_notice(own.certificate.holder.expires)
            {
                tracing::warn!("the certificate {} {notice}", own.path.display());
            }
            tokio::time::sleep(WARN_EVERY).await;
        }
    }

    /// For a node: fails if its certificate was issued for other hosts.
    pub fn require_host(&self, host: &str) -> Result<(), TlsError> {
        let credentials = self.credentials();
        let own = credentials.own.as_ref().ok_or(TlsError::Incomplete)?;
        own.certificate.holder.require_host(host).map_err(|cause| own.distrusted(cause))
    }

    /// The caller, if it showed a certificate, which the handshake has verified. A revoked one is
    /// refused here rather than in the handshake, so that it is told why.
    pub fn caller<T>(&self, request: &Request<T>) -> Result<Option<Arc<Holder>>, Status> {
        let Some(holder) = Remote::of(request).holder else { return Ok(None) };
        // A replica calls for others, who must be told to try another, and not that they are refused.
        let is_replica = holder.identity.role == Role::Replica;
        let code = if is_replica { Code::Unavailable } else { Code::Unauthenticated };
        let refuse = |cause| Status::new(code, format!("the caller's certificate {cause}"));
        self.revocations.check(&holder).map_err(refuse)?;
        Ok(Some(holder))
    }

    /// Shuts out, by name, what was issued at or before a wall time, and ends its connections.
    pub fn set_revoked(&self, revoked_ms: BTreeMap<String, u64>) {
        self.revocations.replace(revoked_ms);
    }

    /// What [`Tls::set_revoked`] was last given.
    pub fn revoked(&self) -> BTreeMap<String, u64> {
        self.revocations.all()
    }

    pub fn is_revoked(&self, name: &str, issued_ms: u64) -> bool {
        self.revocations.covers(name, issued_ms)
    }

    pub fn ca_pem(&self) -> String {
        self.credentials().trust.pem.clone()
    }

    pub(super) fn credentials(&self) -> Arc<Credentials> {
        self.credentials.get()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("files", &self.credentials.files()).finish_non_exhaustive()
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
            Some(own) if own.certificate.holder.expires < SystemTime::now() => {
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
        let key = read_key(key_path, certificate.chain.clone(), cert_path)?;
        let own = Self { path: cert_path.to_owned(), certificate, key: Arc::new(key.into()) };
        trust.check(&own.certificate, UnixTime::now()).map_err(|cause| own.distrusted(cause))?;
        Ok(own)
    }

    fn distrusted(&self, cause: Distrust) -> TlsError {
        TlsError::OwnCertificate { path: self.path.clone(), cause }
    }
}

/// The key at `path`, which must be that of `chain`, from the file `origin`.
pub(super) fn read_key(
    path: &Path,
    chain: Vec<CertificateDer<'static>>,
    origin: &Path,
) -> Result<CertifiedKey, TlsError> {
    let key = PrivateKeyDer::from_pem_slice(read_pem(path)?.as_bytes())
        .map_err(|_| TlsError::file(path, "expected a private key in PEM format"))?;
    CertifiedKey::from_der(chain, key, &PROVIDER)
        .map_err(|_| TlsError::file(path, format!("this is not the key of {}", origin.display())))
}
