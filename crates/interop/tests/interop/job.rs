//! The test's side of the summing jobs in `jobs/`, which take turns with it through files.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use triply_interop::JVM_TIMEOUT;
use triply_proto::v1::LogAggregation;
use triply_testkit::{Cluster, Process, Signal, wait_within};

pub struct Job<'a> {
    cluster: &'a Cluster,
    pub folder: PathBuf,
}

impl<'a> Job<'a> {
    pub fn new(cluster: &'a Cluster, name: &str) -> Self {
        let folder = cluster.scratch(name);
        fs::create_dir(&folder).unwrap();
        Self { cluster, folder }
    }

    /// Waits until tasks have begun in `count` containers, and returns those containers' ids.
    #[track_caller]
    pub fn wait_for_containers(&self, count: usize, submitter: &Process) -> BTreeSet<String> {
        self.wait(&format!("tasks in {count} containers"), submitter, || {
            let names = fs::read_dir(&self.folder).unwrap().map(|file| file.unwrap().file_name());
            let ids: BTreeSet<_> = names
                .filter_map(|name| Some(name.to_str()?.strip_prefix("task-")?.to_owned()))
                .collect();
            (ids.len() >= count).then_some(ids)
        })
    }

    pub fn signal(&self, name: &str) {
        fs::write(self.folder.join(name), "").unwrap();
    }

    /// Lets the tasks finish, and checks their sum.
    #[track_caller]
    pub fn finish(&self, submitter: &Process) {
        self.signal("go");
        let result =
            || fs::read_to_string(self.folder.join("result")).ok().filter(|text| !text.is_empty());
        assert_eq!(self.wait("the result", submitter, result), "500500");
    }

    /// Gives up early, with the evidence, if the submitter or an application has failed.
    #[track_caller]
    pub fn wait<T>(
        &self,
        what: &str,
        submitter: &Process,
        mut probe: impl FnMut() -> Option<T>,
    ) -> T {
        let mut polls = 0;
        wait_within(JVM_TIMEOUT, what, || {
            polls += 1;
            if polls % 50 == 0 {
                assert!(
                    submitter.is_running() || submitter.wait().succeeded(),
                    "{}",
                    submitter.wait()
                );
                for entry in applications(self.cluster) {
                    assert!(
                        entry["final_status"] != "FAILED",
                        "{entry:#}\n{}",
                        logs(self.cluster, &entry)
                    );
                }
            }
            probe()
        })
    }
}

/// The user whose applications are meant to fail.
pub const UNRULY_USER: &str = "unruly";

/// All but those of [`UNRULY_USER`].
pub fn applications(cluster: &Cluster) -> Vec<Value> {
    let all: Vec<Value> = serde_json::from_value(cluster.json(&["app", "list", "--all"])).unwrap();
    all.into_iter().filter(|entry| entry["user"] != UNRULY_USER).collect()
}

/// Waits for the cluster's only application to succeed on attempt `attempts`, and returns its logs.
#[track_caller]
pub fn wait_for_success(cluster: &Cluster, attempts: u32) -> String {
    let [entry] = &applications(cluster)[..] else { panic!("expected one application") };
    let entry = cluster.wait_for_state(entry["id"].as_str().unwrap(), "FINISHED");
    let logs = logs(cluster, &entry);
    assert!(
        entry["final_status"] == "SUCCEEDED" && entry["attempts"] == attempts,
        "{entry:#}\n{logs}"
    );
    logs
}

/// Waits until the logs of the cluster's only application are in the archive.
#[track_caller]
pub fn wait_for_upload(cluster: &Cluster) {
    let api = cluster.api();
    let settled = |status: &LogAggregation| {
        !matches!(status, LogAggregation::NotStart | LogAggregation::Running)
    };
    let status = wait_within(JVM_TIMEOUT, "the upload", || {
        Some(api.applications()[0].log_aggregation()).filter(settled)
    });
    assert_eq!(status, LogAggregation::Succeeded);
}

fn logs(cluster: &Cluster, entry: &Value) -> String {
    cluster.run(&["logs", entry["id"].as_str().unwrap()]).ok()
}

/// What Hadoop's `AMRMClient` logs when it has to register again.
pub const OUT_OF_SYNC: &str = "out of sync with ResourceManager";

/// Kills the JVM of one of the cluster's containers, as the kernel's OOM killer would.
#[track_caller]
pub fn kill_jvm(cluster: &Cluster, container: &str) {
    let inside = triply_testkit::processes::working_in(&cluster.dir()).into_iter();
    let mut inside =
        inside.filter_map(|pid| Some((pid, procfs::process::Process::new(pid.as_raw()).ok()?)));
    let is_its_jvm = |process: &procfs::process::Process| {
        process.cwd().is_ok_and(|folder| folder.ends_with(container))
            && process.exe().is_ok_and(|exe| exe.ends_with("java"))
    };
    let (pid, _) =
        inside.find(|(_, process)| is_its_jvm(process)).expect("the container has a JVM");
    nix::sys::signal::kill(pid, Signal::SIGKILL).unwrap();
}
