//! The storage contract, and what a damaged or newer folder does at start.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use tempfile::TempDir;

use super::envelope::FORMAT;
use super::*;
use crate::error::{FileError, Halt};
use crate::tests::Words;
use crate::types::{Command, Entry, LogId, SnapshotMeta, Types, Vote};

fn open_log(path: &Path) -> (Arc<Folder>, Log) {
    let folder = Arc::new(Folder::open(path, "rm1").unwrap().0);
    (folder.clone(), Log::new(folder, Halt::new(path, "rm1")))
}

fn entries(indexes: std::ops::Range<u64>, bytes: usize) -> Vec<Entry> {
    let payload = EntryPayload::Normal(Command::Machine(vec![7; bytes].into()));
    let entry = |index| Entry { log_id: LogId::new_term_index(1, index), payload: payload.clone() };
    indexes.map(entry).collect()
}

/// A folder with a vote, a snapshot at 3, and the log from 2 to 5.
async fn used_folder(entry_bytes: usize) -> TempDir {
    let dir = TempDir::new().unwrap();
    let (folder, mut log) = open_log(dir.path());
    log.save_vote(&Vote::new(1, 1)).await.unwrap();
    log.blocking_append(entries(0..2, entry_bytes)).await.unwrap();
    let meta = SnapshotMeta { last_log_id: Some(LogId::new_term_index(1, 3)), ..<_>::default() };
    folder.snapshot.save(&Snapshot::new(9, &meta, "words".into())).unwrap();
    log.purge(LogId::new_term_index(1, 1)).await.unwrap();
    log.blocking_append(entries(2..6, entry_bytes)).await.unwrap();
    log.record_synced_index().unwrap();
    dir
}

/// The files that hold anything, with their contents, by name.
fn files_in(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let log = fs::read_dir(dir.join("log")).unwrap().map(|file| file.unwrap().path());
    let log = log.filter(|path| path.extension().is_some_and(|extension| extension == "wal"));
    let paths = log.chain([dir.join("replica"), dir.join("snapshot")]);
    let mut files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    files.sort();
    files
}

/// Returns the file that is blamed once `harm` is done, and puts everything back.
#[track_caller]
fn blamed_after(dir: &Path, harm: impl FnOnce() -> std::io::Result<()>) -> PathBuf {
    let intact = files_in(dir);
    harm().unwrap();
    let Err(FileError::Damaged { file, .. }) = Folder::open(dir, "rm1") else {
        panic!("the damage went unnoticed: {:?}", Folder::open(dir, "rm1").err());
    };
    fs::remove_dir_all(dir.join("log")).unwrap();
    fs::create_dir(dir.join("log")).unwrap();
    intact.into_iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    file
}

#[tokio::test(flavor = "multi_thread")]
async fn passes_openrafts_storage_suite() {
    struct Fresh;
    impl StoreBuilder<Types, Log, Applier, TempDir> for Fresh {
        async fn build(&self) -> Result<(TempDir, Log, Applier), StorageError<Types>> {
            let dir = TempDir::new().unwrap();
            let (folder, log) = open_log(dir.path());
            let halt = Halt::new(dir.path(), "rm1");
            Ok((
                dir,
                log,
                Applier::new(
                    Box::new(Words::default()),
                    crate::Keyring::default(),
                    tokio::sync::watch::Sender::default().subscribe(),
                    folder,
                    halt,
                ),
            ))
        }
    }
    Suite::test_all(Fresh).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn any_changed_byte_or_shortened_file_is_noticed_and_its_file_named() {
    let dir = used_folder(4).await;
    for (path, bytes) in files_in(dir.path()) {
        for at in (0..bytes.len()).step_by(7) {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert_eq!(blamed_after(dir.path(), || fs::write(&path, changed)), path, "byte {at}");
        }
        for length in [0, bytes.len() / 2, bytes.len() - 1] {
            assert_eq!(blamed_after(dir.path(), || fs::write(&path, &bytes[..length])), path);
        }
    }
    Folder::open(dir.path(), "rm1").unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_file_is_noticed() {
    let dir = used_folder(2 << 20).await;
    let files = files_in(dir.path());
    // The last log file has been opened, but holds no entry yet.
    let needed =
        files.iter().filter(|(path, bytes)| bytes.len() > 1000 || path.extension().is_none());
    assert_eq!(needed.clone().count(), 4);
    for (path, _) in needed {
        blamed_after(dir.path(), || fs::remove_file(path));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_torn_last_write_and_a_truncation_are_not_damage() {
    let dir = used_folder(4).await;
    let (folder, mut log) = open_log(dir.path());
    log.truncate_after(Some(LogId::new_term_index(1, 4))).await.unwrap();
    log.append(entries(5..6, 100), IOFlushed::noop()).await.unwrap();
    folder.wal.sync().unwrap();
    let file = File::options().write(true).open(folder.wal.last_file()).unwrap();
    drop((folder, log));
    file.set_len(file.metadata().unwrap().len() - 50).unwrap();
    assert_eq!(open_log(dir.path()).0.wal.indexes(), 2..5);
}

/// `used_folder` and two large entries that its record does not count as synced. Also returns the
/// log's file, and where in it they begin.
async fn folder_with_a_last_write() -> (TempDir, PathBuf, usize) {
    let dir = used_folder(4).await;
    let (folder, mut log) = open_log(dir.path());
    let file = folder.wal.last_file().to_owned();
    let offset = file.metadata().unwrap().len() as usize;
    log.blocking_append(entries(6..8, 4000)).await.unwrap();
    (dir, file, offset)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_last_write_that_is_partly_zeros_is_dropped() {
    let (dir, file, offset) = folder_with_a_last_write().await;
    let whole = fs::read(&file).unwrap();
    let (end, sector) = (whole.len(), offset.next_multiple_of(512) + 512);
    for (zeros, kept) in
        [(offset + 100..end, 2..6), (sector..sector + 512, 2..6), (end - 20..end, 2..7)]
    {
        let mut torn = whole.clone();
        torn[zeros.clone()].fill(0);
        fs::write(&file, torn).unwrap();
        let (folder, mut log) = open_log(dir.path());
        assert_eq!(folder.wal.indexes(), kept, "zeros at {zeros:?}");
        log.blocking_append(entries(kept.end..9, 4)).await.unwrap();
        drop((folder, log));
        assert_eq!(open_log(dir.path()).0.wal.indexes(), 2..9);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn zeros_in_synced_entries_and_a_changed_bit_in_the_last_write_are_damage() {
    let (dir, file, offset) = folder_with_a_last_write().await;
    let mut zeroed = fs::read(&file).unwrap();
    let mut flipped = zeroed.clone();
    zeroed[offset - 10..].fill(0);
    flipped[offset + 100] ^= 1;
    for damaged in [zeroed, flipped] {
        fs::write(&file, &damaged).unwrap();
        let error = Folder::open(dir.path(), "rm1").err().unwrap();
        assert!(
            matches!(&error, FileError::Damaged { file: named, .. } if *named == file),
            "{error}"
        );
        assert_eq!(fs::read(&file).unwrap(), damaged, "the evidence was changed");
    }
}

#[test]
fn the_data_folder_is_private_and_its_new_parents_are_not() {
    let dir = TempDir::new().unwrap();
    let mode = |path: &str| dir.path().join(path).metadata().unwrap().mode() & 0o777;
    fs::create_dir(dir.path().join("ordinary")).unwrap();
    Folder::open(&dir.path().join("lib/triply/rm"), "rm1").unwrap();
    assert_eq!(mode("lib/triply/rm"), 0o700);
    assert_eq!([mode("lib"), mode("lib/triply")], [mode("ordinary"); 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newer_format_is_refused_untouched() {
    let dir = used_folder(4).await;
    let newer = record::ENVELOPE.seal_as(FORMAT + 1, Vec::new());
    fs::write(dir.path().join("replica"), newer).unwrap();
    // This build would take it for a torn write, and cut it off.
    let (log, bytes) = files_in(dir.path()).remove(0);
    fs::write(log, [bytes, vec![0, 0, 0]].concat()).unwrap();
    let before = files_in(dir.path());
    let error = Folder::open(dir.path(), "rm1").err().unwrap();
    assert!(matches!(error, FileError::Newer { format: 2, .. }), "{error}");
    assert_eq!(files_in(dir.path()), before);
}
