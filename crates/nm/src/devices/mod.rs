//! The GPUs that the node gives to one container at a time. Hadoop does this in its
//! `ResourcePlugin`s.
//!
//! A container's record names the devices that it holds, and it is denied every other that there
//! could be. So containers stay apart whether or not the driver answers.

mod nvidia;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use triply_proto::v1::{ContainerId, Resources};

pub use self::nvidia::{others_than, variables};
use crate::config::Config;
use crate::ledger::{Container, Device, Ledger};
use crate::node::{Node, State};

/// YARN's name for the resource.
pub const GPU: &str = "yarn.io/gpu";
const LONGEST_PAUSE: Duration = Duration::from_secs(900);

#[derive(Clone, Default, PartialEq)]
pub enum Discovery {
    #[default]
    Pending,
    /// Those that may be granted.
    Found(Vec<Device>),
    Failed(String),
}

/// The program that finds the GPUs, if the node is to assign them. This blocks.
///
/// Only a site that asks for it gets this, as jobs that reach GPUs by a label would lose them.
pub fn program(config: &Config, ledger: &Ledger) -> Option<PathBuf> {
    let gpus = &config.gpus;
    let is_implied = config.resources.named.contains_key(GPU)
        || gpus.minors.is_some()
        || gpus.nvidia_smi.is_some();
    if !gpus.discover.unwrap_or(is_implied) {
        return None;
    }
    // The program may be gone only while its driver is upgraded, and containers still hold GPUs.
    let has_driver = nvidia::is_installed() || ledger.membership().gpus.is_some();
    gpus.nvidia_smi.clone().or_else(|| has_driver.then(|| nvidia::PROGRAM.into()))
}

/// Tries until it succeeds. The node serves meanwhile, as one try can take a minute.
pub async fn discover(node: Arc<Node>) {
    let Some(program) = &node.enforcement.gpu_program else { return };
    let mut pause = node.config.health.interval;
    loop {
        let failure = match pool(program, &node.config).await {
            Ok(pool) => {
                tracing::info!("the node offers {} {GPU}", pool.len());
                node.update(|ledger| ledger.note_gpus(pool.len() as u64));
                node.state.send_modify(|state| state.discovery = Discovery::Found(pool));
                return;
            }
            Err(cause) => format!("{cause:#}"),
        };
        if node.state.borrow().discovery != Discovery::Failed(failure.clone()) {
            tracing::warn!("the node offers no {GPU} until it can find them: {failure}");
            node.state.send_modify(|state| state.discovery = Discovery::Failed(failure));
        }
        tokio::time::sleep(pause).await;
        // A try that hangs inside the driver cannot be killed, so they must not come thick and fast.
        pause = pause.saturating_mul(2).min(LONGEST_PAUSE);
    }
}

async fn pool(program: &Path, config: &Config) -> Result<Vec<Device>> {
    let mut pool = nvidia::discover(program).await?;
    if let Some(minors) = &config.gpus.minors {
        for minor in minors.iter().filter(|minor| pool.iter().all(|it| it.minor != **minor)) {
            tracing::warn!("`gpus.minors` lists {minor}, but no GPU has that minor number");
        }
        pool.retain(|device| minors.contains(&device.minor));
    }
    if let Some(&wanted) = config.resources.named.get(GPU) {
        if wanted > pool.len() as u64 {
            tracing::warn!("`resources.named` has {wanted} {GPU}, which is more than were found");
        }
        pool.truncate(wanted as usize);
    }
    Ok(pool)
}

/// Gives the container its GPUs, unless it has them from an earlier run.
pub async fn assign(node: &Node, id: ContainerId) -> Result<()> {
    let lacking = |it: &Container| if it.devices.is_empty() { it.size.get(GPU) } else { 0 };
    let count = node.read(|ledger| ledger.container(id).map_or(0, lacking));
    if count == 0 || node.enforcement.gpu_program.is_none() {
        return Ok(());
    }
    let is_known = |state: &State| state.discovery != Discovery::Pending;
    let discovery = node.state.subscribe().wait_for(is_known).await?.discovery.clone();
    let pool = match discovery {
        Discovery::Found(pool) => pool,
        Discovery::Failed(cause) => bail!("it was granted {count} {GPU}, but {cause}"),
        Discovery::Pending => unreachable!("that was waited out"),
    };
    let held = node.update(|ledger| ledger.hold_devices(id, &pool, count as usize));
    let held = held.with_context(|| format!("it was granted {count} {GPU}, but fewer are free"))?;
    let ids: Vec<_> = held.into_iter().map(|device| device.id).collect();
    tracing::info!("{id} holds {}", ids.join(", "));
    Ok(())
}

impl State {
    /// How many GPUs the node offers, unless it has never looked for any. A restart changes nothing
    /// until there is news, as a new capacity would void one that an administrator has set.
    pub fn gpus(&self) -> Option<u64> {
        match &self.discovery {
            Discovery::Pending => self.ledger.membership().gpus,
            Discovery::Found(pool) => Some(pool.len() as u64),
            Discovery::Failed(_) => Some(0),
        }
    }
}

impl Node {
    /// All that it offers at the moment.
    pub fn capacity(&self) -> Resources {
        let mut capacity = self.offered.clone();
        if self.enforcement.gpu_program.is_some()
            && let Some(count) = self.state.borrow().gpus()
        {
            capacity.set(GPU, count);
        }
        capacity
    }
}

#[cfg(test)]
mod tests {
    use triply_net::tls::TlsFiles;

    use super::*;

    #[test]
    fn gpus_are_assigned_only_where_the_site_offers_them() {
        // A node that has found GPUs before is taken to have a driver.
        let mut ledger = Ledger::default();
        ledger.note_gpus(2);
        let assigns = |change: fn(&mut Config)| {
            let mut config = Config::new(Vec::new(), PathBuf::new(), TlsFiles::named("nm"));
            change(&mut config);
            program(&config, &ledger).is_some()
        };
        assert!(!assigns(|_| {}));
        assert!(assigns(|config| config.gpus.discover = Some(true)));
        assert!(assigns(|config| config.gpus.minors = Some(vec![0])));
        assert!(assigns(|config| config.resources.named = [(GPU.into(), 2)].into()));
        assert!(!assigns(|config| {
            config.resources.named = [(GPU.into(), 2)].into();
            config.gpus.discover = Some(false);
        }));
    }
}
