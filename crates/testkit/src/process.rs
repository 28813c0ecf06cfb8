//! A child process whose output is kept, and which never outlives its test.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use triply_net::local::processes;

use crate::{WAIT_TIMEOUT, wait_within};

const GRACE: Duration = Duration::from_secs(20);

pub struct Process {
    label: String,
    pid: Pid,
    status: Arc<OnceLock<ExitStatus>>,
    stdout: File,
    stderr: File,
}

impl Process {
    pub fn spawn(command: Command) -> Self {
        Self::spawn_into(command, tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap())
    }

    pub(crate) fn spawn_into(mut command: Command, stdout: File, stderr: File) -> Self {
        let label = format!("{:?}", command.get_args().collect::<Vec<_>>());
        processes::end_with_parent(&mut command)
            .stdin(Stdio::null())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let status = Arc::new(OnceLock::new());
        let (report, (started, pid)) = (status.clone(), mpsc::channel());
        // The parent-death signal follows a thread, so the child gets one that lives as long.
        thread::spawn(move || {
            let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
            started.send(Pid::from_raw(child.id() as i32)).unwrap();
            report.get_or_init(|| child.wait().unwrap());
        });
        Self { label, pid: pid.recv().expect("the program starts"), status, stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn is_running(&self) -> bool {
        self.status.get().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "{} has already ended:\n{}", self.label, self.stderr());
        kill(self.pid, signal).unwrap();
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    #[track_caller]
    pub fn wait(&self) -> Finished {
        self.wait_within(WAIT_TIMEOUT)
    }

    #[track_caller]
    pub fn wait_within(&self, limit: Duration) -> Finished {
        let status = wait_within(limit, &format!("{} to end", self.label), || self.status.get());
        let (label, code) = (self.label.clone(), status.code());
        Finished { label, code, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM, and SIGKILL if that is not enough.
    pub fn stop(&self) {
        if self.is_running() {
            processes::terminate(&[self.pid], GRACE);
            processes::kill_all(|| self.is_running().then_some(self.pid).into_iter().collect());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() && self.is_running() {
            eprintln!("---- {} was still running ----\n{}", self.label, tail(&self.stderr()));
        }
        self.stop();
    }
}

/// Reads by position, since the child shares the file's offset.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(crate) fn tail(text: &str) -> &str {
    let start = text.rmatch_indices('\n').nth(60).map_or(0, |(index, _)| index + 1);
    &text[start..]
}

pub struct Finished {
    label: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Asserts success, and returns standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded(), "{self}");
        self.stdout
    }

    /// Asserts success, and parses standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        assert!(self.succeeded(), "{self}");
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// Asserts this exit code, and that standard error names the cause.
    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) -> &Self {
        let named = self.code == Some(code) && self.stderr.contains(cause);
        assert!(named, "expected exit code {code} and {cause:?}, but {self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { label, code, stdout, stderr } = self;
        let (stdout, stderr) = (tail(stdout), tail(stderr));
        write!(f, "{label} ended with {code:?}\n-- stdout --\n{stdout}\n-- stderr --\n{stderr}")
    }
}
