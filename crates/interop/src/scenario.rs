//! A scenario of `jobs/hadoop/Scenarios.java`, which drives Hadoop's own clients.

use std::fs;
use std::path::{Path, PathBuf};

use triply_testkit::Process;

use crate::{JVM_TIMEOUT, java, wait_for_output};

pub struct Scenario {
    process: Process,
    folder: PathBuf,
}

impl Scenario {
    /// It works in its configuration folder, `conf`.
    pub fn start(conf: &Path, name: &str) -> Self {
        let mut command = java::hadoop_program(conf, "Scenarios");
        command.arg(name);
        Self { process: Process::spawn(command), folder: conf.to_owned() }
    }

    /// Waits for the scenario to reach `step`, does `work`, and lets it go on.
    #[track_caller]
    pub fn at<T>(&self, step: &str, work: impl FnOnce() -> T) -> T {
        wait_for_output(&self.process, &format!("reached {step}\n"));
        let outcome = work();
        fs::write(self.folder.join(step), "").unwrap();
        outcome
    }

    /// Waits for it to pass its own checks, and returns what it printed.
    #[track_caller]
    pub fn finish(self) -> String {
        self.process.wait_within(JVM_TIMEOUT).ok()
    }
}
