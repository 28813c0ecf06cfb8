//! openraft's state machine: feeds committed entries to the machine, and builds its snapshots.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::folder::Folder;
use super::snapshot::{Snapshot, SnapshotData};
use crate::error::Halt;
use crate::keyring::Keyring;
use crate::leadership::{Leadership, Role};
use crate::machine::{AnyMachine, Image, Unreadable};
use crate::priority;
use crate::types::{Command, Entry, LogId, Output, SnapshotMeta, StoredMembership, Types};

/// The most entries that are applied before they are published.
const BATCH_ENTRIES: usize = 32;
/// Entries cost less in a batch than one by one. So after a batch that took at least this long, a
/// follower pauses, to let the next one grow.
const BUSY_BATCH: Duration = Duration::from_micros(500);
const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(20);

/// How far the machine has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub applied_below: u64,
    /// The index of the latest checkpoint.
    pub checkpoint: Option<u64>,
    /// The machine's entries since that checkpoint, and their total size.
    pub entries: u64,
    pub bytes: u64,
    /// The latest entry that changed the key. What precedes it must leave the disk soon.
    pub rekeyed_at: Option<u64>,
    pub level_in_use: u32,
}

pub(crate) struct Applier {
    /// Nobody waits for this lock, since openraft makes one call at a time.
    state: Arc<Mutex<State>>,
    leadership: watch::Receiver<Leadership>,
}

struct State {
    machine: Box<dyn AnyMachine>,
    /// The state at the latest checkpoint, until a snapshot is built from it.
    checkpoint: Option<Builder>,
    applied: SnapshotMeta,
    /// Whether the machine has taken any entry or image.
    has_state: bool,
    keyring: Keyring,
    progress: watch::Sender<Progress>,
    folder: Arc<Folder>,
    halt: Halt,
}

impl Applier {
    pub fn new(
        machine: Box<dyn AnyMachine>,
        keyring: Keyring,
        leadership: watch::Receiver<Leadership>,
        folder: Arc<Folder>,
        halt: Halt,
    ) -> Self {
        let state = State {
            machine,
            checkpoint: None,
            applied: SnapshotMeta::default(),
            has_state: false,
            keyring,
            progress: watch::Sender::default(),
            folder,
            halt,
        };
        Self { state: Arc::new(Mutex::new(state)), leadership }
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.state.lock().progress.subscribe()
    }

    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<(), Unreadable> {
        self.state.lock().restore(snapshot)
    }

    /// A slow machine must not occupy the worker that heartbeats need. `block_in_place` would move
    /// the worker to another thread each time, which then has to be woken for every step that follows.
    async fn off_the_worker(
        &self,
        work: impl FnOnce(&mut State) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let state = self.state.clone();
        spawn_blocking(move || work(&mut state.lock())).await?
    }
}

impl State {
    fn restore(&mut self, snapshot: &Snapshot) -> Result<(), Unreadable> {
        self.machine.restore(snapshot.contents.image.clone())?;
        (self.applied, self.has_state, self.checkpoint) = (snapshot.meta(), true, None);
        let applied_below = self.applied.last_log_id.next_index();
        let level_in_use = self.machine.level_in_use();
        self.progress.send_replace(Progress { applied_below, level_in_use, ..Progress::default() });
        Ok(())
    }

    fn install(&mut self, data: SnapshotData) -> io::Result<()> {
        let snapshot = data.load().map_err(|error| self.halt.file(error))?;
        self.restore(&snapshot)
            .map_err(|error| self.halt.unreadable("the leader's snapshot", error))?;
        self.folder.snapshot.save(&snapshot).map_err(|error| self.halt.file(error))
    }

    fn apply_batch(&mut self, batch: Vec<io::Result<EntryResponder<Types>>>) -> io::Result<()> {
        let (mut progress, mut answers) = (*self.progress.borrow(), Vec::new());
        // What precedes an unreadable entry is still published.
        let applied = batch.into_iter().try_for_each(|item| {
            let (entry, responder) = item?;
            let output = self.apply_entry(entry, &mut progress)?;
            answers.extend(responder.map(|responder| (responder, output)));
            io::Result::Ok(())
        });
        self.machine.publish();
        progress.level_in_use = self.machine.level_in_use();
        self.progress.send_replace(progress);
        answers.into_iter().for_each(|(responder, output)| responder.send(output));
        applied
    }

    fn apply_entry(&mut self, entry: Entry, progress: &mut Progress) -> io::Result<Option<Output>> {
        let Entry { log_id, payload } = entry;
        let mut output = None;
        self.applied.last_log_id = Some(log_id);
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                self.applied.last_membership = StoredMembership::new(Some(log_id), membership);
            }
            EntryPayload::Normal(Command::Checkpoint) => {
                self.checkpoint = Some(self.builder());
                (progress.checkpoint, progress.entries, progress.bytes) =
                    (Some(log_id.index), 0, 0);
            }
            EntryPayload::Normal(Command::Machine(entry)) => {
                progress.entries += 1;
                progress.bytes += entry.len() as u64;
                let (index, earlier_key) = (log_id.index, self.keyring.id_in_use());
                let applied = self.machine.apply(index, entry);
                let applied = applied
                    .map_err(|cause| self.halt.unreadable(format_args!("entry {index}"), cause))?;
                if self.has_state && self.keyring.id_in_use() != earlier_key {
                    progress.rekeyed_at = Some(index);
                }
                self.has_state = true;
                output = Some(Mutex::new(applied));
            }
        }
        progress.applied_below = log_id.index + 1;
        Ok(output)
    }

    fn builder(&self) -> Builder {
        Builder {
            image: Mutex::new(Some(self.machine.image())),
            meta: self.applied.clone(),
            folder: self.folder.clone(),
            halt: self.halt.clone(),
        }
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = &self.state.lock().applied;
        Ok((applied.last_log_id, applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let began = Instant::now();
        let mut batches = entries.ready_chunks(BATCH_ENTRIES);
        while let Some(batch) = batches.next().await {
            self.off_the_worker(|state| state.apply_batch(batch)).await?;
        }
        if began.elapsed() >= BUSY_BATCH {
            let stops_following =
                self.leadership.wait_for(|now| !matches!(now.role, Role::Following(_)));
            _ = timeout(PAUSE_WHEN_BUSY, stops_following).await;
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        let mut state = self.state.lock();
        if force { Some(state.builder()) } else { state.checkpoint.take() }
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        self.state.lock().builder()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        self.off_the_worker(|state| state.install(data)).await
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        let folder = &self.state.lock().folder;
        Ok(folder.snapshot.meta().map(|meta| on_disk(folder, meta)))
    }
}

pub(crate) struct Builder {
    /// The mutex only makes the builder `Sync`, which openraft demands.
    image: Mutex<Option<Box<dyn Image>>>,
    meta: SnapshotMeta,
    folder: Arc<Folder>,
    halt: Halt,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let image = self.image.get_mut().take();
        let image = image.ok_or_else(|| io::Error::other("this snapshot has been built"))?;
        let (folder, meta) = (self.folder.clone(), self.meta.clone());
        let cluster_id = folder.record.cluster_id().unwrap_or_default();
        let build = move || {
            let encoded = image.encode();
            // Here and not on Raft's worker, since this frees all that has changed since the image.
            drop(image);
            folder.snapshot.save(&Snapshot::new(cluster_id, &meta, encoded))
        };
        priority::in_background(build).await?.map_err(|error| self.halt.file(error))?;
        Ok(on_disk(&self.folder, self.meta.clone()))
    }
}

fn on_disk(folder: &Folder, meta: SnapshotMeta) -> SnapshotOf<Types, SnapshotData> {
    openraft::Snapshot { meta, snapshot: SnapshotData::OnDisk(folder.snapshot.path().into()) }
}
