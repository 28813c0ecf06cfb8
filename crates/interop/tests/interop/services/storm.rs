//! Storm, as docs/storm.md starts, guards and removes it.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::Path;

use triply_interop::hadoop::USER;
use triply_interop::{JVM_TIMEOUT, documented, java, project};
use triply_testkit::{Cluster, Network, wait_until, wait_within};

use super::site::{Resident, Site, installed};

pub const NIMBUS: &str = "org.apache.storm.daemon.nimbus.Nimbus";
pub const SUPERVISOR: &str = "org.apache.storm.daemon.supervisor.Supervisor";
pub const WORKER: &str = "org.apache.storm.daemon.worker.Worker";

/// Shorter timers, and executors that sleep when they are idle.
const SETTINGS: &str = "
storm.zookeeper.session.timeout: 15000
nimbus.monitor.freq.secs: 3
nimbus.task.launch.secs: 60
nimbus.task.timeout.secs: 20
supervisor.worker.heartbeats.max.timeout.secs: 15
worker.heartbeat.frequency.secs: 2
worker.heap.memory.mb: 256
task.refresh.poll.secs: 3
topology.message.timeout.secs: 10
topology.spout.wait.progressive.level3.sleep.millis: 25
topology.bolt.wait.progressive.level2.count: 1
topology.bolt.wait.progressive.level3.sleep.millis: 25
";

/// Starts the service, and a topology that relays the records in that folder.
pub fn start(site: &Site, records: &Path) {
    let folder = site.cluster.scratch("storm");
    site.run(&format!("cp -r {} storm", project("config/services/storm").display())).ok();
    symlink(installed("apache-storm.tar.gz"), folder.join("apache-storm.tar.gz")).unwrap();
    let shipped = fs::read_to_string(folder.join("storm.yaml")).unwrap();
    fs::write(folder.join("storm.yaml"), shipped + SETTINGS).unwrap();
    let jar = java::jar("storm", &format!("{}/*", installed("apache-storm/lib-worker").display()));
    fs::copy(jar, site.cluster.scratch("topology.jar")).unwrap();

    site.administer(&documented("services.md", "Upload Hadoop's jars"));
    site.administer(&documented("storm.md", "Choose the Nimbus hosts"));
    site.run(&documented("storm.md", "Start Storm")).ok();
    site.run("bash storm/configure a b").fails(1, "has its secret already");
    wait_within(JVM_TIMEOUT, "a Nimbus to lead", || leading_nimbus(site));
    site.wait_until_stable("storm");
    let submit = documented("storm.md", "Submit a topology");
    site.run(&format!("{} {}", submit.trim_end(), records.display())).ok();
}

/// The Nimbus that leads, by its log.
pub fn leading_nimbus(site: &Site) -> Option<Resident> {
    site.running(NIMBUS).into_iter().find(|nimbus| {
        let log = nimbus.log("nimbus.log").unwrap_or_default();
        log.rfind("Accepting leadership") > log.rfind("lost leadership")
    })
}

/// Whether the Nimbus of `node` has a topology's code, with its settings and its jar.
pub fn has_code(site: &Site, node: &str) -> bool {
    let blobs = site.storm_state(node).join(USER).join("storm/blobs");
    let buckets = fs::read_dir(blobs).into_iter().flatten().flatten();
    let keys =
        buckets.flat_map(|bucket| fs::read_dir(bucket.path()).into_iter().flatten().flatten());
    keys.filter(|key| key.file_name().to_string_lossy().starts_with("data_relay-"))
        .filter(|key| key.path().join("data").exists())
        .count()
        == 3
}

pub fn only_the_secret_opens_it(site: &Site) {
    let worker = site.running(WORKER).remove(0);
    let (host, words) = (Cluster::host(worker.node), worker.command_line());
    let [.., supervisor_port, port, _id] = &words[..] else { panic!("{words:?}") };

    let callers = format!("Callers {host} {supervisor_port} {}", Network::HUB);
    let printed = site.run(&format!("STORM_CONF_DIR=storm storm jar topology.jar {callers}")).ok();
    let admitted = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("admits ")));
    assert_eq!(admitted, ["owner: nimbus supervisor zookeeper", "neighbour:", "plain:"]);

    // One byte for task 1, as a worker without authentication would send it.
    let mut stream = TcpStream::connect(format!("{host}:{port}")).unwrap();
    stream.write_all(&[0, 1, 0, 0, 0, 1, 0]).unwrap();
    let worker_log = format!("worker-{port}.log");
    wait_until("the worker to refuse it", || {
        worker.log(&worker_log).unwrap().contains("*NOT* authorized")
    });

    let settings = fs::read_to_string(site.cluster.scratch("storm/storm.yaml")).unwrap();
    let secret = settings.split_once("payload: owner:").unwrap().1.trim();
    let nimbus = leading_nimbus(site).unwrap();
    let logs = [nimbus.log("nimbus.log"), worker.log("supervisor.log"), worker.log(&worker_log)];
    assert!(logs.into_iter().all(|log| !log.unwrap().contains(secret)));
    let processes = [NIMBUS, SUPERVISOR, WORKER].into_iter().flat_map(|class| site.running(class));
    assert!(!processes.flat_map(|each| each.command_line()).any(|word| word.contains(secret)));
    site.run(&format!("HADOOP_USER_NAME=bob hdfs dfs -cat /user/{USER}/storm/storm.yaml"))
        .fails(1, "Permission denied");
}

pub fn remove(site: &Site) {
    let has_tree = || site.run(r#"zkCli.sh -server "$ZOOKEEPER" ls /"#).ok().contains("storm-");
    assert!(has_tree());
    site.run(&documented("storm.md", "Remove it")).ok();
    assert!(!has_tree());
    for class in [NIMBUS, SUPERVISOR, WORKER] {
        site.wait_for_running(class, 0);
    }
}
