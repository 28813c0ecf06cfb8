//! What the node hands to a supervisor. Both are the same binary, so its form may change freely.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cgroup::{Cgroup, Limits};
use super::confinement::Confinement;
use crate::account::Account;

/// The file in the working folder that bash runs.
pub const SCRIPT: &str = "launch_container.sh";

/// All that a supervisor needs to start a container.
#[derive(Serialize, Deserialize)]
pub struct LaunchSpec {
    pub account: Account,
    pub work_folder: PathBuf,
    pub log_folder: PathBuf,
    /// Written to the working folder. [`SCRIPT`] is among them.
    pub files: Vec<(String, Vec<u8>)>,
    /// Each resource's name in the launch, and its path in the cache.
    pub links: Vec<(String, PathBuf)>,
    pub cgroup: Option<Cgroup>,
    pub limits: Limits,
    pub confinement: Confinement,
    pub kill_grace: Duration,
    /// The working folder holds what an earlier run of the container left there.
    pub is_rerun: bool,
}
