//! Telling a write that a power cut tore from damage to the log.
//!
//! `raft-log` itself drops a last record that is too short or all zeros. But a file system may also
//! keep some sectors of an unsynced write, and show zeros in place of the others.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use raft_log::codeq::OffsetSize;
use raft_log::{Config, Dump, DumpApi, RaftLogAction, Types, WALRecord};

const SECTOR_BYTES: usize = 512;
/// Every record ends with a checksum of this size.
const CHECKSUM_BYTES: usize = 8;

/// The first record of a log that cannot be decoded.
pub(super) struct UnreadableRecord {
    pub file: PathBuf,
    offset: u64,
    /// The records before it hold the entries below this index.
    intact_below: u64,
}

pub(super) fn first_unreadable<T: Types>(config: &Arc<Config>) -> Option<UnreadableRecord> {
    let after = |id: Option<&T::LogId>| id.map_or(0, |id| T::log_index(id) + 1);
    let (mut found, mut offset, mut intact_below) = (None, 0, 0);
    let dump = Dump::<T>::new(config.clone()).ok()?;
    _ = dump.write_with(|file, number_in_file, record| {
        if number_in_file == 0 {
            offset = 0;
        }
        let (segment, record) = record.inspect_err(|_| {
            let file = config.wal.chunk_path(file).into();
            found = Some(UnreadableRecord { file, offset, intact_below });
        })?;
        offset = segment.end().0;
        intact_below = match record {
            WALRecord::Checkpoint(state) => after(state.last()),
            WALRecord::Action(RaftLogAction::Append(id, _)) => after(Some(&id)),
            WALRecord::Action(RaftLogAction::TruncateAfter(id)) => after(id.as_ref()),
            WALRecord::Action(RaftLogAction::PurgeUpto(id)) => intact_below.max(after(Some(&id))),
            WALRecord::Action(_) => intact_below,
        };
        Ok(())
    });
    found
}

impl UnreadableRecord {
    /// Whether all signs say that it was never synced, and so never acknowledged. `needed_below`
    /// alone cannot say so, because it is recorded a moment after the sync.
    pub fn is_torn(&self, needed_below: u64, all_files: &[PathBuf]) -> io::Result<bool> {
        if self.intact_below < needed_below {
            return Ok(false);
        }
        // Nothing is written to a file until the one before it is synced.
        for later in all_files.iter().filter(|file| **file > self.file) {
            if later.metadata()?.len() > 0 {
                return Ok(false);
            }
        }
        Ok(has_unwritten_part(&fs::read(&self.file)?, self.offset as usize))
    }

    /// Ends the file before this record.
    pub fn cut_off(&self) -> io::Result<()> {
        tracing::warn!("dropping an unfinished write from the end of {}", self.file.display());
        let file = File::options().write(true).open(&self.file)?;
        file.set_len(self.offset)?;
        file.sync_all()
    }
}

/// Whether the file, from `offset` on, has zeros for its last checksum or to the end of a sector.
fn has_unwritten_part(file: &[u8], offset: usize) -> bool {
    let next_sector = offset.next_multiple_of(SECTOR_BYTES).min(file.len());
    let sectors = file[next_sector..].chunks(SECTOR_BYTES).chain([&file[offset..next_sector]]);
    let last_checksum = file[offset..].rchunks(CHECKSUM_BYTES).take(1);
    sectors.chain(last_checksum).any(|part| !part.is_empty() && part.iter().all(|&byte| byte == 0))
}
