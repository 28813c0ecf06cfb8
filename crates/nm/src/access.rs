//! Whether containers' accounts can pass through the folders on the way to the node's files.
//!
//! The node cannot list the accounts that may submit. So a folder that is open to a group, or has an
//! ACL, gets only a warning, and is named if a launch fails. Any other closed folder is a fault.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use triply_auth::SHARED_ACCOUNT;

use crate::account::Account;
use crate::config::{Config, Containers, RunAs};

const GROUP_MAY_PASS: u32 = 0o010;
const OTHERS_MAY_PASS: u32 = 0o001;
const REMEDY: &str = "open it with `chmod o+x`, or move `data_dir` and `[disks]` out of it";

/// Fails, with the remedy, if a folder on the way to `path` is sure to keep containers out.
pub fn check_reachable(path: &Path, config: &Containers) -> Result<()> {
    let mut closed = restricted_folders(&[path.to_owned()], config);
    closed.retain(|dir| !may_let_containers_pass(dir, config));
    let closed: Vec<_> = closed.iter().map(|dir| format!("{dir:?}")).collect();
    ensure!(
        closed.is_empty(),
        "containers' accounts cannot pass through {}; run `chmod o+x {}`",
        closed.join(" or "),
        closed.join(" ")
    );
    Ok(())
}

pub fn warn_of_closed_folders(config: &Config) {
    for dir in restricted_folders(&used_folders(config), &config.containers) {
        tracing::warn!("containers fail unless their accounts can pass through {dir:?}: {REMEDY}");
    }
}

/// This blocks.
pub fn warn_of_missing_account(config: &Containers) {
    if config.run_as == RunAs::Submitter
        && let Err(cause) = Account::for_user(SHARED_ACCOUNT, config)
    {
        tracing::warn!("{cause:#}");
    }
}

/// Names the folder of the node's that keeps `user`'s containers out, if one does. This blocks.
pub fn explain_closed_folder(config: &Config, user: &str) -> Option<String> {
    let account = Account::for_user(user, &config.containers).ok()?;
    let restricted = restricted_folders(&used_folders(config), &config.containers);
    let closed = restricted.into_iter().find(|dir| !account.can_pass(dir))?;
    Some(format!("Its account cannot pass through {closed:?}. An administrator must {REMEDY}."))
}

pub fn is_open_to_all(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & OTHERS_MAY_PASS != 0)
}

fn used_folders(config: &Config) -> Vec<PathBuf> {
    [vec![config.data_dir.clone()], config.local_dirs(), config.log_dirs()].concat()
}

/// Those of `folders`, and of the ones above them, that are not open to all, outermost first. There
/// are none if containers have the node's own account.
fn restricted_folders(folders: &[PathBuf], config: &Containers) -> BTreeSet<PathBuf> {
    if !config.switches_account() {
        return BTreeSet::new();
    }
    // The way leads through what is above a link, and through what is above its target.
    let steps = folders.iter().flat_map(|dir| dir.ancestors());
    let real: Vec<_> = steps.filter_map(|dir| dir.canonicalize().ok()).collect();
    let on_the_way = real.iter().flat_map(|dir| dir.ancestors());
    on_the_way.filter(|dir| !is_open_to_all(dir)).map(Path::to_owned).collect()
}

fn may_let_containers_pass(dir: &Path, config: &Containers) -> bool {
    let Ok(folder) = dir.metadata() else { return true };
    let has_acl = || rustix::fs::getxattr(dir, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
    let is_open_to_some = folder.mode() & GROUP_MAY_PASS != 0 && (folder.gid() != 0 || has_acl());
    let admits_the_shared_account = || match &config.run_as {
        RunAs::User(name) => Account::for_user(name, config).is_ok_and(|it| it.can_pass(dir)),
        RunAs::Submitter | RunAs::Node => false,
    };
    is_open_to_some || admits_the_shared_account()
}
