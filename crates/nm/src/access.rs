//! Whether containers' accounts can reach a path.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::account::Account;
use crate::config::{Containers, RunAs};

const GROUP_MAY_PASS: u32 = 0o010;
const OTHERS_MAY_PASS: u32 = 0o001;

/// Fails, with the remedy, if a folder on the way to `path` is sure to keep containers out. One that
/// is open to a group, or has an ACL, passes: the node cannot list the accounts that may submit.
pub fn check_reachable(path: &Path, config: &Containers) -> Result<()> {
    if !config.switches_account() {
        return Ok(());
    }
    let real = path.canonicalize()?;
    let on_the_way: BTreeSet<_> = path.ancestors().chain(real.ancestors()).collect();
    let closed = on_the_way.into_iter().filter(|dir| is_closed(dir, config));
    let closed: Vec<_> = closed.map(|dir| format!("{dir:?}")).collect();
    ensure!(
        closed.is_empty(),
        "containers' accounts cannot pass through {}; run `chmod o+x {}`",
        closed.join(" or "),
        closed.join(" ")
    );
    Ok(())
}

fn is_closed(dir: &Path, config: &Containers) -> bool {
    let Ok(folder) = dir.metadata() else { return false };
    let has_acl = || rustix::fs::getxattr(dir, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
    let is_open_to_some =
        || folder.mode() & GROUP_MAY_PASS != 0 && (folder.gid() != 0 || has_acl());
    let is_the_shared_accounts = || match &config.run_as {
        RunAs::User(name) => {
            Account::for_user(name, config).is_ok_and(|account| account.uid == folder.uid())
        }
        RunAs::Submitter | RunAs::Node => false,
    };
    let is_open = folder.mode() & OTHERS_MAY_PASS != 0 || is_open_to_some();
    folder.is_dir() && !is_open && !is_the_shared_accounts()
}
