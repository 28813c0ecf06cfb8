//! The devices that the node gives to one container at a time. Hadoop does this in its
//! `ResourcePlugin`s.
//!
//! The rest of the node knows a device only by its id, which the ledger records, and by its device
//! number, which a cgroup denies. All that is particular to one maker is in that maker's module.

mod nvidia;

use anyhow::{Context, Result, ensure};

use crate::config::Config;
use crate::process::DeviceNumber;
use crate::script::Variables;

/// YARN's name for the resource.
pub const GPU: &str = "yarn.io/gpu";

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// Stays the same across restarts, and wherever the device is plugged in.
    pub id: String,
    pub number: DeviceNumber,
}

#[derive(Default)]
pub struct Devices {
    /// Those that may be granted.
    pool: Vec<Device>,
    /// Those that the site keeps from all containers.
    withheld: Vec<Device>,
}

impl Devices {
    /// Gives none on a machine that has no sign of any.
    pub async fn discover(config: &Config) -> Result<Self> {
        if !config.gpus.discover {
            return Ok(Self::default());
        }
        let found = nvidia::discover(config.gpus.nvidia_smi.as_deref()).await?;
        let minors = config.gpus.minors.as_ref();
        for minor in minors.into_iter().flatten() {
            if found.iter().all(|device| device.number.minor != *minor) {
                tracing::warn!("`gpus.minors` lists {minor}, but no GPU has that minor number");
            }
        }
        let is_listed = |it: &Device| minors.is_none_or(|all| all.contains(&it.number.minor));
        let (mut pool, mut withheld): (Vec<_>, Vec<_>) = found.into_iter().partition(is_listed);
        match config.resources.named.get(GPU).map(|wanted| *wanted as usize) {
            Some(wanted) if wanted <= pool.len() => withheld.extend(pool.drain(wanted..)),
            Some(wanted) if !pool.is_empty() => tracing::warn!(
                "`resources.named` has {wanted} {GPU}, but the node offers the {} that it found",
                pool.len()
            ),
            _ => {}
        }
        Ok(Self { pool, withheld })
    }

    pub fn is_empty(&self) -> bool {
        self.pool.is_empty() && self.withheld.is_empty()
    }

    /// The ids of those that may be granted.
    pub fn pool(&self) -> impl ExactSizeIterator<Item = &str> {
        self.pool.iter().map(|device| device.id.as_str())
    }

    /// The devices that a container which holds these may not open.
    pub fn others_than(&self, held: &[String]) -> Vec<DeviceNumber> {
        self.all().filter(|device| !held.contains(&device.id)).map(|it| it.number).collect()
    }

    /// The variables that lead a container's programs to the devices that it holds.
    pub fn variables(&self, held: &[String], others_are_denied: bool) -> Result<Variables> {
        if self.is_empty() {
            return Ok(Variables::new());
        }
        for id in held {
            ensure!(self.all().any(|device| device.id == *id), "its GPU {id} is no longer there");
        }
        Ok(nvidia::variables(held, others_are_denied))
    }

    /// Picks `count` devices, of those that are not `taken`.
    pub fn pick(&self, count: u64, taken: &[&String]) -> Result<Vec<String>> {
        let free: Vec<_> = self.pool().filter(|id| !taken.iter().any(|it| it == id)).collect();
        let picked = free.get(..count as usize).with_context(|| {
            format!("it was granted {count} {GPU}, but the node has {} free", free.len())
        })?;
        Ok(picked.iter().map(|id| (*id).to_owned()).collect())
    }

    fn all(&self) -> impl Iterator<Item = &Device> {
        self.pool.iter().chain(&self.withheld)
    }
}
