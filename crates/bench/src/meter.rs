//! What processes cost, as the kernel counts it.

use anyhow::Context;
use procfs::process::Process;
use procfs::{CurrentSI, KernelStats};
use triply_testkit::Daemon;

pub fn pids(daemons: &[Daemon]) -> Vec<i32> {
    daemons.iter().map(|daemon| daemon.pid).collect()
}

pub fn cpu_seconds(pids: &[i32]) -> anyhow::Result<f64> {
    pids.iter().try_fold(0.0, |total, pid| {
        let stat = Process::new(*pid)?.stat()?;
        Ok(total + (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
    })
}

/// The time for which a virtual machine's cores had work, but its host did not run them.
pub fn stolen_seconds() -> anyhow::Result<f64> {
    Ok(KernelStats::current()?.total.steal_duration().unwrap_or_default().as_secs_f64())
}

pub fn resident_mb(pids: &[i32]) -> anyhow::Result<f64> {
    pids.iter().try_fold(0.0, |total, pid| {
        Ok(total + (Process::new(*pid)?.statm()?.resident * procfs::page_size()) as f64 / 1e6)
    })
}

/// The most that the process has ever had resident.
pub fn peak_resident_mb(pid: i32) -> anyhow::Result<f64> {
    let peak_kib = Process::new(pid)?.status()?.vmhwm.context("the process has ended")?;
    Ok((peak_kib << 10) as f64 / 1e6)
}
