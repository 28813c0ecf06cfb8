//! The GPUs that the node gives to one container at a time. Hadoop does this in its
//! `ResourcePlugin`s.
//!
//! A container's record names the devices that it holds, and it is denied every other that there
//! could be. So containers stay apart whether or not the driver answers.

mod nvidia;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::nvidia::{others_than, variables};
use crate::config::Config;
use crate::ledger::{Device, Ledger};

/// YARN's name for the resource.
pub const GPU: &str = "yarn.io/gpu";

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

/// Those that the program finds and the settings allow.
pub async fn pool(program: &Path, config: &Config) -> Result<Vec<Device>> {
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
