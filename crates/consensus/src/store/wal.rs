//! The folder `log`: protobuf entries in `raft-log`'s checksummed files.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::RwLock;
use prost::Message;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::{Config, RaftLog, chunked_wal, codeq};

use super::torn::first_unreadable;
use crate::error::FileError;
use crate::internal::{Entry, LogId};
use crate::machine::MAX_ENTRY_BYTES;

/// The newest file is always cached whole, so this bounds memory as well.
pub const LOG_FILE_BYTES: usize = 4 << 20;
const CACHE_BYTES: usize = 4 << 20;

pub(crate) struct Wal {
    path: PathBuf,
    last_file: Option<PathBuf>,
    log: RwLock<RaftLog<Schema>>,
}

impl Wal {
    /// Cuts off a torn write at the end, provided that it lies after entry `needed_below - 1`.
    pub(super) fn open(path: PathBuf, needed_below: u64) -> Result<Self, FileError> {
        std::fs::create_dir_all(&path).map_err(FileError::at(&path))?;
        let listing = std::fs::read_dir(&path).map_err(FileError::at(&path))?.flatten();
        let mut files: Vec<_> = listing.map(|file| file.path()).collect();
        files.retain(|file| file.extension() == Some("wal".as_ref()));
        files.sort();
        let config = Arc::new(Config {
            wal: chunked_wal::Config {
                read_buffer_size: Some(64 << 10),
                chunk_max_size: Some(LOG_FILE_BYTES),
                // Just long enough for appends that are already queued to share a sync.
                flush_batch_wait: Some(Duration::from_micros(2)),
                ..chunked_wal::Config::new(path.display())
            },
            log_cache_max_items: Some(4096),
            log_cache_capacity: Some(CACHE_BYTES),
        });
        let mut opened = RaftLog::open(config.clone());
        let unreadable = opened.is_err().then(|| first_unreadable::<Schema>(&config)).flatten();
        if let Some(record) = &unreadable
            && record.is_torn(needed_below, &files).map_err(FileError::at(&record.file))?
        {
            record.cut_off().map_err(FileError::at(&record.file))?;
            opened = RaftLog::open(config);
        }
        match (opened, unreadable) {
            (Ok(log), _) => Ok(Self { path, last_file: files.pop(), log: RwLock::new(log) }),
            (Err(error), Some(record)) => Err(FileError::damaged(&record.file, error)),
            // Records that contradict each other.
            (Err(error), None) if error.kind() == io::ErrorKind::Other => {
                Err(FileError::damaged(&path, error))
            }
            (Err(error), None) => Err(FileError::at(&path)(error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file in which the log ended when it was opened.
    pub fn last_file(&self) -> &Path {
        self.last_file.as_ref().unwrap_or(&self.path)
    }

    pub fn last(&self) -> Option<LogId> {
        self.log.read().log_state().last().map(|id| id.0)
    }

    pub fn purged(&self) -> Option<LogId> {
        self.log.read().log_state().purged().map(|id| id.0)
    }

    pub fn indexes(&self) -> Range<u64> {
        let after = |id: Option<LogId>| id.map_or(0, |id| id.index + 1);
        after(self.purged())..after(self.last())
    }

    /// The entries in `indexes`, up to the first that takes their total over `max_bytes`.
    pub fn read(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>, FileError> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for record in self.log.read().read(indexes.start, indexes.end.max(indexes.start)) {
            let (_, Framed(entry)) = record.map_err(FileError::at(&self.path))?;
            bytes += entry.encoded_len();
            entries.push(entry);
            if bytes > max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// The entries can be read at once; `on_synced` runs later, on the log's own thread.
    pub fn append(
        &self,
        entries: Vec<Entry>,
        on_synced: impl FnOnce(Result<(), FileError>) + Send + 'static,
    ) -> Result<(), FileError> {
        let path = self.path.clone();
        let on_synced =
            move |result: io::Result<()>| on_synced(result.map_err(FileError::at(&path)));
        let records =
            entries.into_iter().map(|entry| (Framed(entry.id.unwrap_or_default()), Framed(entry)));
        self.change(|log| {
            log.append(records)?;
            log.flush(true, Some(OnSynced(Box::new(on_synced))))
        })
    }

    /// Blocks until everything appended so far is synced, and its callbacks have run.
    pub fn sync(&self) -> Result<(), FileError> {
        let (done, wait) = mpsc::channel();
        self.append(Vec::new(), move |result| _ = done.send(result))?;
        wait.recv().unwrap_or_else(|_| self.change(|log| log.wait_worker_idle()))
    }

    /// Roughly, since a large entry makes its file larger.
    pub fn file_count(&self) -> u64 {
        self.log.read().on_disk_size().div_ceil(LOG_FILE_BYTES as u64)
    }

    pub fn truncate_from(&self, index: u64) -> Result<(), FileError> {
        let held = self.indexes();
        if index >= held.end {
            return Ok(());
        }
        self.change(|log| log.truncate(index.max(held.start)).map(drop))
    }

    pub fn purge_through(&self, id: LogId) -> Result<(), FileError> {
        // Files are deleted after the next sync.
        self.change(|log| log.purge(Framed(id)).and_then(|_| log.flush(true, None)))
    }

    fn change(
        &self,
        change: impl FnOnce(&mut RaftLog<Schema>) -> io::Result<()>,
    ) -> Result<(), FileError> {
        change(&mut self.log.write()).map_err(FileError::at(&self.path))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Schema;

impl raft_log::Types for Schema {
    type LogId = Framed<LogId>;
    type LogPayload = Framed<Entry>;
    type Callback = OnSynced;
    // Never written: the vote is in the replica's record.
    type Vote = u64;
    type UserData = u64;

    fn log_index(id: &Framed<LogId>) -> u64 {
        id.0.index
    }

    fn payload_size(entry: &Framed<Entry>) -> u64 {
        entry.0.encoded_len() as u64
    }
}

struct OnSynced(Box<dyn FnOnce(io::Result<()>) + Send>);

impl raft_log::Callback for OnSynced {
    fn send(self, result: io::Result<()>) {
        (self.0)(result);
    }
}

/// A message behind its length, a big-endian `u32`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Framed<M>(M);

impl<M: Message> codeq::Encode for Framed<M> {
    fn encode<W: Write>(&self, mut out: W) -> io::Result<usize> {
        let message = self.0.encode_to_vec();
        out.write_all(&(message.len() as u32).to_be_bytes())?;
        out.write_all(&message)?;
        Ok(4 + message.len())
    }
}

impl<M: Message + Default> codeq::Decode for Framed<M> {
    fn decode<R: Read>(mut input: R) -> io::Result<Self> {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > 2 * MAX_ENTRY_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a record is impossibly long"));
        }
        let mut message = vec![0; length];
        input.read_exact(&mut message)?;
        Ok(Self(M::decode(bytes::Bytes::from(message))?))
    }
}
