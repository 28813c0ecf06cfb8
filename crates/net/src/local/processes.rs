//! Finding and ending the processes that a local cluster has started.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);

/// Has the kernel send the child SIGTERM when the thread that spawns it ends, even by SIGKILL.
#[allow(unsafe_code, reason = "the standard library has no safe way to set a parent-death signal")]
pub fn end_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: the hook makes one system call; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)) }
}

/// A zombie holds no port or lock, and so counts as gone, but only once its last thread has ended.
pub fn is_alive(pid: Pid) -> bool {
    let stat = Process::new(pid.as_raw()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
}

/// This process's children, their children, and so on.
pub fn descendants() -> Vec<Pid> {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for stat in all().filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let (mut found, mut parents) = (Vec::new(), vec![Pid::this().as_raw()]);
    while let Some(parent) = parents.pop() {
        let generation = children.remove(&parent).unwrap_or_default();
        found.extend(generation.iter().copied().map(Pid::from_raw));
        parents.extend(generation);
    }
    found.retain(|&pid| is_alive(pid));
    found
}

/// The processes whose working folder is inside `dir`, which must be canonical.
pub fn working_in(dir: &Path) -> Vec<Pid> {
    let inside = all().filter(|process| process.cwd().is_ok_and(|cwd| cwd.starts_with(dir)));
    inside.map(|process| Pid::from_raw(process.pid)).collect()
}

/// Kills what `find` returns until it returns nothing, as a victim may fork meanwhile.
/// The result is whatever would not die.
pub fn kill_all(find: impl Fn() -> Vec<Pid>) -> Vec<Pid> {
    let deadline = Instant::now() + KILL_TIMEOUT;
    loop {
        let found = find();
        if found.is_empty() || Instant::now() > deadline {
            return found;
        }
        for pid in found {
            // It may have ended by itself.
            let _ = kill(pid, Signal::SIGKILL);
        }
        sleep(POLL);
    }
}

/// Asks the processes to end, frozen ones too, and gives them `grace` to do so.
pub fn terminate(pids: &[Pid], grace: Duration) {
    for &pid in pids {
        let _ = kill(pid, Signal::SIGTERM).and_then(|()| kill(pid, Signal::SIGCONT));
    }
    let deadline = Instant::now() + grace;
    while pids.iter().any(|&pid| is_alive(pid)) && Instant::now() < deadline {
        sleep(POLL);
    }
}

fn all() -> impl Iterator<Item = Process> {
    procfs::process::all_processes().into_iter().flatten().flatten()
}
