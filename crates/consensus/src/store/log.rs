//! openraft's log store, over the data folder.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use tokio::task::block_in_place;

use super::folder::Folder;
use crate::error::FileError;
use crate::error::Halt;
use crate::types::{Entry, LogId, Types, Vote};

/// A batch for a follower or for `apply` ends with the entry that takes it over this.
const BATCH_BYTES: usize = 1 << 20;
/// These have just been written, and so are in memory. Reading older ones may wait for the disk.
const RECENT_ENTRIES: u64 = 64;

#[derive(Clone)]
pub(crate) struct Log {
    folder: Arc<Folder>,
    halt: Halt,
    /// Invariant: every entry below this index is synced. The record has a copy, which may be lower
    /// but never higher.
    synced_below: Arc<AtomicU64>,
}

impl Log {
    pub fn new(folder: Arc<Folder>, halt: Halt) -> Self {
        let synced_below = Arc::new(AtomicU64::new(folder.record.get().synced_below));
        Self { folder, halt, synced_below }
    }

    /// Notes outside the log how far it reaches, so that a later start can tell if it has shrunk.
    pub fn record_synced_index(&self) -> io::Result<()> {
        let synced_below = || self.synced_below.load(Ordering::Acquire);
        if self.folder.record.get().synced_below == synced_below() {
            return Ok(());
        }
        self.blocking(|folder| folder.record.update(|record| record.synced_below = synced_below()))
    }

    fn blocking(&self, work: impl FnOnce(&Folder) -> Result<(), FileError>) -> io::Result<()> {
        block_in_place(|| work(&self.folder)).map_err(|error| self.halt.file(error))
    }

    fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let is_recent = indexes.start + RECENT_ENTRIES >= self.folder.wal.indexes().end;
        let read = || self.folder.wal.read(indexes, max_bytes);
        let entries = if is_recent { read() } else { block_in_place(read) };
        let entries = entries.map_err(|error| self.halt.file(error))?;
        let entries: Result<_, _> = entries.into_iter().map(Entry::try_from).collect();
        entries.map_err(|error| self.halt.unreadable("its log", error))
    }
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(&index) => index + 1,
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(&index) => start..index + 1,
        Bound::Excluded(&index) => start..index,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(range), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, BATCH_BYTES)
    }

    /// Reads a batch at a time, because after a restart the range is the whole log.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let log = &*self;
        stream::try_unfold(half_open(range), move |rest| async move {
            let batch = log.read(rest.clone(), BATCH_BYTES)?;
            let rest = batch.last().map(|last| last.log_id.index + 1..rest.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(batch.into_iter().map(Ok)), rest)))
        })
        .try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.folder.record.get().vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.folder.wal.purged().map(Into::into),
            last_log_id: self.folder.wal.last().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.blocking(|folder| {
            // openraft takes a saved vote to mean that all earlier writes are on disk too.
            if self.synced_below.load(Ordering::Acquire) < folder.wal.indexes().end {
                folder.wal.sync()?;
            }
            folder.record.update(|record| record.vote = Some((*vote).into()))
        })
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        let end = entries.last().map(|entry| entry.log_id).next_index();
        let (halt, synced_below) = (self.halt.clone(), self.synced_below.clone());
        let on_synced = move |result: Result<(), FileError>| {
            if result.is_ok() {
                synced_below.fetch_max(end, Ordering::Release);
            }
            flushed.io_completed(result.map_err(|error| halt.file(error)));
        };
        let entries = entries.into_iter().map(Into::into).collect();
        self.folder.wal.append(entries, on_synced).map_err(|error| self.halt.file(error))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        // The mark is lowered first, or a crash in between would look like damage.
        self.blocking(|folder| folder.wal.sync())?;
        self.blocking(|folder| {
            folder.record.update(|record| {
                let synced = self.synced_below.fetch_min(last.next_index(), Ordering::AcqRel);
                record.synced_below = synced.min(last.next_index());
            })?;
            folder.wal.truncate_from(last.next_index())?;
            folder.wal.sync()
        })
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.folder.wal.purge_through(through.into()).map_err(|error| self.halt.file(error))
    }
}
