//! Why a call fails for now, and why a replica stops for good.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::watch;

use crate::keyring::KeyError;
use crate::machine::{MAX_ENTRY_BYTES, Unreadable};

/// A proposal or a read barrier did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("this replica is not the leader")]
    NotLeader,
    #[error("the leader changed before the write was confirmed; it may or may not take effect")]
    Interrupted,
    #[error("no leader with a quorum is in reach; see `triply raft members`")]
    NoQuorum,
    #[error("an entry of {0} bytes is over the limit of {MAX_ENTRY_BYTES}")]
    TooLarge(usize),
}

impl From<Unavailable> for tonic::Status {
    fn from(error: Unavailable) -> Self {
        match error {
            Unavailable::TooLarge(_) => Self::invalid_argument(error.to_string()),
            _ => Self::unavailable(error.to_string()),
        }
    }
}

/// A data folder's file, or a backup, cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FileError {
    #[error("{file} is damaged: {cause}")]
    Damaged { file: PathBuf, cause: String },
    #[error(
        "{file} is in format {format}, and this build reads formats up to {supported}. \
         Nothing was changed; use a newer triply"
    )]
    Newer { file: PathBuf, format: u32, supported: u32 },
    #[error(
        "cannot write {file}: the disk is full. Nothing acknowledged is lost; \
         free some space and start the replica again"
    )]
    Full { file: PathBuf },
    #[error("{0} is in use by another process; stop that replica first")]
    InUse(PathBuf),
    #[error("cannot use {file}: {cause}")]
    Io { file: PathBuf, cause: String },
}

impl FileError {
    pub(crate) fn damaged(file: &Path, cause: impl ToString) -> Self {
        Self::Damaged { file: file.to_owned(), cause: cause.to_string() }
    }

    /// For `map_err` on an operation on `file`.
    pub(crate) fn at(file: &Path) -> impl Fn(io::Error) -> Self {
        use io::ErrorKind::{InvalidData, QuotaExceeded, StorageFull, UnexpectedEof, WouldBlock};
        move |error| match error.kind() {
            StorageFull | QuotaExceeded => Self::Full { file: file.to_owned() },
            InvalidData | UnexpectedEof => Self::damaged(file, error),
            WouldBlock => Self::InUse(file.to_owned()),
            _ => Self::Io { file: file.to_owned(), cause: error.to_string() },
        }
    }
}

/// Why a replica cannot start or carry on, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fatal {
    #[error(
        "{damage}.\nMove {data_dir} aside, start this replica again, and run \
         `triply raft replace {name}`. If most replicas are lost, see `triply raft recover --help`"
    )]
    Damaged { damage: FileError, data_dir: PathBuf, name: String },
    #[error(transparent)]
    File(FileError),
    #[error(
        "this build cannot read the replicated state: {0}. \
         Run the version that the other replicas run; `triply raft members` shows it"
    )]
    Unreadable(String),
    #[error("cannot decrypt the replicated state: {0}")]
    Key(KeyError),
    #[error(
        "this replica was removed from its cluster. To bring it back, move {0} aside, \
         start it again, and run `triply raft add`"
    )]
    Removed(PathBuf),
    #[error(
        "the cluster was recovered or restored without this replica. Move {data_dir} aside, \
         start it again, and run `triply raft replace {name}`"
    )]
    Superseded { data_dir: PathBuf, name: String },
    #[error("{data_dir} belongs to replica {owner}, not {name}; correct the name or the folder")]
    ForeignFolder { data_dir: PathBuf, owner: String, name: String },
    #[error("{0}")]
    Setting(String),
    #[error("Raft stopped: {0}")]
    Internal(String),
}

impl Fatal {
    pub(crate) fn unreadable(place: impl Display, cause: Unreadable) -> Self {
        match cause {
            Unreadable::Format(cause) => Self::Unreadable(format!("{place}: {cause}")),
            Unreadable::Key(cause) => Self::Key(cause),
        }
    }
}

/// Keeps the first reason to stop, which openraft would otherwise reduce to a string.
#[derive(Clone)]
pub(crate) struct Halt {
    reason: watch::Sender<Option<Fatal>>,
    data_dir: Arc<Path>,
    name: Arc<str>,
}

impl Halt {
    pub fn new(data_dir: &Path, name: &str) -> Self {
        Self { reason: watch::Sender::default(), data_dir: data_dir.into(), name: name.into() }
    }

    /// Stops the replica, and returns an error to unwind openraft with.
    pub fn raise(&self, fatal: Fatal) -> io::Error {
        let error = io::Error::other(fatal.to_string());
        self.reason.send_modify(|reason| _ = reason.get_or_insert(fatal));
        error
    }

    pub fn file(&self, error: FileError) -> io::Error {
        self.raise(self.explain(error))
    }

    pub fn unreadable(&self, place: impl Display, cause: Unreadable) -> io::Error {
        self.raise(Fatal::unreadable(place, cause))
    }

    /// Adds the remedy for damage.
    pub fn explain(&self, error: FileError) -> Fatal {
        match error {
            FileError::Damaged { .. } => Fatal::Damaged {
                damage: error,
                data_dir: self.data_dir.to_path_buf(),
                name: self.name.to_string(),
            },
            _ => Fatal::File(error),
        }
    }

    pub fn reason(&self) -> Option<Fatal> {
        self.reason.borrow().clone()
    }

    pub async fn raised(&self) -> Fatal {
        _ = self.reason.subscribe().wait_for(Option::is_some).await;
        self.reason().expect("the wait ends only with a reason, as `self` holds the sender")
    }
}
