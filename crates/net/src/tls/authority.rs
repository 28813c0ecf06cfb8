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
use ring::hmac;
use rustls::pki_types::UnixTime;

use super::certificate::{Certificate, read_pem};
use super::credentials::TlsFiles;
use super::error::TlsError;
use super::holder::{Holder, TRUSTED_HOST, serial_number};
use super::identity::{Identity, Role};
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
        let mut params = valid_until(end_of(AUTHORITY_VALIDITY));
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
        if !trust.has_key(key.der_bytes()) {
            let problem =
                format!("it is not the key of {}; put the right one back", ca_path.display());
            return Err(TlsError::file(&key_path, problem));
        }
        let issuer = Issuer::from_ca_cert_pem(&trust.pem, key)
            .map_err(|error| TlsError::file(&ca_path, error))?;
        Ok(Self { trust, issuer })
    }

    /// A secret that only the holder of this authority's key can make, and can make again.
    pub fn derive_secret(&self, purpose: &str) -> [u8; 32] {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.issuer.key().serialized_der());
        hmac::sign(&key, purpose.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    /// A node may claim only one of its `hosts`, if there are any. HTTPS clients check them too.
    pub fn issue(
        &self,
        identity: &Identity,
        hosts: &[String],
        validity: Duration,
    ) -> Result<Issued, TlsError> {
        self.certify(&new_holder(identity, hosts, validity))
    }

    /// For a node whose host the cluster is to trust, as if `trusted_hosts` listed it.
    pub fn issue_trusted_node(&self, host: &str, validity: Duration) -> Result<Issued, TlsError> {
        let holder = new_holder(&Identity::new(host, Role::Node), &[host.to_owned()], validity);
        self.certify(&Holder { trusted_host: true, ..holder })
    }

    fn certify(&self, holder: &Holder) -> Result<Issued, TlsError> {
        let key = new_key()?;
        Ok(Issued {
            ca_pem: self.trust.pem.clone(),
            cert_pem: self.sign(holder, &key)?,
            key_pem: key.serialize_pem(),
        })
    }

    /// Replaces the certificate at `path` with a fresh one, even if it has expired. The key stays,
    /// so it need never leave its host, and a daemon cannot see half of the change. The time of
    /// issue stays too, so a revoked key is still revoked.
    pub fn renew(&self, path: &Path, validity: Duration) -> Result<Certificate, TlsError> {
        let old = Certificate::read(path)?;
        let started = old.starts.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.trust
            .check(&old, UnixTime::since_unix_epoch(started))
            .map_err(|cause| TlsError::OwnCertificate { path: path.to_owned(), cause })?;
        let key = SubjectPublicKeyInfo::from_der(&old.public_key)?;
        let holder = Holder { expires: end_of(validity), ..old.holder };
        write(&triply_text::behind_link(path), &self.sign(&holder, &key)?, PUBLIC)?;
        Certificate::read(path)
    }

    fn sign(&self, holder: &Holder, key: &impl PublicKeyData) -> Result<String, TlsError> {
        let Identity { name, role } = &holder.identity;
        let allowed = |c: char| c.is_alphanumeric() || "-_.@:".contains(c);
        if !(1..=253).contains(&name.len()) || !name.chars().all(allowed) {
            return Err(TlsError::BadName(name.clone()));
        }
        let mut params = valid_until(holder.expires);
        params.subject_alt_names = CertificateParams::new(holder.hosts.clone())?.subject_alt_names;
        match holder.stamp_ms {
            Some(stamp_ms) => params.serial_number = Some(serial_number(stamp_ms).into()),
            // Its start stands in for its time of issue.
            None => {
                let starts = SystemTime::UNIX_EPOCH + Duration::from_millis(holder.starts_ms);
                params.not_before = starts.into();
            }
        }
        if holder.trusted_host {
            params.distinguished_name.push(DnType::OrganizationName, TRUSTED_HOST);
        }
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

fn new_holder(identity: &Identity, hosts: &[String], validity: Duration) -> Holder {
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    Holder {
        identity: identity.clone(),
        hosts: hosts.to_vec(),
        trusted_host: false,
        expires: end_of(validity),
        stamp_ms: Some(now_ms),
        starts_ms: now_ms,
    }
}

fn end_of(validity: Duration) -> SystemTime {
    SystemTime::now() + validity.min(AUTHORITY_VALIDITY)
}

fn valid_until(end: SystemTime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.not_before = (SystemTime::now() - BACKDATED_BY).into();
    params.not_after = end.into();
    params
}

/// Replaces a file in one step, with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> Result<(), TlsError> {
    write(path, text, PRIVATE)
}

/// Replaces the file in one step, since a daemon may be reading it.
fn write(path: &Path, text: &str, mode: u32) -> Result<(), TlsError> {
    let replace = || -> io::Result<()> {
        let dir = triply_text::folder_of(path);
        fs::create_dir_all(&dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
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
