//! A replica's data folder: the files `replica` and `snapshot`, and the folder `log`.

mod applier;
mod envelope;
mod folder;
mod log;
mod record;
mod release;
mod snapshot;
#[cfg(test)]
mod tests;
mod torn;
mod wal;

pub(crate) use applier::{Applier, Progress};
pub(crate) use folder::Folder;
pub(crate) use log::Log;
pub(crate) use record::RecordFile;
pub(crate) use snapshot::{MAX_SNAPSHOT_BYTES, Snapshot, SnapshotData};
pub use wal::LOG_FILE_BYTES;
