//! A log file, and the choice of some.

use std::collections::BTreeMap;

use triply_proto::v1::{ContainerId, NodeId};

/// One file of one container, as it was when it was listed.
#[derive(Clone, Debug)]
pub struct Log {
    pub container: ContainerId,
    pub name: String,
    pub node: NodeId,
    /// The bytes before this have been moved to the archive.
    pub start: u64,
    pub size: u64,
    pub modified_ms: u64,
    /// It will not grow again.
    pub finished: bool,
}

pub type LogKey = (ContainerId, String);

impl Log {
    pub fn key(&self) -> LogKey {
        (self.container, self.name.clone())
    }
}

/// How many bytes of each log have been shown or skipped.
pub type Offsets = BTreeMap<LogKey, u64>;

/// What one node, or its file in the archive, holds of an application.
#[derive(Clone, Default)]
pub struct Contents {
    /// The chosen files.
    pub logs: Vec<Log>,
    /// Each container that has a log folder, and why files of it are left out, if any are.
    pub containers: BTreeMap<ContainerId, Option<String>>,
    /// Why whole containers are left out, if any are.
    pub omission: Option<String>,
    /// The stamp of the node's latest upload, if it has uploaded while the application ran.
    pub last_roll: Option<u64>,
}

/// An empty list chooses everything.
#[derive(Clone)]
pub struct Selection {
    pub containers: Vec<ContainerId>,
    pub files: Vec<String>,
}

impl Selection {
    pub fn includes_container(&self, id: ContainerId) -> bool {
        self.containers.is_empty() || self.containers.contains(&id)
    }

    pub fn includes_file(&self, name: &str) -> bool {
        self.files.is_empty() || self.files.iter().any(|chosen| chosen == name)
    }
}
