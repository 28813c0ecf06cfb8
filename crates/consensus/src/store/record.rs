//! The file `replica`: the folder's identity and vote, and how far its log is synced.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use prost::Message;

use super::envelope::{Envelope, read_if_present, write_atomically};
use crate::error::FileError;
use crate::internal::Record;

/// One sector, which a disk writes whole or not at all. Overwriting it takes a single sync on the
/// path of an election, and needs no free space.
pub(super) const ENVELOPE: Envelope =
    Envelope { magic: b"TRIPLYid", what: "a replica's record", padded_to: 512 };

/// Few enough to fit in the sector.
const MAX_FORMER_CLUSTERS: usize = 16;

pub(crate) struct RecordFile {
    path: PathBuf,
    file: Mutex<File>,
    /// Locked apart from the file, so that readers never wait for a sync.
    synced: Mutex<Record>,
}

impl RecordFile {
    pub fn path_in(folder: &Path) -> PathBuf {
        folder.join("replica")
    }

    pub(super) fn open(path: &Path) -> Result<Option<Self>, FileError> {
        let Some(bytes) = read_if_present(path)? else { return Ok(None) };
        Self::holding(path, ENVELOPE.unseal(path, bytes)?).map(Some)
    }

    pub(super) fn create(path: &Path, record: Record) -> Result<Self, FileError> {
        write_atomically(path, &ENVELOPE.seal(record.encode_to_vec()))?;
        Self::holding(path, record)
    }

    fn holding(path: &Path, record: Record) -> Result<Self, FileError> {
        let file = File::options().write(true).open(path).map_err(FileError::at(path))?;
        Ok(Self { path: path.into(), file: Mutex::new(file), synced: Mutex::new(record) })
    }

    pub fn get(&self) -> Record {
        self.synced.lock().clone()
    }

    pub fn cluster_id(&self) -> Option<u64> {
        self.synced.lock().cluster_id
    }

    /// Returns once the change is on disk.
    pub fn update<T>(&self, change: impl FnOnce(&mut Record) -> T) -> Result<T, FileError> {
        let file = self.file.lock();
        let mut record = self.get();
        let result = change(&mut record);
        if record != *self.synced.lock() {
            let sector = ENVELOPE.seal(record.encode_to_vec());
            debug_assert_eq!(sector.len(), ENVELOPE.padded_to, "a longer record could be torn");
            file.write_all_at(&sector, 0)
                .and_then(|()| file.sync_data())
                .map_err(FileError::at(&self.path))?;
            *self.synced.lock() = record;
        }
        Ok(result)
    }
}

impl Record {
    /// Makes this folder the first of a new cluster, which takes over from `former`.
    pub(crate) fn start_cluster_after(&mut self, former: u64) {
        self.former_cluster_ids.insert(0, former);
        self.former_cluster_ids.truncate(MAX_FORMER_CLUSTERS);
        self.cluster_id = Some(rand::random());
        self.retirement = Default::default();
    }
}
