//! A cluster's certificate authority: `ca.pem` and `ca.key` in one folder.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SubjectPublicKeyInfo,
};
use rustls::pki_types::UnixTime;

use super::certificate::{Certificate, read_pem};
use super::credentials::TlsFiles;
use super::error::TlsError;
use super::identity::Identity;
use super::verify::Trust;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
pub const DEFAULT_VALIDITY: Duration = YEAR.saturating_mul(2);
const AUTHORITY_VALIDITY: Duration = YEAR.saturating_mul(30);
/// Certificates start long ago, so that a host whose clock is set back is not cut off.
const BACKDATED_BY: Duration = YEAR.saturating_mul(10);

const CA_FILE: &str = "ca.pem";
const CA_KEY_FILE: &str = "ca.key";
const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

pub struct Authority {
    trust: Trust,
    issuer: Issuer<'static, KeyPair>,
}

/// A new certificate with its key, not yet on disk. It has no `Debug`, to keep the key out of logs.
pub struct Issued {
    ca_pem: String,
    cert_pem: String,
    key_pem: String,
}

impl Authority {
    pub fn exists(dir: &Path) -> bool {
        dir.join(CA_KEY_FILE).exists()
    }

    /// Makes a new authority in `dir`. It never replaces one.
    pub fn create(dir: &Path) -> Result<Self, TlsError> {
        if Self::exists(dir) {
            return Err(TlsError::file(dir, "this folder already holds a certificate authority"));
        }
        let key = new_key()?;
        let mut params = valid_for(AUTHORITY_VALIDITY);
        params.distinguished_name.push(DnType::CommonName, "Triply cluster authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        write(&dir.join(CA_FILE), &params.self_signed(&key)?.pem(), PUBLIC)?;
        write(&dir.join(CA_KEY_FILE), &key.serialize_pem(), PRIVATE)?;
        Self::load(dir)
    }

    pub fn load(dir: &Path) -> Result<Self, TlsError> {
        let (ca_path, key_path) = (dir.join(CA_FILE), dir.join(CA_KEY_FILE));
        let key = KeyPair::from_pem(&read_pem(&key_path)?)
            .map_err(|_| TlsError::file(&key_path, "expected a private key in PEM format"))?;
        let trust = Trust::new(read_pem(&ca_path)?, &ca_path)?;
        let issuer = Issuer::from_ca_cert_pem(&trust.pem, key)
            .map_err(|error| TlsError::file(&ca_path, error))?;
        Ok(Self { trust, issuer })
    }

    /// `hosts` may be empty: only other programs' TLS clients look at them.
    pub fn issue(
        &self,
        identity: &Identity,
        hosts: &[String],
        validity: Duration,
    ) -> Result<Issued, TlsError> {
        let key = new_key()?;
        Ok(Issued {
            ca_pem: self.trust.pem.clone(),
            cert_pem: self.sign(identity, hosts, validity, &key)?,
            key_pem: key.serialize_pem(),
        })
    }

    /// Replaces the certificate at `path` with a fresh one, even if it has expired. The key stays,
    /// so it need never leave its host, and a daemon cannot see half of the change.
    pub fn renew(&self, path: &Path, validity: Duration) -> Result<Certificate, TlsError> {
        let old = Certificate::read(path)?;
        let started = old.starts.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.trust
            .check(&old, UnixTime::since_unix_epoch(started))
            .map_err(|cause| TlsError::OwnCertificate { path: path.to_owned(), cause })?;
        let key = SubjectPublicKeyInfo::from_der(&old.public_key)?;
        write(path, &self.sign(&old.identity, &old.hosts, validity, &key)?, PUBLIC)?;
        Certificate::read(path)
    }

    fn sign(
        &self,
        identity: &Identity,
        hosts: &[String],
        validity: Duration,
        key: &impl PublicKeyData,
    ) -> Result<String, TlsError> {
        let Identity { name, role } = identity;
        let allowed = |c: char| c.is_alphanumeric() || "-_.@:".contains(c);
        if !(1..=253).contains(&name.len()) || !name.chars().all(allowed) {
            return Err(TlsError::BadName(name.clone()));
        }
        let mut params = valid_for(validity.min(AUTHORITY_VALIDITY));
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.as_str());
        params.distinguished_name.push(DnType::CommonName, name.as_str());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

impl Issued {
    /// Writes `ca.pem`, `STEM.pem` and `STEM.key` into `dir`, creating it if need be.
    pub fn write(&self, dir: &Path, stem: &str) -> Result<TlsFiles, TlsError> {
        let files = TlsFiles::named(stem).relative_to(dir);
        let (cert, key) = files.pair()?.ok_or(TlsError::Incomplete)?;
        write(&files.ca, &self.ca_pem, PUBLIC)?;
        write(key, &self.key_pem, PRIVATE)?;
        write(cert, &self.cert_pem, PUBLIC)?;
        Ok(files)
    }
}

fn valid_for(validity: Duration) -> CertificateParams {
    let now = SystemTime::now();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.not_before = (now - BACKDATED_BY).into();
    params.not_after = (now + validity).into();
    params
}

/// Replaces the file in one step, since a daemon may be reading it.
fn write(path: &Path, text: &str, mode: u32) -> Result<(), TlsError> {
    let replace = || -> io::Result<()> {
        let dir = triply_text::folder_of(path);
        fs::create_dir_all(&dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    replace().map_err(|error| TlsError::file(path, format!("cannot write it: {error}")))
}

/// Not rcgen's default, P-384, whose handshakes cost several times as much: thousands of nodes
/// reconnect at once when a replica dies.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
