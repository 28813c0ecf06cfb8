//! This replica itself: its data folder, its openraft instance, and what it knows without asking.

use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::task::{block_in_place, spawn_blocking};
use tonic::Status;
use triply_net::listener::RELEASE_TIMEOUT;

use crate::error::{Fatal, FileError, Halt};
use crate::internal::Retirement;
use crate::keyring::Keyring;
use crate::leadership::{LeadershipTracker, Role};
use crate::machine::AnyMachine;
use crate::member::{Member, check_name, members_of, unknown_member};
use crate::options::Options;
use crate::peer::Peers;
use crate::store::{Applier, Folder, Log, Progress, Snapshot};
use crate::tuning::Tuning;
use crate::types::{FolderId, Metrics, StoredMembership, Types};
use crate::{VERSION, v1};

type Raft = openraft::Raft<Types, Applier>;

pub(crate) struct LocalReplica {
    pub me: v1::Replica,
    pub tuning: Tuning,
    pub raft: Raft,
    pub folder: Arc<Folder>,
    pub log: Log,
    pub progress: watch::Receiver<Progress>,
    pub peers: Peers,
    pub leadership: LeadershipTracker,
    pub keyring: Keyring,
    pub halt: Halt,
    /// The highest that the machine supports.
    feature_level: u32,
}

impl LocalReplica {
    /// Opens the data folder, restores `machine` from its snapshot, and starts openraft.
    pub async fn open(options: Options, machine: Box<dyn AnyMachine>) -> Result<Self, Fatal> {
        let Options { name, data_dir, peer_address, api_address, tls, keyring, tuning, .. } =
            options;
        check_name(&name).map_err(Fatal::Setting)?;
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
        let leadership = LeadershipTracker::new(tuning.clone(), folder.clone());
        let mut applier = Applier::new(
            machine,
            keyring.clone(),
            leadership.subscribe(),
            folder.clone(),
            halt.clone(),
        );
        if let Some(snapshot) = snapshot {
            let file = folder.snapshot.path().display();
            applier.restore(&snapshot).map_err(|why| Fatal::unreadable(file, why))?;
        }
        let progress = applier.progress();
        let log = Log::new(folder.clone(), halt.clone());
        let peers = Peers::new(tls, folder.clone(), halt.clone(), tuning.append_timeout);
        let raft = Raft::new(record.folder_id, config, peers.clone(), log.clone(), applier).await;
        Ok(Self {
            me: v1::Replica { folder_id: record.folder_id, name, peer_address, api_address },
            leadership,
            tuning,
            raft: raft.map_err(|e| halt.reason().unwrap_or(Fatal::Internal(e.to_string())))?,
            folder,
            log,
            progress,
            peers,
            keyring,
            halt,
            feature_level,
        })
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

    pub fn member(&self, name: &str) -> Result<(FolderId, Member), Status> {
        let members = members_of(self.membership().membership());
        members.iter().find(|(_, member)| member.name == name).cloned().ok_or_else(|| {
            Status::not_found(unknown_member(name, members.iter().map(|(_, m)| m.name.as_str())))
        })
    }

    pub async fn report(&self) -> v1::Report {
        let (folder, keyring) = (self.folder.clone(), self.keyring.clone());
        let from_disk = spawn_blocking(move || (folder.free_bytes(), keyring.reload()));
        let (free_disk_bytes, keys) = from_disk.await.unwrap_or_default();
        let metrics = self.metrics();
        let is_voter = metrics.membership_config.voter_ids().any(|id| id == self.id());
        let role = match self.leadership.role() {
            _ if self.leadership.is_active() => v1::Role::Leader,
            _ if !is_voter => v1::Role::Observer,
            Role::Following(_) => v1::Role::Follower,
            Role::Leading | Role::Leaderless => v1::Role::Candidate,
        };
        v1::Report {
            replica: Some(self.me.clone()),
            cluster_id: self.folder.record.cluster_id(),
            role: role.into(),
            version: VERSION.into(),
            feature_level: self.feature_level,
            term: metrics.current_term,
            last_index: metrics.last_log_index,
            applied_index: self.progress.borrow().applied_below.checked_sub(1),
            snapshot: self.folder.snapshot.summary(),
            free_disk_bytes,
            keys: keys.into_iter().map(|key| key.0).collect(),
            key_in_use: self.keyring.id_in_use().map(|key| key.0),
            certificate_expires_ms: self.peers.tls.expires().map(|expires| {
                expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis()
                    as u64
            }),
        }
    }

    /// Binds a new data folder to a cluster, or checks that it is bound to that one.
    pub fn join(&self, cluster_id: u64) -> Result<(), Status> {
        let record = &self.folder.record;
        let joined = match record.cluster_id() {
            Some(joined) => joined,
            None => record
                .update(|record| *record.cluster_id.get_or_insert(cluster_id))
                .map_err(|error| Status::unavailable(self.halt.file(error).to_string()))?,
        };
        if joined == cluster_id {
            return Ok(());
        }
        let name = &self.me.name;
        Err(Status::failed_precondition(format!("{name} belongs to another cluster")))
    }

    /// Stops for good: this data folder will not start again.
    pub fn retire(&self, why: Retirement) {
        if let Err(error) = self.folder.record.update(|record| record.set_retirement(why)) {
            self.halt.file(error);
        } else if let Some(notice) = retirement_notice(&self.folder, why) {
            self.halt.raise(notice);
        }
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
