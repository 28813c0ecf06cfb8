//! Bringing the replicated revocations and added hosts into force at this replica's ports.

use std::sync::Arc;

use tokio::sync::Notify;
use triply_hadoop::trust::AddedHosts;
use triply_net::tls::Tls;
use triply_state::{Cluster, Trust};

pub(super) struct Enforcer {
    tls: Tls,
    added_hosts: AddedHosts,
    in_force: Trust,
    /// Told of each revocation, which nodes should hear of at once.
    pub revoked: Arc<Notify>,
}

impl Enforcer {
    pub fn new(tls: Tls, added_hosts: AddedHosts) -> Self {
        Self { tls, added_hosts, in_force: Trust::default(), revoked: Arc::default() }
    }

    /// Runs after each entry, so a revocation is in force here before anybody hears of it.
    pub fn follow(&mut self, cluster: &Cluster) {
        let trust = cluster.trust();
        if trust.changes() == self.in_force.changes() {
            return;
        }
        self.added_hosts.replace(trust.added_addresses());
        if trust.revoked() != self.in_force.revoked() {
            self.tls.set_revoked(trust.revoked().clone());
            self.revoked.notify_one();
        }
        self.in_force = trust.clone();
    }
}
