//! What a peer's certificate proves beyond its name: when it was issued, and for which hosts.

use std::net::IpAddr;
use std::time::SystemTime;

use x509_parser::prelude::{GeneralName, X509Certificate};

use super::error::Distrust;
use super::identity::{Identity, Role};

/// The organisation in the subject of a node's certificate whose host is to be trusted.
pub(super) const TRUSTED_HOST: &str = "trusted host";
/// Begins a serial number that goes on with the time of issue. A certificate's own start is no
/// guide to that, since it is backdated.
const SERIAL_TAG: &[u8] = b"TRPL";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub identity: Identity,
    /// The names and addresses in the certificate. A name may begin with `*.`.
    pub hosts: Vec<String>,
    /// Whether the cluster is to trust the node's host as if `trusted_hosts` listed it.
    pub trusted_host: bool,
    pub expires: SystemTime,
    /// The time in the serial number. Certificates from before there were revocations have none.
    pub(super) stamp_ms: Option<u64>,
    pub(super) starts_ms: u64,
}

impl Holder {
    pub(super) fn from_der(der: &[u8]) -> Result<Self, Distrust> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der)
            .map_err(|error| Distrust::Unusable(error.to_string()))?;
        Self::named_in(&parsed)
    }

    pub(super) fn named_in(certificate: &X509Certificate<'_>) -> Result<Self, Distrust> {
        let mut organisations = certificate.subject().iter_organization();
        let starts = certificate.validity().not_before.timestamp();
        Ok(Self {
            identity: identity_in(certificate).ok_or(Distrust::Anonymous)?,
            hosts: hosts_in(certificate),
            trusted_host: organisations.any(|each| each.as_str() == Ok(TRUSTED_HOST)),
            expires: certificate.validity().not_after.to_datetime().into(),
            stamp_ms: stamp_in(certificate.raw_serial()),
            starts_ms: u64::try_from(starts).unwrap_or(0) * 1000,
        })
    }

    /// When the holder's key was first certified, or earlier. A renewal does not change it.
    pub fn issued_ms(&self) -> u64 {
        self.stamp_ms.unwrap_or(self.starts_ms)
    }

    /// Refuses a node that claims a host for which its certificate was not issued.
    pub fn require_host(&self, host: &str) -> Result<(), Distrust> {
        // Hosts were only advice in certificates that have no stamp, so they may be wrong there.
        let is_bound = self.stamp_ms.is_some() && !self.hosts.is_empty();
        if !is_bound || self.hosts.iter().any(|pattern| matches_host(pattern, host)) {
            return Ok(());
        }
        Err(Distrust::WrongHost { hosts: self.hosts.join(", "), claimed: host.to_owned() })
    }
}

pub(super) fn serial_number(stamp_ms: u64) -> Vec<u8> {
    [SERIAL_TAG, &stamp_ms.to_be_bytes(), &rand::random::<[u8; 8]>()].concat()
}

fn stamp_in(serial: &[u8]) -> Option<u64> {
    serial.strip_prefix(SERIAL_TAG)?.first_chunk().copied().map(u64::from_be_bytes)
}

pub(super) fn identity_in(certificate: &X509Certificate<'_>) -> Option<Identity> {
    let subject = certificate.subject();
    let name = subject.iter_common_name().next()?.as_str().ok()?;
    let role = subject.iter_organizational_unit().next()?.as_str().ok()?;
    Some(Identity::new(name, role.parse::<Role>().ok()?))
}

pub(super) fn hosts_in(certificate: &X509Certificate<'_>) -> Vec<String> {
    let names = certificate.subject_alternative_name().ok().flatten();
    names.iter().flat_map(|extension| &extension.value.general_names).filter_map(host_of).collect()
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

/// As in TLS, `*` stands for one label of a name, and never for part of an address.
pub(super) fn matches_host(pattern: &str, host: &str) -> bool {
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return pattern.parse() == Ok(address);
    }
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_match_as_in_tls() {
        for (pattern, host, expected) in [
            ("w1.example", "W1.Example", true),
            ("w1.example", "w1", false),
            ("*.pool.example", "w1.pool.example", true),
            ("*.pool.example", "a.w1.pool.example", false),
            ("*.pool.example", "pool.example", false),
            ("*.0.2.1", "192.0.2.1", false),
            ("2001:db8::1", "[2001:db8:0::1]", true),
        ] {
            assert_eq!(matches_host(pattern, host), expected, "{pattern} and {host}");
        }
    }
}
