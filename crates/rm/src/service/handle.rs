//! The service, and what it tells of the replica that it runs on.

use std::ops::Deref;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use tokio_stream::wrappers::WatchStream;
use triply_consensus::v1::Members;
use triply_consensus::{Replica, Role};
use triply_hadoop::trust::TrustedHosts;
use triply_leader::{Calls, View};
use triply_proto::v1::ReplicaAddresses;
use triply_state::Cluster;

use super::groups::Groups;
use super::host::RaftHost;
use super::machine::Machine;
use super::proposer::Proposer;
use super::router::Router;
use crate::site::{Locator, SiteFiles};

/// Answers any call, on any replica.
#[derive(Clone)]
pub struct Service(pub(super) Arc<Parts>);

pub struct Parts {
    pub(super) addresses: ReplicaAddresses,
    pub(super) trusted: TrustedHosts,
    pub(super) groups: Groups,
    pub(super) files: SiteFiles,
    pub(super) locator: Locator,
    pub(super) replica: Replica<Machine>,
    pub(super) proposer: Proposer,
    pub(super) router: Router,
    pub(super) calls: Calls<RaftHost>,
}

impl Service {
    pub fn addresses(&self) -> &ReplicaAddresses {
        &self.addresses
    }

    /// Whether a quorum acknowledges this replica as its leader.
    pub fn is_active(&self) -> bool {
        self.replica.is_active()
    }

    /// Whether this replica can answer calls, itself or by forwarding them.
    pub fn has_leader(&self) -> bool {
        self.replica.leadership().borrow().role != Role::Leaderless
    }

    /// Asks every member how it is, which takes a second if one hangs. Needs no quorum.
    pub async fn members(&self) -> Members {
        self.replica.members().await
    }

    /// The leader's name, now and after each change of leader or of members.
    pub fn leaders(&self) -> impl Stream<Item = Option<String>> + use<> {
        let own_name = self.addresses.name.clone();
        WatchStream::new(self.replica.leadership()).map(move |leadership| match leadership.role {
            Role::Leading => Some(own_name.clone()),
            Role::Following(leader) => Some(leader.name),
            Role::Leaderless => None,
        })
    }

    pub(crate) fn replica(&self) -> &Replica<Machine> {
        &self.replica
    }

    /// This replica's own state, which may be behind the leader's.
    pub(crate) fn view(&self) -> Arc<View> {
        self.calls.view()
    }

    /// Looks at [`Self::view`], and does not keep it.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Cluster) -> T) -> T {
        look(&self.view())
    }

    pub(super) fn replica_addresses(&self) -> Vec<String> {
        let leadership = self.replica.leadership();
        leadership.borrow().members.iter().map(|member| member.api_address.clone()).collect()
    }
}

impl Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}
