//! Where Hadoop's simple authentication is admitted from.

use std::collections::HashSet;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, PoisonError, RwLock};

use ipnet::IpNet;

/// Loopback, the hosts and networks of a daemon's `trusted_hosts` setting, and the added hosts.
#[derive(Clone, Debug, Default)]
pub struct TrustedHosts {
    listed: Vec<IpNet>,
    pub added: AddedHosts,
}

/// The addresses that `triply node add` made trusted. They change while a daemon runs.
#[derive(Clone, Debug, Default)]
pub struct AddedHosts(Arc<RwLock<HashSet<IpAddr>>>);

impl AddedHosts {
    pub fn replace<'a>(&self, addresses: impl IntoIterator<Item = &'a String>) {
        let addresses = addresses.into_iter().filter_map(|address| address.parse().ok()).collect();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = addresses;
    }

    fn contains(&self, peer: IpAddr) -> bool {
        self.0.read().unwrap_or_else(PoisonError::into_inner).contains(&peer)
    }
}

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
        let listed = entries.iter().flat_map(|entry| networks(entry.trim())).collect();
        Self { listed, added: AddedHosts::default() }
    }

    #[must_use]
    pub fn with_added(self, added: AddedHosts) -> Self {
        Self { added, ..self }
    }

    pub fn admit(&self, peer: IpAddr) -> Result<(), Untrusted> {
        let peer = peer.to_canonical();
        let trusted = peer.is_loopback()
            || self.listed.iter().any(|network| network.contains(&peer))
            || self.added.contains(peer);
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
