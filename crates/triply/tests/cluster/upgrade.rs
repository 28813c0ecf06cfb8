//! From the latest release to this build, as docs/operations.md says. `scripts/test upgrade` builds
//! the release, and names its folder in `TRIPLY_RELEASED`.

mod names;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;
use triply_testkit::{Builder, Cluster, Finished, Process, released, wait_for, wait_until};

use crate::TRIPLY;
use crate::operations::encryption::leaks;
use crate::tasks::GatedJob;

const QUEUES: &str = r#"
    policy = "capacity"

    [[queue]]
    path = "root.default"
    guaranteed = "50%"

    [[queue]]
    path = "root.etl"
    guaranteed = "50%"
"#;

/// The one path from which all daemons start, as `/usr/bin/triply` is on a real host.
struct Installation(TempDir);

impl Installation {
    fn of_the_release() -> Self {
        let installation = Self(TempDir::new().unwrap());
        installation.install(&released("triply"));
        installation
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("triply")
    }

    /// By a rename, as a package manager does, so that running daemons keep their program.
    fn install(&self, binary: &Path) {
        let draft = self.0.path().join("triply.new");
        // In another process: one of ours that forked meanwhile would keep the file open for writing.
        let mut copy = Command::new("cp");
        copy.arg(binary).arg(&draft);
        Process::spawn(copy).wait().ok();
        fs::rename(draft, self.path()).unwrap();
    }

    fn cluster(&self) -> Builder {
        Cluster::builder(self.path())
            .queues("queues.toml", QUEUES)
            .set("nm.on_stop=keep-containers")
    }
}

fn run_with(program: &Path, cluster: &Cluster, args: &[&str]) -> Finished {
    let mut command = Command::new(program);
    command.args(args).env("TRIPLY_CONFIG", cluster.client_config());
    Process::spawn(command).wait()
}

fn run_released(cluster: &Cluster, args: &[&str]) -> Finished {
    run_with(&released("triply"), cluster, args)
}

fn restart(cluster: &Cluster, id: &str) {
    cluster.terminate(id);
    cluster.restart(id);
    if cluster.daemon(id).is_replica() {
        wait_until(&format!("{id} to be well again"), || {
            let members = cluster.run(&["--json", "raft", "members"]).stdout;
            let members: Vec<Value> = serde_json::from_str(&members).unwrap_or_default();
            !members.is_empty() && members.iter().all(|member| member["health"] == "ok")
        });
    }
}

fn save_backup(cluster: &Cluster, name: &str) -> String {
    let backup = cluster.scratch(name).display().to_string();
    cluster.run(&["raft", "snapshot", "save", &backup]).ok();
    backup
}

fn feature_level(cluster: &Cluster) -> u64 {
    let backup = save_backup(cluster, "level.backup");
    let level = cluster.json(&["raft", "snapshot", "inspect", &backup])["feature_level"].as_u64();
    fs::remove_file(backup).unwrap();
    level.unwrap()
}

fn wait_for_the_new_feature_level(cluster: &Cluster) {
    let newest = u64::from(triply_state::FEATURE_LEVEL);
    wait_until("the feature level to rise", || feature_level(cluster) == newest);
}

/// Ends one application in each way, and returns how the release reports them.
fn make_history(cluster: &Cluster) -> Vec<Value> {
    let small = ["--queue", "etl", "--memory", "64m", "--"];
    let ids = [&["echo", "from the past"][..], &["false"], &["sleep", "600"]]
        .map(|command| cluster.submit(&[&small, command].concat()));
    cluster.wait_for_state(&ids[2], "RUNNING");
    cluster.run(&["app", "kill", &ids[2], "--reason", "no longer needed"]).ok();
    let ended = |id: &String| {
        let report = cluster.application(id);
        (report["finished_ms"].is_u64() && report["running_containers"] == 0).then_some(report)
    };
    ids.iter().map(|id| wait_for("the application to end", || ended(id))).collect()
}

#[track_caller]
fn assert_remembers(cluster: &Cluster, history: &[Value]) {
    for before in history {
        let now = cluster.application(before["id"].as_str().unwrap());
        for (key, value) in before.as_object().unwrap() {
            assert_eq!(&now[key], value, "{key} of {before:#}");
        }
    }
}

/// Runs short jobs one after another, with the released command line, until it is dropped.
struct Traffic {
    finished_jobs: AtomicUsize,
    stopped: AtomicBool,
}

impl Traffic {
    fn during(cluster: &Cluster, work: impl FnOnce(&dyn Fn())) {
        let traffic = Self { finished_jobs: 0.into(), stopped: false.into() };
        thread::scope(|scope| {
            let jobs = scope.spawn(|| traffic.run(cluster));
            let _stop_even_on_failure = StopOnDrop(&traffic);
            // Two, since the first may have begun before the step that is being tried.
            work(&|| {
                let wanted = traffic.finished_jobs.load(Ordering::SeqCst) + 2;
                wait_until("two more jobs", || {
                    assert!(!jobs.is_finished(), "a job failed");
                    traffic.finished_jobs.load(Ordering::SeqCst) >= wanted
                });
            });
        });
    }

    fn run(&self, cluster: &Cluster) {
        while !self.stopped.load(Ordering::SeqCst) {
            let args = ["--json", "run", "-n", "2", "--memory", "64m", "--", "true"];
            let job = run_released(cluster, &args).json();
            assert!(job["final_status"] == "SUCCEEDED" && job["attempts"] == 1, "{job:#}");
            self.finished_jobs.fetch_add(1, Ordering::SeqCst);
        }
    }
}

struct StopOnDrop<'a>(&'a Traffic);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::SeqCst);
    }
}

#[test]
#[ignore = "scripts/test upgrade"]
fn a_busy_cluster_is_upgraded_one_daemon_at_a_time() {
    let installation = Installation::of_the_release();
    let cluster = installation.cluster().start();
    let long_job = GatedJob::start(&cluster, 4, &[]);
    long_job.wait_for_starts(4);
    let history = make_history(&cluster);

    Traffic::during(&cluster, |wait_for_jobs| {
        let check = || {
            wait_for_jobs();
            cluster.run(&["raft", "verify"]).ok();
        };
        installation.install(TRIPLY.as_ref());
        for id in ["nm1", "rm1"] {
            restart(&cluster, id);
            check();
        }

        // A new leader of released followers, and then a released leader of a new follower.
        cluster.lead_with("rm1");
        make_history(&cluster);
        check();
        cluster.lead_with("rm2");
        make_history(&cluster);
        check();

        // Until the last replica is upgraded, any may go back.
        installation.install(&released("triply"));
        restart(&cluster, "rm1");
        check();
        installation.install(TRIPLY.as_ref());

        for id in ["rm1", "rm2"] {
            restart(&cluster, id);
            check();
        }
        assert_eq!(feature_level(&cluster), 1, "rm3 could not follow a higher level");
        restart(&cluster, "rm3");
        wait_for_the_new_feature_level(&cluster);
        check();
        restart(&cluster, "nm2");
        check();

        // The one further step, after which nothing that the release wrote is left in the clear.
        assert!(!leaks(&cluster, &["no longer needed"]).is_empty());
        let key = cluster.json(&["cert", "state-key", "--authority", "dev/authority"]);
        for replica in cluster.replicas() {
            let original = cluster.scratch(key["file"].as_str().unwrap());
            fs::copy(original, replica.config.with_file_name("state.key")).unwrap();
        }
        wait_until("the old files to go", || leaks(&cluster, &["no longer needed"]).is_empty());
        check();
    });

    long_job.finish_undisturbed(&cluster);
    assert_remembers(&cluster, &history);
    let logs = cluster.run(&["logs", history[0]["id"].as_str().unwrap()]).ok();
    assert!(logs.contains("from the past"), "{logs}");
}

#[test]
#[ignore = "scripts/test upgrade"]
fn the_released_command_line_and_client_library_work_with_this_build() {
    let cluster = crate::cluster().replicas(1).queues("queues.toml", QUEUES).start();
    let old = |args: &[&str]| run_released(&cluster, &[&["--json"], args].concat()).json();

    let output = run_released(&cluster, &["run", "-n", "2", "--", "echo", "hello"]).ok();
    assert_eq!(output, "hello\nhello\n");
    let submitted = old(&["run", "--detach", "--", "sh", "-c", "echo begun; sleep 600"]);
    let id = submitted["id"].as_str().unwrap();
    wait_until("the task's output", || old(&["logs", id]).to_string().contains("begun"));
    assert_eq!(old(&["app", "move", id, "etl"])["queue"], "root.etl");
    assert_eq!(old(&["app", "priority", id, "0"])["priority"], 0);
    assert_eq!(old(&["app", "kill", id])["state"], "KILLED");
    assert_eq!(old(&["app", "list", "--all"]).as_array().unwrap().len(), 2);

    let nodes = old(&["node", "list"]);
    let node = nodes[0]["id"].as_str().unwrap();
    run_released(&cluster, &["node", "drain", node, "--wait"]).ok();
    assert_eq!(old(&["node", "resume", node])["state"], "RUNNING");
    assert!(old(&["queue", "list"]).to_string().contains("root.etl"));
    assert_eq!(old(&["raft", "members"])[0]["role"], "leader");

    run_with(&released("examples/countdown"), &cluster, &[]).ok();
}

#[test]
#[ignore = "scripts/test upgrade"]
fn a_backup_of_the_release_restores_into_this_build() {
    let installation = Installation::of_the_release();
    let cluster = installation.cluster().replicas(1).nodes(1).start();
    let history = make_history(&cluster);
    let backup = save_backup(&cluster, "released.backup");

    let replica = cluster.daemon("rm1");
    cluster.kill("rm1");
    fs::remove_dir_all(&replica.data_dir).unwrap();
    installation.install(TRIPLY.as_ref());
    cluster.run(&["raft", "snapshot", "restore", &backup, replica.config.to_str().unwrap()]).ok();
    cluster.restart("rm1");
    assert_remembers(&cluster, &history);
    assert_eq!(cluster.run(&["run", "--", "echo", "restored"]).ok(), "restored\n");
}

#[test]
#[ignore = "scripts/test upgrade"]
fn the_release_refuses_newer_data_and_leaves_it_untouched() {
    let cluster = crate::cluster().replicas(1).nodes(1).queues("queues.toml", QUEUES).start();
    let history = make_history(&cluster);
    let backup = save_backup(&cluster, "new.backup");
    run_released(&cluster, &["raft", "snapshot", "inspect", &backup]).fails(1, "upgrade Triply");

    let replica = cluster.daemon("rm1");
    cluster.terminate("rm1");
    let before = files_in(&replica.data_dir);
    let config = replica.config.to_str().unwrap();
    run_released(&cluster, &["rm", "--config", config]).fails(1, "upgrade Triply");
    assert!(files_in(&replica.data_dir) == before, "the release changed the data folder");

    cluster.restart("rm1");
    assert_remembers(&cluster, &history);
}

fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_in(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}
