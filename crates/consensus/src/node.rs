//! A running replica: the parts that its tasks share, and their life cycle.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::{CancellationToken, DropGuard};
use triply_listener::RELEASE_TIMEOUT;

use crate::barrier::Barriers;
use crate::error::Halt;
use crate::internal::Retirement;
use crate::leadership::Standing;
use crate::machine::AnyMachine;
use crate::peer::Peers;
use crate::proposal::Proposals;
use crate::store::{Applier, Folder, Log, Progress, Snapshot};
use crate::survey::Sightings;
use crate::types::{FolderId, Metrics, Raft, StoredMembership};
use crate::{
    Fatal, FileError, Options, Tuning, checkpoint, failover, leadership, peer, priority, survey, v1,
};

const RECORD_SYNCED_INDEX_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Node {
    pub me: v1::Replica,
    pub feature_level: u32,
    pub tuning: Tuning,
    pub raft: Raft,
    pub folder: Arc<Folder>,
    pub progress: watch::Receiver<Progress>,
    pub peers: Peers,
    pub standing: Standing,
    pub barriers: Barriers,
    pub sightings: Sightings,
    pub proposals: Proposals,
    /// Held throughout a change of membership.
    pub changing: tokio::sync::Mutex<()>,
    pub halt: Halt,
    log: Log,
    life: Life,
}

#[derive(Clone, Default)]
struct Life {
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Node {
    /// Starts the replica on a runtime of its own, which runs until the guard is dropped.
    pub async fn start(
        options: Options,
        machine: Box<dyn AnyMachine>,
    ) -> Result<(Arc<Self>, DropGuard), Fatal> {
        let internal = |error: std::io::Error| Fatal::Internal(error.to_string());
        let life = Life::default();
        let running = life.stop.clone().drop_guard();
        let listener = options.listener.try_clone().map_err(internal)?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(2).thread_name("raft").enable_all();
        let (opened, opening) = oneshot::channel();
        let thread = move || {
            priority::raise();
            let _stopped = life.stopped.clone().drop_guard();
            match runtime.build() {
                Err(error) => _ = opened.send(Err(internal(error))),
                Ok(runtime) => runtime.block_on(async {
                    let node = Self::open(options, machine, life).await;
                    _ = opened.send(node.clone());
                    if let Ok(node) = node {
                        node.run(listener).await;
                    }
                }),
            }
        };
        std::thread::Builder::new().name("raft".into()).spawn(thread).map_err(internal)?;
        let node = opening.await.map_err(|_| Fatal::Internal("it failed to start".into()))??;
        Ok((node, running))
    }

    async fn open(
        options: Options,
        machine: Box<dyn AnyMachine>,
        life: Life,
    ) -> Result<Arc<Self>, Fatal> {
        let Options { name, data_dir, peer_address, api_address, tls, tuning, .. } = options;
        crate::membership::check_name(&name).map_err(Fatal::Setting)?;
        let config = Arc::new(tuning.openraft()?);
        let halt = Halt::new(&data_dir, &name);
        let (folder, snapshot) =
            open_folder(&data_dir, &name).await.map_err(|error| halt.explain(error))?;
        let (record, folder) = (folder.record.get(), Arc::new(folder));
        if record.name != name {
            return Err(Fatal::ForeignFolder { data_dir, owner: record.name, name });
        }
        if let Some(retired) = retirement_notice(&folder, record.retirement()) {
            return Err(retired);
        }

        let feature_level = machine.feature_level();
        let mut applier = Applier::new(machine, folder.clone(), halt.clone());
        if let Some(snapshot) = snapshot {
            let file = folder.snapshot.path().display();
            applier
                .restore(&snapshot)
                .map_err(|why| Fatal::Unreadable(format!("{file}: {why}")))?;
        }
        let progress = applier.progress();
        let log = Log::new(folder.clone(), halt.clone());
        let peers = Peers::new(tls, folder.clone(), halt.clone());
        let raft = Raft::new(record.folder_id, config, peers.clone(), log.clone(), applier).await;
        Ok(Arc::new(Self {
            me: v1::Replica { folder_id: record.folder_id, name, peer_address, api_address },
            feature_level,
            tuning,
            raft: raft.map_err(|e| halt.reason().unwrap_or(Fatal::Internal(e.to_string())))?,
            folder,
            progress,
            peers,
            standing: Standing::default(),
            barriers: Barriers::default(),
            sightings: Sightings::default(),
            proposals: Proposals::default(),
            changing: Default::default(),
            halt,
            log,
            life,
        }))
    }

    async fn run(self: Arc<Self>, listener: std::net::TcpListener) {
        let mut tasks = JoinSet::new();
        tasks.spawn(peer::serve(self.clone(), listener));
        tasks.spawn(leadership::publish(self.clone()));
        tasks.spawn(self.clone().confirm_reads());
        tasks.spawn(checkpoint::propose_when_due(self.clone()));
        tasks.spawn(checkpoint::compact(self.clone()));
        tasks.spawn(self.clone().record_synced_index());
        tasks.spawn(self.clone().join_in());
        tokio::select! {
            biased;
            _ = self.halt.raised() => {}
            () = self.life.stop.cancelled() => {}
            ended = tasks.join_next() => {
                let state = self.raft.metrics().borrow_watched().running_state.clone();
                let cause = state.map_or_else(|error| error.to_string(), |()| format!("{ended:?}"));
                self.halt.raise(Fatal::Internal(cause));
            }
        }
        tasks.shutdown().await;
        self.standing.resign();
        _ = self.raft.shutdown().await;
        _ = self.log.record_synced_index();
    }

    /// Stands for election only after asking the others, or members of a cluster that has since
    /// been recovered without them could elect a leader among themselves.
    async fn join_in(self: Arc<Self>) {
        _ = self.raft.is_initialized().await;
        self.survey_patiently().await;
        self.raft.runtime_config().elect(self.halt.reason().is_none());
        tokio::select! {
            () = survey::repeat(&self) => {}
            () = failover::watch_leaders(&self) => {}
        }
    }

    async fn record_synced_index(self: Arc<Self>) {
        while self.log.record_synced_index().is_ok() {
            tokio::time::sleep(RECORD_SYNCED_INDEX_EVERY).await;
        }
    }

    pub async fn shutdown(&self) {
        if self.standing.is_active() && self.membership().voter_ids().count() > 1 {
            let handover = self.hand_over(None).await;
            _ = handover.inspect_err(|why| tracing::warn!("cannot hand over: {}", why.message()));
        }
        self.life.stop.cancel();
        self.life.stopped.cancelled().await;
    }

    /// Stops for good: this folder will not start again.
    pub fn retire(&self, why: Retirement) {
        match self.folder.record.update(|record| record.set_retirement(why)) {
            Ok(()) => _ = retirement_notice(&self.folder, why).map(|why| self.halt.raise(why)),
            Err(error) => _ = self.halt.file(error),
        }
    }

    pub fn id(&self) -> FolderId {
        self.me.folder_id
    }

    pub fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    /// The membership in effect, which may not be committed yet.
    pub fn membership(&self) -> Arc<StoredMembership> {
        self.raft.metrics().borrow_watched().membership_config.clone()
    }
}

/// Waits for the folder's lock, which a replica that was just killed may still hold.
async fn open_folder(path: &Path, name: &str) -> Result<(Folder, Option<Snapshot>), FileError> {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        match block_in_place(|| Folder::open(path, name)) {
            Err(FileError::InUse(_)) if Instant::now() < deadline => {
                tokio::time::sleep(RELEASE_TIMEOUT / 100).await;
            }
            opened => return opened,
        }
    }
}

fn retirement_notice(folder: &Folder, why: Retirement) -> Option<Fatal> {
    let (data_dir, name) = (folder.path.clone(), folder.record.get().name);
    match why {
        Retirement::None => None,
        Retirement::Removed => Some(Fatal::Removed(data_dir)),
        Retirement::Superseded => Some(Fatal::Superseded { data_dir, name }),
    }
}
