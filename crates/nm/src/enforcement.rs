//! Which of the resources that the node offers it can hold containers to, and with what limits.
//!
//! Nothing is taken on trust: as it starts, the node tries each kind of limit on an empty cgroup.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use triply_proto::v1::{self, Resources};

use crate::devices::{self, Discovery, GPU};
use crate::ledger::{DISK_SPACE, Device};
use crate::process::{Cgroup, Confinement, DiskBandwidth, check_writeback};
use crate::script::Variables;

/// In MiB a second, for reads and for writes.
const DISK_BANDWIDTH: &str = "disk-bandwidth-mb";
/// In Mbit a second, outgoing.
const NETWORK_BANDWIDTH: &str = "network-bandwidth-mbit";

#[derive(Default)]
pub struct Enforcement {
    /// Absent unless the node assigns GPUs.
    pub gpu_program: Option<PathBuf>,
    denies_devices: bool,
    limits_disks: bool,
    limits_network: bool,
    /// The resources that it cannot hold containers to, each with the reason.
    gaps: BTreeMap<String, String>,
}

impl Enforcement {
    /// This blocks.
    pub fn survey(
        offered: &Resources,
        gpu_program: Option<PathBuf>,
        cgroups: Result<&Cgroup, &anyhow::Error>,
        local_dirs: &[&Path],
    ) -> Self {
        let mut this = Self { gpu_program, ..Self::default() };
        let no_cgroups = |cause| anyhow!("the node has no cgroups: {cause:#}");
        let cgroups = || cgroups.map_err(no_cgroups);
        let trial = |confinement| cgroups()?.try_out(&confinement);
        this.note(Resources::VCORES, cgroups().map(drop));

        if this.gpu_program.is_some() {
            let denied_devices = Some(devices::others_than(&[]));
            let tried = trial(Confinement { denied_devices, ..Confinement::default() });
            let remark = "containers are told their GPUs, but can open the others";
            this.denies_devices = this.note(GPU, tried.context(remark));
        }
        for name in offered.named.keys() {
            let verdict = match name.as_str() {
                GPU if this.gpu_program.is_none() => Err(anyhow!(
                    "it is only counted, as there is no `nvidia-smi` or `gpus.discover` is off"
                )),
                GPU | DISK_SPACE => Ok(()),
                DISK_BANDWIDTH => {
                    let folders = local_dirs.iter().map(PathBuf::from).collect();
                    let disk = Some(DiskBandwidth { folders, mb_per_second: 1 });
                    trial(Confinement { disk, ..Confinement::default() }).and_then(|()| {
                        this.limits_disks = true;
                        check_writeback(cgroups()?, local_dirs)
                    })
                }
                NETWORK_BANDWIDTH => {
                    trial(Confinement { network_mbit: Some(1), ..Confinement::default() })
                        .inspect(|()| this.limits_network = true)
                }
                _ => Err(anyhow!("it is only counted")),
            };
            this.note(name, verdict);
        }
        for (name, reason) in &this.gaps {
            tracing::warn!("{name} is not enforced: {reason}");
        }
        this
    }

    /// Says whether all is well. A resource's first gap stands.
    fn note(&mut self, name: &str, verdict: Result<()>) -> bool {
        let Err(reason) = verdict else { return true };
        self.gaps.entry(name.to_owned()).or_insert_with(|| format!("{reason:#}"));
        false
    }

    pub fn report(&self, discovery: &Discovery) -> v1::Enforcement {
        let mut gaps = self.gaps.clone();
        if let Discovery::Failed(cause) = discovery {
            gaps.insert(GPU.to_owned(), format!("none is offered, as {cause}"));
        }
        v1::Enforcement { gaps }
    }

    /// For a container that holds these devices.
    pub fn variables(&self, held: &[Device]) -> Variables {
        match self.gpu_program {
            Some(_) => devices::variables(held, self.denies_devices),
            None => Variables::new(),
        }
    }

    /// For a container of this size that holds these devices, and has folders in `local_dirs`.
    pub fn confinement(
        &self,
        size: &Resources,
        held: &[Device],
        local_dirs: &[PathBuf],
    ) -> Confinement {
        let granted = |name| size.named.get(name).copied().filter(|amount| *amount > 0);
        let on_disks = |mb_per_second| DiskBandwidth { folders: local_dirs.into(), mb_per_second };
        Confinement {
            denied_devices: self.denies_devices.then(|| devices::others_than(held)),
            disk: granted(DISK_BANDWIDTH).filter(|_| self.limits_disks).map(on_disks),
            network_mbit: granted(NETWORK_BANDWIDTH).filter(|_| self.limits_network),
        }
    }
}
