//! What reading a queue file gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use triply_proto::v1::QueueConfig;
use triply_text::ConfigError;
use triply_text::xml::{Origin, XmlError};

#[derive(Clone, Debug)]
pub struct QueueFile {
    pub config: QueueConfig,
    /// Each names a file, a line and a setting that has no effect.
    pub warnings: Vec<String>,
    /// The keys of `yarn-site.xml` that went into `config`.
    pub site_keys: Vec<String>,
    pub account: Account,
}

/// What became of the contents of Hadoop's files.
#[derive(Clone, Debug, Default)]
pub struct Account {
    /// Every file that was read, included ones too.
    pub files: BTreeSet<PathBuf>,
    /// The scheduler's keys that went into the configuration.
    pub used: BTreeMap<String, Origin>,
    pub ignored: Vec<Ignored>,
}

/// A key, or an element of a `fair-scheduler.xml`, that has no effect.
#[derive(Clone, Debug)]
pub struct Ignored {
    pub name: String,
    pub origin: Origin,
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
pub enum QueueFileError {
    #[error(transparent)]
    Text(#[from] ConfigError),
    #[error(transparent)]
    Xml(#[from] XmlError),
    /// The settings are readable one by one, but wrong together. `lines` quotes them.
    #[error("{place}: {reason}{}", lines.iter().map(|line| format!("\n  {line}")).collect::<String>())]
    Inconsistent { place: String, reason: String, lines: Vec<String> },
}
