//! The files that submitters have uploaded to this replica, in a folder beside its log.
//!
//! A file's name says whose it is and how large it will be, so the folder is the only record.
//! `open`, `write`, `read` and `sweep` block.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use triply_leader::View;
use triply_model::limits::CHUNK_BYTES;
use triply_model::{ApplicationId, CallError};
use triply_text::ByteSize;

const USER_BYTES: ByteSize = ByteSize::gib(8);
const USER_FILES: usize = 1000;
const ALL_FILES: usize = 100_000;
/// The log shares this disk, and must never find it full.
const LEFT_FOR_THE_LOG: ByteSize = ByteSize::gib(1);
const REMEDY: &str = "put it on HDFS, a shared folder or a web server, and give its URL";
/// For an application that has not been submitted, from the last write to any of its files.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// An application, and a key of its submitter's choice.
pub type FileId = (ApplicationId, u64);

pub struct Uploads {
    folder: PathBuf,
    files: Mutex<BTreeMap<FileId, Entry>>,
    /// Held while the folder changes, so that no file is written after its entry has gone.
    changing: Mutex<()>,
}

#[derive(Clone, Copy)]
struct Entry {
    owner: Owner,
    /// When it is whole.
    size: u64,
    written_at: Instant,
}

/// A digest of a user's name, which may be too long for a file's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner(u128);

impl Owner {
    pub fn named(user: &str) -> Self {
        Self(u128::from_be_bytes(*Sha256::digest(user).first_chunk().expect("it has 32 bytes")))
    }
}

impl Uploads {
    pub fn open(data_dir: &Path) -> Self {
        let folder = data_dir.join("uploads");
        let found = fs::read_dir(&folder).into_iter().flatten().flatten();
        let files = found.filter_map(|file| parse_name(file.file_name().to_str()?)).collect();
        Self { folder, files: Mutex::new(files), changing: Mutex::new(()) }
    }

    pub fn is_empty(&self) -> bool {
        self.files.lock().is_empty()
    }

    pub fn owner_of(&self, id: FileId) -> Result<Owner, CallError> {
        Ok(self.entry(id)?.owner)
    }

    fn entry(&self, id: FileId) -> Result<Entry, CallError> {
        self.files.lock().get(&id).copied().ok_or_else(missing)
    }

    /// Writes part of a file of `size` bytes, and syncs it.
    pub fn write(
        &self,
        id: FileId,
        user: &str,
        size: u64,
        offset: u64,
        data: &[u8],
    ) -> Result<(), CallError> {
        let _changing = self.changing.lock();
        fs::create_dir_all(&self.folder).map_err(disk_failure)?;
        let disk = statvfs(&self.folder).map_err(|cause| disk_failure(cause.into()))?;
        let path = self.admit(id, user, size, disk.blocks_available() * disk.fragment_size())?;
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let file = file.map_err(disk_failure)?;
        let length = file.metadata().map_err(disk_failure)?.len();
        if offset > length {
            return Err(CallError::invalid(format!(
                "the upload must go on at {length}, not {offset}"
            )));
        }
        // Syncing each part also keeps unwritten data from piling up in front of the log's.
        file.write_all_at(data, offset).and_then(|()| file.sync_data()).map_err(disk_failure)?;
        if offset == 0 {
            File::open(&self.folder).and_then(|folder| folder.sync_all()).map_err(disk_failure)?;
        }
        Ok(())
    }

    /// A new file counts at its whole size from the start, so that it is refused early or not at all.
    fn admit(
        &self,
        id: FileId,
        user: &str,
        size: u64,
        free_bytes: u64,
    ) -> Result<PathBuf, CallError> {
        // Something else may fill the disk after a file has been admitted.
        let spare_bytes = free_bytes.checked_sub(LEFT_FOR_THE_LOG.0).ok_or_else(|| {
            CallError::overloaded(format!(
                "a replica has less than {LEFT_FOR_THE_LOG} of free disk; {REMEDY}"
            ))
        })?;
        let entry = Entry { owner: Owner::named(user), size, written_at: Instant::now() };
        let mut files = self.files.lock();
        match files.get(&id) {
            Some(known) if known.owner == entry.owner && known.size == size => {}
            Some(_) => return Err(CallError::invalid("another upload has this key")),
            None => Self::check_room(&files, entry, spare_bytes / 2)?,
        }
        files.insert(id, entry);
        Ok(self.path_of(id, entry))
    }

    fn check_room(
        files: &BTreeMap<FileId, Entry>,
        new: Entry,
        pool_bytes: u64,
    ) -> Result<(), CallError> {
        if new.size > USER_BYTES.0 {
            return Err(CallError::invalid(format!("an upload may take {USER_BYTES}; {REMEDY}")));
        }
        let own = || files.values().filter(|each| each.owner == new.owner);
        let own_bytes = own().map(|each| each.size).sum::<u64>() + new.size;
        if own_bytes > USER_BYTES.0 || own().count() >= USER_FILES {
            return Err(CallError::overloaded(format!(
                "a user may have {USER_FILES} uploads, of {USER_BYTES} together. Each counts until its application ends, or for {} minutes if that is never submitted; wait, or {REMEDY}",
                ABANDONED_AFTER.as_secs() / 60
            )));
        }
        let all_bytes = files.values().map(|each| each.size).sum::<u64>() + new.size;
        if all_bytes + own_bytes > pool_bytes || files.len() >= ALL_FILES {
            return Err(CallError::overloaded(format!(
                "uploads may take half of a replica's free disk, in {ALL_FILES} files, and a user no more than it leaves to others; {REMEDY}"
            )));
        }
        Ok(())
    }

    /// The part of a whole file that begins at `offset`, and the file's size.
    pub fn read(&self, id: FileId, offset: u64) -> Result<(Vec<u8>, u64), CallError> {
        let entry = self.entry(id)?;
        let file = File::open(self.path_of(id, entry)).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => missing(),
            _ => disk_failure(cause),
        })?;
        if file.metadata().map_err(disk_failure)?.len() != entry.size {
            return Err(missing());
        }
        let mut data = vec![0; entry.size.saturating_sub(offset).min(CHUNK_BYTES as u64) as usize];
        file.read_exact_at(&mut data, offset).map_err(disk_failure)?;
        Ok((data, entry.size))
    }

    /// Removes the files that nothing will read. `view` must not be behind the leader's.
    pub fn sweep(&self, view: impl FnOnce() -> Arc<View>) {
        let files = self.files.lock().clone();
        // Taken after the list, so that it knows every application that has a file there.
        let cluster = view();
        let recent = files.iter().filter(|(_, entry)| entry.written_at.elapsed() < ABANDONED_AFTER);
        let under_way: HashSet<_> = recent.map(|(id, entry)| (id.0, entry.owner)).collect();
        for (id @ (application, _), entry) in files {
            let is_needed = match cluster.application(application) {
                Some(it) => it.outcome.is_none() && Owner::named(&it.user) == entry.owner,
                None => {
                    cluster.is_unused(application)
                        && under_way.contains(&(application, entry.owner))
                }
            };
            if is_needed {
                continue;
            }
            let (_changing, path) = (self.changing.lock(), self.path_of(id, entry));
            match fs::remove_file(&path) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!("cannot remove {}: {cause}", path.display());
                }
                _ => _ = self.files.lock().remove(&id),
            }
        }
    }

    fn path_of(&self, (application, key): FileId, Entry { owner, size, .. }: Entry) -> PathBuf {
        self.folder.join(format!("{application}-{key:x}-{:x}-{size}", owner.0))
    }
}

fn parse_name(name: &str) -> Option<(FileId, Entry)> {
    let [application, key, owner, size] = name.split('-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let id = (application.parse().ok()?, u64::from_str_radix(key, 16).ok()?);
    let owner = Owner(u128::from_str_radix(owner, 16).ok()?);
    Some((id, Entry { owner, size: size.parse().ok()?, written_at: Instant::now() }))
}

fn missing() -> CallError {
    CallError::not_found("this replica does not have the file")
}

fn disk_failure(cause: io::Error) -> CallError {
    CallError::internal(format!("the replica's folder of uploads is unusable: {cause}"))
}

#[cfg(test)]
mod tests {
    use triply_model::ErrorKind;

    use super::*;

    fn id(key: u64) -> FileId {
        (ApplicationId { cluster_timestamp: 1, sequence: 1 }, key)
    }

    #[test]
    fn only_its_owner_writes_a_file_in_order_and_only_a_whole_one_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let uploads = Uploads::open(folder.path());
        uploads.write(id(7), "ann", 6, 0, b"ab").unwrap();
        assert!(uploads.write(id(7), "ann", 6, 4, b"ef").is_err());
        assert!(uploads.write(id(7), "eve", 6, 2, b"xx").is_err());
        assert_eq!(uploads.read(id(7), 0).unwrap_err().kind, ErrorKind::NotFound);

        let restarted = Uploads::open(folder.path());
        restarted.write(id(7), "ann", 6, 2, b"cdef").unwrap();
        restarted.write(id(7), "ann", 6, 0, b"ab").unwrap();
        assert_eq!(restarted.read(id(7), 1).unwrap(), (b"bcdef".to_vec(), 6));
    }

    #[test]
    fn one_users_limit_leaves_room_for_another() {
        let folder = tempfile::tempdir().unwrap();
        let uploads = Uploads::open(folder.path());
        let free_bytes = LEFT_FOR_THE_LOG.0 + 20_000;
        let admit =
            |key, user, size| uploads.admit(id(key), user, size, free_bytes).map_err(|it| it.kind);
        assert_eq!(admit(0, "ann", u64::MAX), Err(ErrorKind::Invalid));
        (0..USER_FILES as u64).for_each(|key| _ = admit(key, "ann", 1).unwrap());
        assert_eq!(admit(u64::MAX, "ann", 1), Err(ErrorKind::Overloaded));
        assert_eq!(admit(u64::MAX, "bob", 4_501), Err(ErrorKind::Overloaded));
        admit(u64::MAX, "bob", 4_500).unwrap();
        admit(u64::MAX - 1, "cat", 2_000).unwrap();
    }

    #[test]
    fn an_admitted_file_stops_when_the_disk_is_nearly_full() {
        let folder = tempfile::tempdir().unwrap();
        let uploads = Uploads::open(folder.path());
        uploads.admit(id(0), "ann", 10, LEFT_FOR_THE_LOG.0 * 2).unwrap();
        let refusal = uploads.admit(id(0), "ann", 10, LEFT_FOR_THE_LOG.0 - 1).unwrap_err();
        assert_eq!(refusal.kind, ErrorKind::Overloaded);
    }
}
