//! Opening and locking a data folder, and checking that its files agree.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::record::RecordFile;
use super::snapshot::{Snapshot, SnapshotFile};
use super::wal::Wal;
use crate::error::FileError;
use crate::internal::Record;

/// A locked data folder.
///
/// Invariant: the snapshot and the log leave no gap between them, and together they hold every
/// entry below the record's `synced_below`.
pub(crate) struct Folder {
    pub path: PathBuf,
    pub record: RecordFile,
    pub snapshot: SnapshotFile,
    pub wal: Wal,
    _lock: File,
}

impl Folder {
    /// Opens the folder, giving it to `name` if it is empty. Also returns its snapshot.
    pub fn open(path: &Path, name: &str) -> Result<(Self, Option<Snapshot>), FileError> {
        create(path).map_err(FileError::at(path))?;
        let lock = lock(path)?;
        // The record comes first, so that a folder of a newer format is left untouched.
        let record_path = RecordFile::path_in(path);
        let record = RecordFile::open(&record_path)?;
        let (snapshot_file, snapshot) = SnapshotFile::open(path.join("snapshot"))?;
        let synced_below = record.as_ref().map_or(u64::MAX, |record| record.get().synced_below);
        let in_snapshot = snapshot_file.summary().map_or(0, |snapshot| snapshot.index + 1);
        let needed_below = if synced_below > in_snapshot { synced_below } else { 0 };
        let wal = Wal::open(path.join("log"), needed_below)?;
        let record = match record {
            Some(record) => record,
            None if snapshot.is_none() && wal.last().is_none() => {
                let record =
                    Record { folder_id: rand::random(), name: name.into(), ..Record::default() };
                RecordFile::create(&record_path, record)?
            }
            None => return Err(FileError::damaged(&record_path, "it is missing")),
        };
        let folder = Self { path: path.into(), record, snapshot: snapshot_file, wal, _lock: lock };
        folder.check_nothing_is_missing()?;
        // A replica that was killed may have written entries and not synced them. Raft would
        // acknowledge those as they are.
        folder.wal.sync()?;
        Ok((folder, snapshot))
    }

    /// `raft-log` opens a shortened log without complaint, and a replica that has forgotten
    /// entries could help to elect a leader that lacks them.
    fn check_nothing_is_missing(&self) -> Result<(), FileError> {
        let in_snapshot = self.snapshot.summary().map_or(0, |snapshot| snapshot.index + 1);
        let log = self.wal.indexes();
        if in_snapshot < log.start {
            let cause = format!("entries {in_snapshot} to {} are nowhere", log.start - 1);
            return Err(FileError::damaged(self.snapshot.path(), cause));
        }
        if !log.is_empty() && self.wal.read(log.start..log.start + 1, 0)?.is_empty() {
            return Err(FileError::damaged(self.wal.path(), "its first file is missing"));
        }
        let (held, synced) = (log.end.max(in_snapshot), self.record.get().synced_below);
        if held < synced {
            let cause = format!("entries {held} to {} were synced, but are gone", synced - 1);
            return Err(FileError::damaged(self.wal.last_file(), cause));
        }
        Ok(())
    }

    pub fn free_bytes(&self) -> Option<u64> {
        let disk = nix::sys::statvfs::statvfs(&self.path).ok()?;
        Some(disk.blocks_available() * disk.fragment_size())
    }
}

/// Only the folder itself is private, since the state holds token keys. A node on the same host
/// may keep its folders under the same parent, and containers must be able to reach those.
fn create(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    // With `recursive`, a folder that exists is not an error.
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn lock(path: &Path) -> Result<File, FileError> {
    let folder = File::open(path).map_err(FileError::at(path))?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(FileError::InUse(path.into())),
        Err(TryLockError::Error(error)) => Err(FileError::at(path)(error)),
    }
}
