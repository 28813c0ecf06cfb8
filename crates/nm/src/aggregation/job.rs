//! What the node hands to its uploader. Both are the same binary, so its form may change freely.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::time::timeout;
use triply_hadoop::logs::{LogFilter, PatternError};
use triply_proto::v1::{ApplicationId, ContainerId, LogPatterns, NodeId};
use triply_storage::Keytab;

use crate::config::Containers;
use crate::helper::{Helper, complete};
use crate::ledger::Application;
use crate::node::Node;

/// An upload may take this long, and a second more for each [`SLOWEST_BYTES_PER_SECOND`].
pub const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub archive: String,
    pub accounts: Containers,
    pub keytab: Option<Keytab>,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub enum Work {
    For(Box<Subject>, Task),
    Sweep { interval_ms: u64, retain_ms: u64, now_ms: u64 },
}

/// One application, on this node.
#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub application: ApplicationId,
    pub node: NodeId,
    pub user: String,
    pub account_name: String,
    /// The name under which the archive files its logs.
    pub folder: String,
    /// A credentials file.
    pub tokens: Vec<u8>,
    /// Encoded.
    pub view_acl: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Uploads all that is left, once the application has ended.
    Finish(Remainder),
    /// Moves pieces of logs to the archive while it runs.
    Roll { stamp: u64, pieces: Vec<Piece>, retention: Retention },
    /// Prints the names and sizes of what has been moved, as JSON.
    List(Moved),
    /// Prints what has been moved of one file. `size` is as in Hadoop's REST API.
    Print { moved: Moved, name: String, size: Option<i64> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Remainder {
    /// Set if the application has had rolls.
    pub stamp: Option<u64>,
    pub folders: Vec<(ContainerId, PathBuf)>,
    /// Encoded.
    pub patterns: Vec<u8>,
    /// For each container.
    pub max_bytes: u64,
    pub retention: Retention,
}

/// A part of one log file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub container: ContainerId,
    pub folder: PathBuf,
    pub name: String,
    /// Tells the file from one that has since taken its name.
    pub inode: u64,
    pub range: Range<u64>,
    /// Whether the file is then removed. If not, the range becomes a hole in it.
    pub is_last: bool,
}

/// What the archive keeps of an application that has had rolls.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Retention {
    pub max_files: Option<usize>,
    pub retain_ms: Option<u64>,
    pub now_ms: u64,
}

/// What the rolls up to `last_roll` have moved of one container's logs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Moved {
    pub container: ContainerId,
    pub last_roll: u64,
}

impl Work {
    pub fn for_application(node: &Node, application: &Application, task: Task) -> Self {
        let (user, account_name) = (application.user.as_str(), application.account_name());
        let archive = node.config.logs.archive.as_ref().and_then(|url| url.parse().ok());
        let accounts = &node.config.containers;
        let folder = archive.map_or(user, |url| accounts.archive_folder(&url, user, account_name));
        let subject = Subject {
            application: application.id,
            node: node.id.clone(),
            user: user.to_owned(),
            account_name: account_name.to_owned(),
            folder: folder.to_owned(),
            tokens: application.archiving.tokens(&[]),
            view_acl: application.view_acl.encode_to_vec(),
        };
        Self::For(subject.into(), task)
    }

    /// The uploader's command, and its standard input.
    pub fn prepare(self, node: &Node) -> Result<(Command, Vec<u8>)> {
        let archive = node.config.logs.archive.clone().context("the node has no archive")?;
        let accounts = node.config.containers.clone();
        let job = Job { archive, accounts, keytab: node.keytab(), work: self };
        let mut command = Helper::LogUploader.command(Path::new("/"));
        node.prepare_for_hdfs(&mut command);
        Ok((command, serde_json::to_vec(&job)?))
    }

    pub async fn delegate(self, node: &Node, limit: Duration) -> Result<()> {
        let (command, input) = self.prepare(node)?;
        timeout(limit, complete(command, &input)).await.context("it took too long")?
    }
}

impl Retention {
    pub fn of(node: &Node, filter: &LogFilter) -> Self {
        let logs = &node.config.logs;
        Self {
            // As in Hadoop, an application that asked for no rolls loses nothing by their number.
            max_files: logs.max_rolls.filter(|_| filter.rolls()).map(usize::from),
            retain_ms: logs.retain_archived.map(|it| it.as_millis().try_into().unwrap_or(u64::MAX)),
            now_ms: crate::clock::now_ms(),
        }
    }
}

pub fn filter_of(application: &Application) -> Result<LogFilter, PatternError> {
    LogFilter::new(application.archiving.patterns.as_ref().unwrap_or(&LogPatterns::default()))
}

/// The most that is uploaded of one container at a time.
///
/// A container that is ended for its logs has passed `logs.max_size`, and they should be whole. But
/// sparse files and hard links can claim any size in an instant.
pub fn max_upload_bytes(node: &Node) -> u64 {
    node.config.logs.max_size.0.saturating_mul(2)
}

pub fn time_to_upload(bytes: u64) -> Duration {
    UPLOAD_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)
}
