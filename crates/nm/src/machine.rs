//! What the node finds out about the machine that it runs on.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procfs::{Current, Meminfo};
use triply_proto::v1::{NodeId, Resources};

use crate::Config;
use crate::process::{Cgroup, own_memory_limit_mb};
use crate::script::Variables;

/// The rest is left to the system and its other daemons.
const OFFERED_MEMORY_PERCENT: u64 = 80;

pub fn node_id(config: &Config) -> Result<NodeId> {
    let host = match &config.host {
        Some(host) if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]"),
        Some(host) => host.clone(),
        None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
    };
    Ok(NodeId { host, port: config.listen.hadoop_port.into() })
}

pub fn cores() -> u64 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64)
}

pub fn offered(config: &Config) -> Result<Resources> {
    let total_mb =
        (Meminfo::current()?.mem_total >> 20).min(own_memory_limit_mb().unwrap_or(u64::MAX));
    let memory_mb =
        config.resources.memory.map_or(total_mb * OFFERED_MEMORY_PERCENT / 100, |set| set.0);
    let mut offered = Resources::new(memory_mb, config.resources.vcores.unwrap_or_else(cores));
    config.resources.named.iter().for_each(|(name, amount)| offered.set(name, *amount));
    Ok(offered)
}

pub fn cgroups(config: &Config) -> Option<Cgroup> {
    let claimed = if config.containers.cgroups {
        Cgroup::claim()
    } else {
        Err(anyhow::anyhow!("`containers.cgroups` is off"))
    };
    let say = |cause: &_| {
        tracing::warn!(
            "no cgroups ({cause:#}): memory is checked each second, and CPU is not limited"
        )
    };
    claimed.inspect_err(say).ok()
}

pub fn inherited(config: &Config) -> Variables {
    let names = config.containers.inherit.iter();
    let own = names.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    own.chain(config.environment.clone()).collect()
}

/// Only a warning, since a group or an ACL may let the containers' accounts through.
pub fn warn_of_closed_folders(config: &Config) {
    if !config.containers.switches_account() {
        return;
    }
    let used = [vec![config.data_dir.clone()], config.local_dirs(), config.log_dirs()].concat();
    let used: Vec<_> = used.iter().filter_map(|dir| dir.canonicalize().ok()).collect();
    let on_the_way: BTreeSet<_> = used.iter().flat_map(|dir| dir.ancestors()).collect();
    for dir in on_the_way.into_iter().filter(|dir| !is_open_to_all(dir)) {
        tracing::warn!(
            "containers fail unless their accounts can pass through {dir:?}: \
             open it with `chmod o+x`, or move `data_dir` and `[disks]` out of it"
        );
    }
}

fn is_open_to_all(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & 1 != 0)
}

/// This program's own path, or that of a copy if containers' accounts could not reach it.
pub fn runnable_binary(config: &Config) -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    if own.exists()
        && (!config.containers.switches_account() || own.ancestors().all(is_open_to_all))
    {
        return Ok(own);
    }
    // A rename leaves the earlier copy to those who are running it.
    let [draft, copy] = ["triply.new", "triply"].map(|name| config.data_dir.join(name));
    fs::copy("/proc/self/exe", &draft)
        .and_then(|_| fs::set_permissions(&draft, Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&draft, &copy))
        .with_context(|| format!("cannot copy this program to {copy:?}"))?;
    Ok(copy)
}
