//! The machine's processes, as `/proc` shows them at one moment.

use std::collections::HashMap;
use std::ffi::OsStr;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};
use triply_proto::v1::ContainerId;

pub struct ProcessTable {
    by_parent: HashMap<i32, Vec<Stat>>,
}

impl ProcessTable {
    pub fn read() -> Self {
        let mut by_parent = HashMap::<_, Vec<_>>::new();
        for stat in all_processes().filter_map(|process| process.stat().ok()) {
            by_parent.entry(stat.ppid).or_default().push(stat);
        }
        Self { by_parent }
    }

    /// Removes the descendants of `root` from the table, so that each is visited once. `/proc` is
    /// not read atomically, and a reused pid could otherwise make a cycle.
    pub fn take_descendants(&mut self, root: Pid) -> Vec<Stat> {
        let mut found = self.by_parent.remove(&root.as_raw()).unwrap_or_default();
        let mut visited = 0;
        while let Some(parent) = found.get(visited) {
            found.extend(self.by_parent.remove(&parent.pid).unwrap_or_default());
            visited += 1;
        }
        found
    }
}

/// The process that runs the command of `supervisor`'s container, once it is in its cgroup and leads
/// its session. Any other child of the supervisor is an orphan, and so is younger.
pub fn command_of(supervisor: Pid) -> Option<Pid> {
    let children = ProcessTable::read().by_parent.remove(&supervisor.as_raw())?;
    let eldest = children.into_iter().min_by_key(|child| (child.starttime, child.pid))?;
    (eldest.session == eldest.pid).then_some(Pid::from_raw(eldest.pid))
}

pub fn all_processes() -> impl Iterator<Item = Process> {
    procfs::process::all_processes().into_iter().flatten().flatten()
}

/// The processes that still carry a container's id in their environment.
pub fn marked_with(id: ContainerId) -> Vec<Pid> {
    let id = id.to_string();
    let marked = |process: &Process| {
        let environment = process.environ().unwrap_or_default();
        environment.get(OsStr::new("CONTAINER_ID")).is_some_and(|value| *value == *id)
    };
    all_processes().filter(marked).map(|process| Pid::from_raw(process.pid)).collect()
}

pub fn signal_all(processes: Vec<Pid>, signal: Signal) {
    for pid in processes {
        // It may have ended meanwhile.
        kill(pid, signal).ok();
    }
}
