//! The daemons that `dev` starts, and everything that they start in turn.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io};

use anyhow::Context;
use nix::sys::prctl;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;
use triply_net::local::processes;
use triply_net::tls::Role;

use crate::{output, site};

/// For a node to end its containers and to say so.
const NODE_GRACE: Duration = Duration::from_secs(3);

/// Makes this process adopt its orphaned descendants, so that none can slip away, and collects
/// their exit statuses. While it exists, nothing else in the process can wait for a child.
/// Dropping it ends them all.
pub struct Children {
    program: PathBuf,
    nodes: Vec<(Pid, triply_nm::Config)>,
    _reaper: AbortOnDropHandle<()>,
}

impl Children {
    pub fn new() -> io::Result<Self> {
        prctl::set_child_subreaper(true)?;
        let mut exits = signal(SignalKind::child())?;
        let reaper = tokio::spawn(async move {
            while exits.recv().await.is_some() {
                reap();
            }
        });
        let program = env::current_exe()?;
        Ok(Self { program, nodes: Vec::new(), _reaper: AbortOnDropHandle::new(reaper) })
    }

    pub fn start(&mut self, role: Role, config: &Path, log: &Path) -> anyhow::Result<Pid> {
        let node = (role == Role::Node).then(|| triply_nm::Config::load(config)).transpose()?;
        let log = File::options().create(true).append(true).open(log)?;
        let mut command = Command::new(&self.program);
        command.args([site::stem(role), "--config"]).arg(config);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // In a group of its own it misses Ctrl-C, and so is stopped in good order.
        let child = processes::end_with_parent(command.process_group(0)).spawn();
        let pid = Pid::from_raw(child.context("cannot start a daemon")?.id().cast_signed());
        self.nodes.extend(node.map(|node| (pid, node)));
        Ok(pid)
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        // A killed node's process id may be a stranger's by now.
        let mut nodes = processes::descendants();
        nodes.retain(|pid| self.nodes.iter().any(|(node, _)| node == pid));
        processes::terminate(&nodes, NODE_GRACE);

        for survivor in processes::kill_all(processes::descendants) {
            output::note(format!("warning: process {survivor} does not die"));
        }
        for (_, config) in &self.nodes {
            // This fails if someone has started the node again by hand. They must then stop it.
            if let Err(error) = triply_nm::end_containers(config) {
                output::note(format!("warning: {}", output::describe(&error)));
            }
        }
        reap();
    }
}

fn reap() {
    while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|s| s != WaitStatus::StillAlive) {}
}
