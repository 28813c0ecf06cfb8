//! A container's limits besides memory and CPU: devices, disk bandwidth and network bandwidth.
//! They never change while it runs, and they go with its cgroup.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::stat::{major, minor};
use nix::sys::statfs::{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, statfs};
use procfs::KernelVersion;
use serde::{Deserialize, Serialize};

use super::bpf::{DeviceFiles, deny_devices, limit_egress};
use super::cgroup::{Cgroup, make_group, own_group, set};

#[derive(Default, Serialize, Deserialize)]
pub struct Confinement {
    pub denied_devices: Option<DeviceFiles>,
    pub disk: Option<DiskBandwidth>,
    /// Outgoing, in Mbit a second.
    pub network_mbit: Option<u64>,
}

/// The kernel limits each disk apart, so the disks beneath the folders get equal parts.
#[derive(Serialize, Deserialize)]
pub struct DiskBandwidth {
    pub folders: Vec<PathBuf>,
    pub mb_per_second: u64,
}

impl Cgroup {
    /// Finds out whether the children of this group can be confined so.
    pub fn try_out(&self, confinement: &Confinement) -> Result<()> {
        self.with_trial_child(|trial| trial.confine(confinement))
    }

    /// The group must exist, and have no process yet.
    pub fn confine(&self, confinement: &Confinement) -> Result<()> {
        confinement.denied_devices.iter().try_for_each(|denied| self.deny(denied))?;
        confinement.disk.iter().try_for_each(|bandwidth| self.limit_disks(bandwidth))?;
        confinement.network_mbit.map_or(Ok(()), |mbit| self.limit_network(mbit))
    }

    fn deny(&self, denied: &DeviceFiles) -> Result<()> {
        match self {
            Self::V1 { extra, .. } => {
                let folder = make(&extra.devices, "the cgroup controller `devices`")?;
                for minor in &denied.minors {
                    set(folder, "devices.deny", format!("c {}:{minor} rwm", denied.major))?;
                }
                check_denial(&fs::read_to_string(folder.join("devices.list"))?, denied.major)
            }
            Self::V2(folder) => deny_devices(folder, denied),
        }
    }

    fn limit_disks(&self, bandwidth: &DiskBandwidth) -> Result<()> {
        let disks = bandwidth.folders.iter().map(|folder| disk_beneath(folder));
        let disks: BTreeSet<_> = disks.collect::<Result<_>>()?;
        let rate = bandwidth.mb_per_second.saturating_mul(1 << 20).checked_div(disks.len() as u64);
        let rate = rate.context("no local folder is usable")?;
        match self {
            Self::V1 { extra, .. } => {
                let folder = make(&extra.blkio, "the cgroup controller `blkio`")?;
                disks.iter().try_for_each(|disk| {
                    set(folder, "blkio.throttle.read_bps_device", format!("{disk} {rate}"))?;
                    set(folder, "blkio.throttle.write_bps_device", format!("{disk} {rate}"))
                })
            }
            Self::V2(folder) => {
                set(&folder.join(".."), "cgroup.subtree_control", "+io")?;
                let limit = |disk| set(folder, "io.max", format!("{disk} rbps={rate} wbps={rate}"));
                disks.iter().try_for_each(limit)
            }
        }
    }

    fn limit_network(&self, mbit: u64) -> Result<()> {
        let folder = match self {
            Self::V1 { extra, .. } => {
                let is_mounted = |name| own_group(Some(name)).is_some();
                ensure!(
                    KernelVersion::current()? >= KernelVersion::new(5, 15, 0)
                        || !["net_cls", "net_prio"].into_iter().any(is_mounted),
                    "before Linux 5.15, the cgroup controllers `net_cls` and `net_prio` can hide \
                     which container a socket belongs to; use cgroup v2"
                );
                make(&extra.unified, "cgroup v2, which may stand beside v1,")?
            }
            Self::V2(folder) => folder,
        };
        limit_egress(folder, mbit)
    }
}

/// Fails if writes that pass through the page cache escape a limit on these folders' disks.
pub fn check_writeback(cgroups: &Cgroup, folders: &[&Path]) -> Result<()> {
    const PARTLY: &str = "only reads and direct writes are limited";
    if matches!(cgroups, Cgroup::V1 { .. }) {
        bail!("{PARTLY}, as cgroup v1 cannot tell whose the others are; use cgroup v2");
    }
    for folder in folders {
        let kind = statfs(*folder)?.filesystem_type();
        let tells_whose = [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC].contains(&kind);
        ensure!(tells_whose, "{PARTLY}, as {folder:?} is on neither ext4 nor XFS");
    }
    Ok(())
}

/// Where v1 lists the devices that are allowed, a denial only takes away a rule for that very
/// device. It leaves a wider rule in force, and reports no error.
fn check_denial(allowed: &str, major: u32) -> Result<()> {
    let is_wider = |rule: &&str| match rule.split([' ', ':']).collect::<Vec<_>>()[..] {
        ["c", of_rule, minor, access] => {
            let covers = of_rule == "*" || (of_rule.parse() == Ok(major) && minor == "*");
            covers && access.contains(['r', 'w'])
        }
        _ => false,
    };
    match allowed.lines().find(is_wider) {
        Some(rule) => bail!("the node's own cgroup has the rule `{rule}`, which v1 cannot narrow"),
        None => Ok(()),
    }
}

fn make<'a>(folder: &'a Option<PathBuf>, hierarchy: &str) -> Result<&'a Path> {
    let folder = folder.as_deref().with_context(|| format!("{hierarchy} is not mounted"))?;
    make_group(folder).map(|()| folder)
}

/// As `MAJOR:MINOR`. The kernel takes limits only for a whole disk, and not for a partition.
fn disk_beneath(folder: &Path) -> Result<String> {
    let device = folder.metadata().with_context(|| format!("cannot read {folder:?}"))?.dev();
    let mut entry = PathBuf::from(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
    if entry.join("partition").exists() {
        entry.push("..");
    }
    let number = fs::read_to_string(entry.join("dev")).ok();
    let number = number.with_context(|| format!("{folder:?} is not on one block device"))?;
    Ok(number.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_that_an_inherited_rule_voids_is_noticed() {
        for allowed in ["a *:* rwm\n", "c *:* m\nc 136:* rwm\nc 195:255 rw\n"] {
            check_denial(allowed, 195).unwrap();
        }
        for allowed in ["c 1:3 rwm\nc 195:* rw\n", "c *:* rwm\n"] {
            check_denial(allowed, 195).unwrap_err();
        }
    }
}
