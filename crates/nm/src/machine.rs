//! What the node finds out about the machine that it runs on.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use procfs::{Current, Meminfo};
use triply_proto::v1::{NodeId, Resources};

use crate::access::is_open_to_all;
use crate::config::Config;
use crate::process::{Cgroup, memory_limit_mb};
use crate::script::Variables;

/// The rest is left to the system and its other daemons.
const OFFERED_MEMORY_PERCENT: u64 = 80;
/// What Hadoop's start scripts give `MALLOC_ARENA_MAX`. glibc's own default is eight for each core,
/// with which a JVM that was sized on Hadoop can outgrow its container.
const MALLOC_ARENAS: &str = "4";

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
    let machine_mb = Meminfo::current()?.mem_total >> 20;
    let usable_mb = machine_mb.min(memory_limit_mb().unwrap_or(u64::MAX));
    let memory_mb = match config.resources.memory {
        Some(memory) => memory.0,
        None => usable_mb * OFFERED_MEMORY_PERCENT / 100,
    };
    let mut offered = Resources::new(memory_mb, config.resources.vcores.unwrap_or_else(cores));
    for (name, amount) in &config.resources.named {
        offered.set(name, *amount);
    }
    Ok(offered)
}

pub fn cgroups(config: &Config) -> Result<Cgroup> {
    let claimed = if config.containers.cgroups {
        Cgroup::claim()
    } else {
        Err(anyhow::anyhow!("`containers.cgroups` is off"))
    };
    if let Err(cause) = &claimed {
        tracing::warn!("no cgroups ({cause:#}): memory is checked each second");
    }
    claimed
}

/// The variables that each container gets unless it sets them itself.
pub fn inherited(config: &Config) -> Variables {
    let arenas = "MALLOC_ARENA_MAX";
    let mut variables = Variables::from([(arenas.to_owned(), MALLOC_ARENAS.to_owned())]);
    for name in config.containers.inherit.iter().map(String::as_str).chain([arenas]) {
        if let Ok(value) = std::env::var(name) {
            variables.insert(name.to_owned(), value);
        }
    }
    variables.extend(config.environment.clone());
    variables
}

/// This program's own path, or that of a copy if containers' accounts could not reach it.
pub fn runnable_binary(config: &Config) -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    let is_reachable = !config.containers.switches_account() || own.ancestors().all(is_open_to_all);
    if own.exists() && is_reachable {
        return Ok(own);
    }
    // Containers may be running an earlier copy, so it is replaced and not overwritten.
    let [draft, copy] = ["triply.new", "triply"].map(|name| config.data_dir.join(name));
    fs::copy("/proc/self/exe", &draft)
        .and_then(|_| fs::set_permissions(&draft, Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&draft, &copy))
        .with_context(|| format!("cannot copy this program to {copy:?}"))?;
    Ok(copy)
}
