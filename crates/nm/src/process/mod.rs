//! A container's processes: the node's side of starting, finding, awaiting and ending them.

mod bpf;
mod cgroup;
mod confinement;
mod kernel;
mod oom;
mod outcome;
mod output;
mod spec;
mod supervisor;
mod tree;
mod work_folder;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, Uid};
use procfs::process::Process;
use tokio::process::Child;
use triply_proto::v1::ContainerId;

pub use self::bpf::DeviceFiles;
pub use self::cgroup::{Cgroup, Limits, memory_limit_mb};
pub use self::confinement::{Confinement, DiskBandwidth, check_writeback};
pub use self::kernel::is_open_for_writing;
pub use self::outcome::{Outcome, OutcomeFile, RunState};
pub use self::spec::{LaunchSpec, SCRIPT};
pub use self::supervisor::supervise;
pub use self::tree::{ProcessTable, command_of};
pub use self::work_folder::{add_links, serve_links};
use crate::helper::{Helper, hand_over};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A supervisor, started by this process or by an earlier one.
pub struct Supervisor {
    pub pid: Pid,
    folder: PathBuf,
    child: Option<Child>,
}

impl Supervisor {
    /// It waits for [`Self::launch`]. If it is dropped first, it ends and leaves no trace.
    pub fn spawn(folder: PathBuf) -> Result<Self> {
        let child =
            Helper::Supervisor.command(&folder).spawn().context("cannot start a process")?;
        let pid = Pid::from_raw(child.id().context("the supervisor is gone")?.cast_signed());
        Ok(Self { pid, folder, child: Some(child) })
    }

    /// Its folder must exist. Once this returns, the container starts even if the node dies.
    pub async fn launch(&mut self, spec: &LaunchSpec) -> Result<()> {
        let child = self.child.as_mut().context("an earlier process started this supervisor")?;
        hand_over(child, &serde_json::to_vec(spec)?).await;
        Ok(())
    }

    /// Finds the supervisors of folders in `parent` by their command lines, so that they are found
    /// even when all the node's files are lost.
    pub fn find_all(parent: &Path) -> BTreeMap<ContainerId, Self> {
        let found = tree::all_processes().filter_map(|process| {
            let folder = supervised_by(&process)?;
            let id = folder.strip_prefix(parent).ok()?.to_str()?.parse().ok()?;
            // Between `fork` and `exec`, a supervisor's child looks just like it.
            let caller = Process::new(process.stat().ok()?.ppid).ok();
            if caller.and_then(|caller| supervised_by(&caller)).as_ref() == Some(&folder) {
                return None;
            }
            Some((id, Self { pid: Pid::from_raw(process.pid), folder, child: None }))
        });
        found.collect()
    }

    fn is_alive(&self) -> bool {
        let folder =
            Process::new(self.pid.as_raw()).ok().and_then(|process| supervised_by(&process));
        folder.as_ref() == Some(&self.folder)
    }

    pub fn ask_to_stop(&self) {
        // The pid of a child cannot be reused before we collect it; any other's can.
        if self.child.is_some() || self.is_alive() {
            kill(self.pid, Signal::SIGTERM).ok();
            // A container that shares the node's account could have paused it.
            kill(self.pid, Signal::SIGCONT).ok();
        }
    }

    pub async fn ended(&mut self) {
        if let Some(child) = &mut self.child {
            child.wait().await.ok();
            self.child = None;
            return;
        }
        if let Ok(pidfd) = kernel::pidfd_open(self.pid)
            && self.is_alive()
            && pidfd.readable().await.is_ok()
        {
            return;
        }
        // Linux before 5.3 has no pidfds.
        while self.is_alive() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Kills a program of the site's and what it has started, however the wait for it ends.
pub struct ProcessGroup(Pid);

impl ProcessGroup {
    /// The child must lead a group of its own.
    pub fn of(child: &Child) -> Option<Self> {
        Some(Self(Pid::from_raw(child.id()?.cast_signed())))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        killpg(self.0, Signal::SIGKILL).ok();
    }
}

/// The run folder of `process`, if it is a supervisor with the node's account.
fn supervised_by(process: &Process) -> Option<PathBuf> {
    let [name, folder] = <[String; 2]>::try_from(process.cmdline().ok()?).ok()?;
    let genuine =
        name == Helper::Supervisor.name() && process.status().ok()?.ruid == Uid::current().as_raw();
    genuine.then(|| folder.into())
}

/// Stops these supervisors' containers, and returns when all their processes are gone.
pub fn end_all(supervisors: &[&Supervisor]) {
    supervisors.iter().copied().for_each(Supervisor::ask_to_stop);
    while supervisors.iter().any(|supervisor| supervisor.is_alive()) {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Kills what is left of a container whose supervisor was itself killed.
pub fn kill_leftovers(id: ContainerId, cgroups: Option<&Cgroup>) {
    let cgroup = cgroups.map(|root| root.of(id)).filter(Cgroup::exists);
    // A process's environment cannot be read during `exec`. So without a cgroup, one search that
    // finds nothing does not prove that nothing is left, and it takes two in a row.
    let mut was_empty = false;
    loop {
        let mut left = tree::marked_with(id);
        left.extend(cgroup.iter().flat_map(Cgroup::members));
        if left.is_empty() && (was_empty || cgroup.is_some()) {
            break;
        }
        was_empty = left.is_empty();
        tree::signal_all(left, Signal::SIGKILL);
        std::thread::sleep(POLL_INTERVAL);
    }
    cgroup.inspect(Cgroup::remove);
}
