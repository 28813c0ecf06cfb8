//! Who is shut out, and which hosts have become trusted since the daemons' files were written.

use std::collections::BTreeMap;
use std::sync::Arc;

use triply_proto::store::{AddedHost, Revoke, StoredTrust, TrustHost};

use crate::Rejection;

/// Every node is sent both lists whole, in one heartbeat's answer.
const MAX_REVOKED: usize = 10_000;
const MAX_ADDED_HOSTS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trust(pub(crate) Arc<StoredTrust>);

impl Trust {
    /// By name: what was issued at this wall time, or earlier, is revoked.
    pub fn revoked(&self) -> &BTreeMap<String, u64> {
        &self.0.revoked_ms
    }

    pub fn added_host(&self, host: &str) -> Option<&AddedHost> {
        self.0.hosts.get(host)
    }

    pub fn added_addresses(&self) -> impl Iterator<Item = &String> {
        self.0.hosts.values().flat_map(|host| &host.addresses)
    }

    pub fn has_room_for(&self, host: &str) -> bool {
        self.0.hosts.len() < MAX_ADDED_HOSTS || self.0.hosts.contains_key(host)
    }

    /// How often either list has changed.
    pub fn changes(&self) -> u64 {
        self.0.changes
    }

    pub(crate) fn revoke(&mut self, Revoke { name, revoked_ms }: Revoke) -> Result<(), Rejection> {
        let earlier_ms = self.revoked().get(&name).copied();
        if earlier_ms.is_none() && self.revoked().len() >= MAX_REVOKED {
            return Err(Rejection::Full { what: "revoked names", limit: MAX_REVOKED });
        }
        let stored = self.edit();
        stored.hosts.retain(|_, host| host.owner != name);
        stored.revoked_ms.insert(name, revoked_ms.max(earlier_ms.unwrap_or(0)));
        Ok(())
    }

    pub(crate) fn add_host(
        &mut self,
        TrustHost { host, added }: TrustHost,
    ) -> Result<(), Rejection> {
        if !self.has_room_for(&host) {
            return Err(Rejection::Full { what: "added hosts", limit: MAX_ADDED_HOSTS });
        }
        if self.added_host(&host) != Some(&added) {
            self.edit().hosts.insert(host, added);
        }
        Ok(())
    }

    pub(crate) fn remove_host(&mut self, host: &str) {
        if self.added_host(host).is_some() {
            self.edit().hosts.remove(host);
        }
    }

    fn edit(&mut self) -> &mut StoredTrust {
        let stored = Arc::make_mut(&mut self.0);
        stored.changes += 1;
        stored
    }
}
