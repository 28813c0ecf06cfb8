//! The file `snapshot`. A backup, and a snapshot on its way to a follower, are the same bytes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;

use super::envelope::{Envelope, read_if_present, write_atomically};
use super::release::release_gradually;
use crate::encoding::encode_around;
use crate::error::FileError;
use crate::types::{Membership, SnapshotMeta, StoredMembership};
use crate::v1::SnapshotSummary;
use crate::{VERSION, internal as pb};

const ENVELOPE: Envelope = Envelope { magic: b"TRIPLYsn", what: "a snapshot", padded_to: 0 };

/// The most that is accepted over the network.
pub(crate) const MAX_SNAPSHOT_BYTES: usize = 4 << 30;

const CHUNK_BYTES: usize = 1 << 20;
/// The number of `Snapshot.image`.
const IMAGE_FIELD: u32 = 7;

/// A verified snapshot in memory.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// Its image is a slice of `file`, not a copy.
    pub contents: pb::Snapshot,
    file: Bytes,
}

impl Snapshot {
    pub fn new(cluster_id: u64, meta: &SnapshotMeta, image: Vec<u8>) -> Self {
        let age = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let contents = pb::Snapshot {
            cluster_id,
            last: meta.last_log_id.map(Into::into),
            membership_id: meta.last_membership.log_id().map(Into::into),
            membership: Some(meta.last_membership.membership().into()),
            created_ms: age.as_millis() as u64,
            version: VERSION.into(),
            image: Bytes::new(),
        };
        let image_bytes = image.len();
        let file = ENVELOPE.seal(encode_around(&contents, IMAGE_FIELD, image));
        let image = file.slice(file.len() - image_bytes..);
        Self { contents: pb::Snapshot { image, ..contents }, file }
    }

    /// `origin` is for errors.
    pub fn parse(origin: &Path, file: Bytes) -> Result<Self, FileError> {
        Ok(Self { contents: ENVELOPE.unseal(origin, file.clone())?, file })
    }

    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::parse(path, std::fs::read(path).map_err(FileError::at(path))?.into())
    }

    pub fn write(&self, path: &Path) -> Result<(), FileError> {
        write_atomically(path, &self.file)
    }

    /// The file, in pieces that suit the network.
    pub fn into_chunks(self) -> impl Iterator<Item = Bytes> + Send + 'static {
        let mut rest = self.file;
        std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| rest.split_to(rest.len().min(CHUNK_BYTES)))
        })
    }

    pub fn membership(&self) -> Membership {
        self.contents.membership.clone().unwrap_or_default().into()
    }

    pub fn meta(&self) -> SnapshotMeta {
        let membership_id = self.contents.membership_id.map(Into::into);
        SnapshotMeta {
            last_log_id: self.contents.last.map(Into::into),
            last_membership: StoredMembership::new(membership_id, self.membership()),
        }
    }

    pub fn summary(&self) -> SnapshotSummary {
        SnapshotSummary {
            index: self.contents.last.unwrap_or_default().index,
            digest: crc32fast::hash(&self.contents.image),
            size_bytes: self.file.len() as u64,
        }
    }
}

/// A snapshot as openraft handles it. One on disk is only a path until it is sent, because openraft
/// asks for it at every attempt to reach a follower.
pub(crate) enum SnapshotData {
    OnDisk(PathBuf),
    Received(Box<Snapshot>),
}

impl SnapshotData {
    pub fn load(self) -> Result<Snapshot, FileError> {
        match self {
            Self::OnDisk(path) => Snapshot::read(&path),
            Self::Received(snapshot) => Ok(*snapshot),
        }
    }
}

pub(crate) struct SnapshotFile {
    path: PathBuf,
    writing: Mutex<()>,
    current: Mutex<Option<(SnapshotMeta, SnapshotSummary)>>,
}

impl SnapshotFile {
    pub(super) fn open(path: PathBuf) -> Result<(Self, Option<Snapshot>), FileError> {
        let snapshot =
            read_if_present(&path)?.map(|file| Snapshot::parse(&path, file)).transpose()?;
        let current = snapshot.as_ref().map(|snapshot| (snapshot.meta(), snapshot.summary()));
        Ok((Self { path, writing: Mutex::new(()), current: Mutex::new(current) }, snapshot))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn meta(&self) -> Option<SnapshotMeta> {
        self.current.lock().as_ref().map(|(meta, _)| meta.clone())
    }

    pub fn summary(&self) -> Option<SnapshotSummary> {
        self.current.lock().as_ref().map(|(_, summary)| *summary)
    }

    /// Keeps `snapshot`, unless a later one arrived from the leader while it was being built.
    pub fn save(&self, snapshot: &Snapshot) -> Result<(), FileError> {
        let _writing = self.writing.lock();
        let meta = snapshot.meta();
        if self.meta().is_none_or(|current| current.last_log_id <= meta.last_log_id) {
            let replaced = File::options().write(true).open(&self.path);
            snapshot.write(&self.path)?;
            let summary = snapshot.summary();
            *self.current.lock() = Some((meta, summary));
            // Whatever is left of it goes when it is closed.
            _ = replaced.and_then(|file| release_gradually(&file));
        }
        Ok(())
    }
}
