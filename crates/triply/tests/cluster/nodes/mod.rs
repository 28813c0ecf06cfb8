//! NodeManagers: launching, limits, health, restarts and isolation.

mod accounts;
mod archive;
mod bandwidth;
mod changes;
mod clocks;
mod disk_space;
mod gpus;
mod health;
mod isolation;
mod launch;
mod leftovers;
mod limits;
mod restarts;
mod rolling;
mod shuffle;
mod spark_shuffle;
mod web;

use std::fs;
use std::path::Path;
use std::process::Command;

use triply_proto::v1::{Grant, Launch, LocalResource, Resources, local_resource};
use triply_testkit::{Builder, Cluster, Process, RawMaster, wait_for, wait_until};

fn one_node() -> Builder {
    crate::cluster().replicas(1).nodes(1).node_resources("memory=4G,vcores=8")
}

fn offering(cluster: Builder, name: &str, amount: u64) -> Builder {
    cluster.set(&format!("nm.resources.named={{{name:?}={amount}}}"))
}

fn master_on(cluster: &Cluster) -> RawMaster {
    RawMaster::new(cluster.api())
}

/// A small container, with this much of a named resource.
fn granted(master: &mut RawMaster, name: &str, amount: u64) -> Grant {
    let mut size = Resources::new(128, 1);
    size.set(name, amount);
    master.grants_of(1, size).remove(0)
}

fn shell(script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    Process::spawn(command).wait().ok()
}

/// The status and the body of the node's answer.
fn get(cluster: &Cluster, path: &str) -> (u16, String) {
    let answer = cluster.http("nm1").get(path);
    (answer.status, answer.body)
}

fn metric(cluster: &Cluster, name: &str) -> u64 {
    cluster.http("nm1").metric(&format!("triply_nm_{name}")).expect("the metric exists")
}

/// Runs `script`, with the file at `path` linked as `data`.
fn with_file(script: &str, path: &Path, visibility: local_resource::Visibility) -> Launch {
    let modified = path.metadata().and_then(|file| file.modified()).ok();
    let resource = LocalResource {
        source: Some(local_resource::Source::Url(format!("file://{}", path.display()))),
        modified_ms: modified
            .map(|time| time.duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as u64),
        visibility: visibility.into(),
        ..LocalResource::default()
    };
    let mut launch = RawMaster::script(script);
    launch.resources.insert("data".into(), resource);
    launch
}

/// Waits until the container has printed `count` lines.
#[track_caller]
fn lines(master: &RawMaster, grant: &Grant, count: usize) -> Vec<String> {
    wait_for(&format!("{} to print {count} lines", grant.id), || {
        let printed = master.log(grant, "stdout").ok()?;
        (printed.matches('\n').count() >= count)
            .then(|| printed.lines().map(String::from).collect())
    })
}

fn is_alive(pid: &String) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty())
}

/// A container of four processes that ignore SIGTERM, of which two have left its session, and one
/// of those its parent and its environment too.
struct Stubborn {
    grant: Grant,
    pids: Vec<String>,
}

impl Stubborn {
    fn start(master: &mut RawMaster) -> Self {
        let script = "trap '' TERM
            stay='echo $$; exec sleep 600'
            sh -c \"$stay\" &
            setsid sh -c \"$stay\" &
            (setsid env -i /bin/sh -c \"$stay\" &)
            exec sh -c \"$stay\"";
        let grant = master.run(128, script);
        Self { pids: lines(master, &grant, 4), grant }
    }

    fn survivors(&self) -> usize {
        self.pids.iter().filter(|pid| is_alive(pid)).count()
    }

    /// Kills its application, whose resources must not come back while a process lives.
    fn kill(&self, master: &RawMaster) {
        assert_eq!(self.survivors(), 4);
        master.kill_application();
        wait_until("the node to be idle", || master.api.nodes()[0].allocated.is_zero());
        assert_eq!(self.survivors(), 0);
    }
}
