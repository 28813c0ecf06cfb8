//! One member of a Raft cluster, as its host program sees it.

use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::DropGuard;
use tonic::Status;

use crate::admin::{self, AdminService};
use crate::admin_change::AdminChange;
use crate::checkpoint;
use crate::error::{Fatal, Unavailable};
use crate::keyring::KeyId;
use crate::leadership::Leadership;
use crate::machine::Machine;
use crate::options::Options;
use crate::runtime::Runtime;
use crate::types::{Command, Output};
use crate::v1;

/// Runs on its own threads, so that the host's load never delays a heartbeat.
/// Dropping the last clone stops it abruptly, as a crash would.
pub struct Replica<M> {
    pub(crate) runtime: Arc<Runtime>,
    _running: Arc<DropGuard>,
    machine: PhantomData<fn(M)>,
}

impl<M> Clone for Replica<M> {
    fn clone(&self) -> Self {
        Self {
            runtime: self.runtime.clone(),
            _running: self._running.clone(),
            machine: PhantomData,
        }
    }
}

impl<M: Machine> Replica<M> {
    /// Restores `machine` from the folder's snapshot; the rest of the log follows once there is a
    /// leader. On an empty folder, the replica waits to be bootstrapped or added.
    pub async fn open(options: Options, machine: M) -> Result<Self, Fatal> {
        let (runtime, running) = Runtime::start(options, Box::new(machine)).await?;
        Ok(Self { runtime, _running: Arc::new(running), machine: PhantomData })
    }

    /// Commits and applies an entry, on the leader. Returns as soon as leadership is lost. The entry
    /// is made only when its turn has come, so entries are in the log in the order of their making.
    pub async fn propose(&self, make: impl FnOnce() -> Bytes) -> Result<M::Output, Unavailable> {
        let (_, output) = self.runtime.proposer.propose(|| Command::Machine(make())).await?;
        Ok(Self::typed(output))
    }

    /// The same, on Raft's threads. It goes ahead at once, and holds up no other proposal however
    /// seldom its caller polls it.
    pub fn spawn_proposal(
        &self,
        make: impl FnOnce() -> Bytes + Send + 'static,
    ) -> impl Future<Output = Result<M::Output, Unavailable>> {
        let proposer = self.runtime.proposer.clone();
        let propose = async move { proposer.propose(|| Command::Machine(make())).await };
        let task = self.runtime.threads.spawn(propose);
        async {
            let (_, output) = task.await.map_err(|_| Unavailable::Interrupted)??;
            Ok(Self::typed(output))
        }
    }

    fn typed(output: Option<Output>) -> M::Output {
        let output = output.and_then(|output| output.into_inner().downcast().ok());
        *output.expect("the machine answers its own entries")
    }

    /// Returns once this replica has applied every write that was acknowledged before the call.
    pub async fn read_barrier(&self) -> Result<(), Unavailable> {
        self.runtime.barrier.wait().await
    }

    /// Changes when the leader or the members do, never for an ordinary entry.
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.runtime.local.leadership.subscribe()
    }

    /// Whether a quorum acknowledges this replica as leader. Unlike [`Self::leadership`] this
    /// reads the clock, so it is false from the first instant after a long pause.
    pub fn is_active(&self) -> bool {
        self.runtime.local.leadership.is_active()
    }

    /// To be served at `api_address`, over TLS. It checks its callers' roles.
    pub fn admin_service(&self) -> AdminService {
        admin::service(self.runtime.clone())
    }

    /// The changes that administrators make through [`Self::admin_service`] from now on.
    pub fn admin_changes(&self) -> broadcast::Receiver<AdminChange> {
        self.runtime.admin_changes.subscribe()
    }

    /// Asks every member how it is, which takes a second if one hangs. Needs no quorum.
    pub async fn members(&self) -> v1::Members {
        self.runtime.surveyor.survey_quickly().await
    }

    /// The highest feature level that every member supports; `None` while one is unreachable.
    pub fn common_feature_level(&self) -> Option<u32> {
        self.runtime.surveyor.common_feature_level()
    }

    /// Whether every member holds `key`; `None` if that depends on one that is unreachable.
    pub fn all_hold(&self, key: KeyId) -> Option<bool> {
        self.runtime.surveyor.all_hold(key)
    }

    /// On the leader, has every member take a snapshot. Does not wait for them.
    pub async fn checkpoint(&self) -> Result<(), Unavailable> {
        checkpoint::propose(&self.runtime.proposer).await.map(drop)
    }

    /// On the leader, transfers leadership to `to` or to the best-placed voter, and returns its name.
    pub async fn transfer(&self, to: Option<&str>) -> Result<String, Status> {
        self.runtime.transfer.run(to).await
    }

    /// Resolves when the replica has had to stop, and its process should exit.
    pub async fn halted(&self) -> Fatal {
        self.runtime.local.halt.raised().await
    }

    /// Transfers leadership if it leads, then stops and closes the peer port.
    pub async fn shutdown(&self) {
        self.runtime.shutdown().await;
    }
}
