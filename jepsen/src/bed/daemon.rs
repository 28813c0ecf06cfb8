//! One `triply rm` or `triply nm`, across its restarts.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

pub struct Daemon {
    pub name: String,
    pub address: Ipv4Addr,
    /// A fault in force gives it cause to exit.
    pub may_exit: bool,
    command: Command,
    log: PathBuf,
    child: Option<Child>,
}

impl Daemon {
    pub fn new(
        name: String,
        address: Ipv4Addr,
        mut command: Command,
        log: PathBuf,
    ) -> anyhow::Result<Self> {
        let file = File::options().append(true).create_new(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self { name, address, may_exit: false, command, log, child: None })
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        self.child = Some(self.command.spawn()?);
        Ok(())
    }

    /// Sends SIGKILL if it runs, and waits until it is gone.
    pub fn kill(&mut self) -> anyhow::Result<()> {
        if let Some(mut child) = self.child.take() {
            child.kill()?;
            child.wait()?;
        }
        Ok(())
    }

    pub fn freeze(&self) -> anyhow::Result<()> {
        let pid = self.signal(Signal::SIGSTOP)?;
        let status = waitpid(pid, Some(WaitPidFlag::WUNTRACED))?;
        ensure!(
            matches!(status, WaitStatus::Stopped(..)),
            "{} did not freeze: {status:?}",
            self.name
        );
        Ok(())
    }

    pub fn thaw(&self) -> anyhow::Result<()> {
        self.signal(Signal::SIGCONT).map(drop)
    }

    /// If it has exited by itself, the end of its log. Each exit is reported only once.
    pub fn last_words(&mut self) -> anyhow::Result<Option<String>> {
        let Some(status) = self.child.as_mut().map(Child::try_wait).transpose()?.flatten() else {
            return Ok(None);
        };
        self.child = None;
        let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        let start = log.rmatch_indices('\n').nth(3).map_or(0, |(index, _)| index + 1);
        Ok(Some(format!("{} ended ({status}):\n{}", self.name, log[start..].trim_end())))
    }

    pub fn pid(&self) -> Option<Pid> {
        self.child.as_ref().map(|child| Pid::from_raw(child.id() as i32))
    }

    fn signal(&self, signal: Signal) -> anyhow::Result<Pid> {
        let pid = self.pid().with_context(|| format!("{} is not running", self.name))?;
        kill(pid, signal)?;
        Ok(pid)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.kill();
    }
}
