//! Where Hadoop's simple authentication is admitted from.

use std::net::{IpAddr, ToSocketAddrs};

use ipnet::IpNet;

/// Loopback, and the hosts and networks of a daemon's `trusted_hosts` setting.
#[derive(Clone, Debug, Default)]
pub struct TrustedHosts(Vec<IpNet>);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} may not use simple authentication here; add it, or its network, to the server's `trusted_hosts`"
)]
pub struct Untrusted(pub IpAddr);

impl TrustedHosts {
    /// Looks host names up, once. A host that is unknown today must not keep a daemon from
    /// starting, so it only gets a warning.
    pub fn resolve(entries: &[String]) -> Self {
        let networks = |entry: &str| match entry.parse::<IpNet>() {
            Ok(network) => vec![network],
            Err(_) => match (entry, 0).to_socket_addrs() {
                Ok(addresses) => addresses.map(|address| address.ip().into()).collect(),
                Err(error) => {
                    tracing::warn!(
                        "`trusted_hosts`: {entry:?} is no network or known host, so it is not trusted: {error}"
                    );
                    Vec::new()
                }
            },
        };
        Self(entries.iter().flat_map(|entry| networks(entry.trim())).collect())
    }

    pub fn admit(&self, peer: IpAddr) -> Result<(), Untrusted> {
        let peer = peer.to_canonical();
        let trusted = peer.is_loopback() || self.0.iter().any(|network| network.contains(&peer));
        if trusted { Ok(()) } else { Err(Untrusted(peer)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_what_is_listed_are_trusted() {
        let hosts = TrustedHosts::resolve(&["192.0.2.0/25".into(), " 198.51.100.7 ".into()]);
        let admits = |peer: &str| hosts.admit(peer.parse().unwrap()).is_ok();
        assert!(["127.0.0.1", "::1", "192.0.2.9", "::ffff:198.51.100.7"].into_iter().all(admits));
        assert!(!["192.0.2.200", "198.51.100.8"].into_iter().any(admits));
    }
}
