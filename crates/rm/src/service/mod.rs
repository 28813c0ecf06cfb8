//! The one service behind every front door: authorise, forward, propose, answer.

mod callers;
mod calls;
mod driver;
mod groups;
mod handover;
mod long_poll;
mod machine;
mod paging;
mod proposer;
mod refusal;
mod reports;
mod routing;
mod tokens;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use tokio::task::JoinSet;
use tokio_stream::wrappers::WatchStream;
use tonic::Status;
use triply_consensus::v1::Members;
use triply_consensus::{Fatal, Options, Replica, Role};
use triply_hadoop::trust::TrustedHosts;
use triply_leader::InitialConfig;
use triply_proto::v1::{Caller, ReplicaAddresses};
use triply_tls::Tls;

pub use self::calls::Call;
use self::groups::Groups;
use self::machine::{Machine, Shared};
use self::proposer::Proposer;
pub(crate) use self::refusal::BadAsk;
pub(crate) use self::routing::CALLER_METADATA;
use self::routing::{Hop, Router};

/// Answers any call, on any replica.
#[derive(Clone)]
pub struct Service(Arc<Parts>);

pub struct Parts {
    addresses: ReplicaAddresses,
    trusted: TrustedHosts,
    groups: Groups,
    replica: Replica<Machine>,
    shared: Arc<Shared>,
    proposer: Proposer,
    router: Router,
}

pub(crate) struct Setup {
    pub addresses: ReplicaAddresses,
    pub tls: Tls,
    pub trusted: TrustedHosts,
    pub groups: BTreeMap<String, Vec<String>>,
}

/// The service's own tasks, which stop when this is dropped.
pub(crate) struct Background(JoinSet<()>);

impl Service {
    pub(crate) async fn open(
        setup: Setup,
        raft: Options,
        initial: InitialConfig,
    ) -> Result<(Self, Background), Fatal> {
        let shared = Arc::new(Shared::new());
        let replica = Replica::open(raft, Machine(shared.clone())).await?;
        let (proposer, batching) = Proposer::new(replica.clone());
        let service = Self(Arc::new(Parts {
            addresses: setup.addresses,
            trusted: setup.trusted,
            groups: Groups::new(setup.groups),
            router: Router::new(setup.tls),
            replica,
            shared,
            proposer,
        }));
        let mut tasks = JoinSet::new();
        tasks.spawn(batching);
        tasks.spawn(long_poll::watch_over(service.clone()));
        tasks.spawn(driver::run(service.clone(), initial));
        Ok((service, Background(tasks)))
    }

    /// UNAVAILABLE means that there is no leader, and that the call may or may not take effect.
    pub async fn call<C: Call>(&self, caller: &Caller, mut call: C) -> Result<C::Response, Status> {
        call.screen()?;
        let change = call.audited();
        let response = self
            .with_groups::<C, _>(caller, |caller| async move { call.conduct(self, &caller).await })
            .await;
        if let Some(change) = change {
            let refusal = response.as_ref().err().map(Status::message);
            tracing::info!(target: "triply::audit", user = ?caller.name, ?change, ?refusal);
        }
        response
    }

    /// A call that another replica has authenticated and passed on.
    pub(crate) async fn call_forwarded<C: Call>(
        &self,
        caller: &Caller,
        call: C,
    ) -> Result<C::Response, Status> {
        let route = |caller| async move { self.route(&caller, &call, Hop::Forwarded).await };
        self.with_groups::<C, _>(caller, route).await
    }

    /// Looks at this replica's own state, which may be behind the leader's.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&triply_state::Cluster) -> T) -> T {
        look(&self.shared.lock().cluster)
    }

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

    pub fn replica(&self) -> &Replica<Machine> {
        &self.replica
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

    fn replica_addresses(&self) -> Vec<String> {
        self.replica
            .leadership()
            .borrow()
            .members
            .iter()
            .map(|member| member.api_address.clone())
            .collect()
    }
}

impl Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Background {
    /// Passes on a task's panic, so that the replica never runs on without one of them.
    pub(crate) async fn supervise(mut self) {
        while let Some(ended) = self.0.join_next().await {
            ended.expect("the service's tasks do not fail");
        }
        std::future::pending().await
    }
}
