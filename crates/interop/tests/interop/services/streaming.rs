//! Storm and Flink, started as docs/storm.md and docs/flink.md say, through one failure after another.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use triply_interop::{Flink, JVM_TIMEOUT, documented, framework, java, project};
use triply_testkit::{Process, Signal, processes, wait_until, wait_within};

use super::site::{Resident, SERVICE_MASTER, Site, installed};

const NIMBUS: &str = "org.apache.storm.daemon.nimbus.Nimbus";
const SUPERVISOR: &str = "org.apache.storm.daemon.supervisor.Supervisor";
const WORKER: &str = "org.apache.storm.daemon.worker.Worker";
const JOB_MANAGER: &str = "org.apache.flink.yarn.entrypoint.YarnApplicationClusterEntryPoint";
const TASK_MANAGER: &str = "org.apache.flink.yarn.YarnTaskExecutorRunner";

const RECORDS_PER_SECOND: f64 = 10.0;
/// A job has resumed once it has processed this many of the records that came after a failure.
const PROOF: u64 = 10;

/// Shorter timers, and executors that sleep when they are idle.
const STORM_SETTINGS: &str = "
storm.zookeeper.session.timeout: 15000
nimbus.monitor.freq.secs: 3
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

/// The numbers from 0 up, which both jobs take as the clock offers them.
struct Records {
    folder: PathBuf,
    began: Instant,
}

impl Records {
    fn new(folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        for output in ["storm", "flink"] {
            fs::write(folder.join(output), "").unwrap();
        }
        let records = Self { folder, began: Instant::now() };
        records.offer();
        records
    }

    /// Returns how many there are now.
    fn offer(&self) -> u64 {
        let count = (self.began.elapsed().as_secs_f64() * RECORDS_PER_SECOND) as u64;
        let draft = self.folder.join("offered.new");
        fs::write(&draft, count.to_string()).unwrap();
        fs::rename(draft, self.folder.join("offered")).unwrap();
        count
    }

    /// The numbers on each whole line that `job` has written.
    fn output(&self, job: &str) -> Vec<Vec<u64>> {
        let text = fs::read_to_string(self.folder.join(job)).unwrap();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines
            .map(|line| line.split_whitespace().map(|word| word.parse().unwrap()).collect())
            .collect()
    }

    /// For Storm and for Flink, the first record that it has not processed.
    fn progress(&self) -> [u64; 2] {
        ["storm", "flink"].map(|job| {
            let seen: BTreeSet<_> = self.output(job).iter().map(|line| line[0]).collect();
            (0..).zip(seen).take_while(|(wanted, found)| wanted == found).count() as u64
        })
    }

    /// The id of Flink's latest checkpoint.
    fn checkpoint(&self) -> Option<u64> {
        fs::read_to_string(self.folder.join("checkpoint")).ok()?.parse().ok()
    }

    /// Keeps them coming until `holds`.
    #[track_caller]
    fn flow_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        wait_within(JVM_TIMEOUT, what, || {
            self.offer();
            holds().then_some(())
        });
    }

    /// Waits until both jobs have processed new records, and Flink has begun and ended a checkpoint:
    /// its tasks run on for a while without a JobManager. Returns each job's longest standstill.
    #[track_caller]
    fn wait_until_resumed(&self, after: &str) -> [Duration; 2] {
        let (count, checkpoint) = (self.offer() + PROOF, self.checkpoint().unwrap_or(0));
        let mut reached = self.progress();
        let (mut moved, mut longest) = ([Instant::now(); 2], [Duration::ZERO; 2]);
        self.flow_until(&format!("both jobs to resume after {after}"), || {
            for (job, progress) in self.progress().into_iter().enumerate() {
                longest[job] = longest[job].max(moved[job].elapsed());
                if progress > reached[job] {
                    (reached[job], moved[job]) = (progress, Instant::now());
                }
            }
            reached.iter().all(|each| *each >= count) && self.checkpoint() > Some(checkpoint + 1)
        });
        longest
    }
}

fn start_storm(site: &Site, records: &Records) {
    let folder = site.cluster.scratch("storm");
    site.run(&format!("cp -r {} storm", project("config/services/storm").display())).ok();
    symlink(installed("apache-storm.tar.gz"), folder.join("apache-storm.tar.gz")).unwrap();
    let shipped = fs::read_to_string(folder.join("storm.yaml")).unwrap();
    fs::write(folder.join("storm.yaml"), shipped + STORM_SETTINGS).unwrap();
    let jar = java::jar("storm", &format!("{}/*", installed("apache-storm/lib-worker").display()));
    fs::copy(jar, site.cluster.scratch("topology.jar")).unwrap();

    site.administer(&documented("services.md", "Upload Hadoop's jars"));
    site.administer(&documented("storm.md", "Choose the Nimbus hosts"));
    site.run(&documented("storm.md", "Start Storm")).ok();
    site.wait_for_running(NIMBUS, 2);
    site.wait_until_stable("storm");
    let submit = documented("storm.md", "Submit a topology");
    site.run(&format!("{} {}", submit.trim_end(), records.folder.display())).ok();
}

fn start_flink(site: &Site, records: &Records) {
    let flink = Flink::new(&site.cluster);
    let jar = java::jar("streaming", &format!("{}/lib/*", framework("flink").display()));
    fs::copy(jar, site.cluster.scratch("job.jar")).unwrap();
    // Back to Flink's own addresses, staging folder and heartbeats.
    let config = site.cluster.scratch("flink-conf/config.yaml");
    let text = fs::read_to_string(&config).unwrap();
    let dropped = ["127.0.0.1", "staging-directory", "heartbeat.timeout", "pekko.", "env.log.dir"];
    let kept = text.lines().filter(|line| !dropped.iter().any(|word| line.contains(word)));
    let more =
        ["pekko.ask.timeout: 60s", "high-availability.zookeeper.client.session-timeout: 15s"];
    fs::write(config, Vec::from_iter(kept.chain(more)).join("\n")).unwrap();

    let submit = documented("flink.md", "Streaming for months");
    let script = format!("{}{} {}", site.profile(), submit.trim_end(), records.folder.display());
    flink.spawn(&script).wait_within(JVM_TIMEOUT).ok();
}

/// The Nimbus that leads, by its log.
fn leading_nimbus(site: &Site) -> Option<Resident> {
    site.running(NIMBUS).into_iter().find(|nimbus| {
        let variables =
            procfs::process::Process::new(nimbus.pid.as_raw()).and_then(|it| it.environ());
        let folder = variables.ok().and_then(|mut all| all.remove(OsStr::new("LOG_DIR")));
        let log = folder
            .and_then(|folder| fs::read_to_string(PathBuf::from(folder).join("nimbus.log")).ok());
        log.is_some_and(|log| log.rfind("Accepting leadership") > log.rfind("lost leadership"))
    })
}

/// Whether every process is there, and a Nimbus leads.
fn is_whole(site: &Site) -> bool {
    let counts = [
        (SERVICE_MASTER, 1),
        (NIMBUS, 2),
        (SUPERVISOR, 2),
        (WORKER, 2),
        (JOB_MANAGER, 1),
        (TASK_MANAGER, 1),
    ];
    counts.iter().all(|(class, count)| site.running(class).len() == *count)
        && leading_nimbus(site).is_some()
}

fn kill(victims: &[Resident]) {
    victims.iter().for_each(|victim| victim.signal(Signal::SIGKILL));
    wait_until("them to die", || victims.iter().all(|victim| !processes::is_alive(victim.pid)));
}

#[test]
#[ignore = "scripts/test services"]
fn storm_and_flink_resume_after_each_failure_and_lose_no_record() {
    let site = Site::start();
    let records = Records::new(site.cluster.scratch("records"));
    // Another program has a port of the first block on the host of `nm1`.
    let mut squatter = site.cluster.network().command(5, "python3");
    squatter.args(["-m", "http.server", "6701"]).current_dir(&records.folder);
    let _squatter = Process::spawn(squatter);
    start_storm(&site, &records);
    start_flink(&site, &records);
    records.wait_until_resumed("their start");

    let first = |class| site.running(class).remove(0);
    let recover_from = |failure: &str| {
        let [storm, flink] = records.wait_until_resumed(failure).map(|time| time.as_secs_f64());
        // Written past the harness, which hides what a passing test prints.
        let line =
            format!("{failure:<42} Storm stood for {storm:5.1} s, Flink for {flink:5.1} s\n");
        io::stderr().write_all(line.as_bytes()).unwrap();
    };
    let become_whole = || {
        records.flow_until("every process to be back", || is_whole(&site));
        site.wait_until_stable("storm");
    };
    become_whole();
    recover_from("no failure");

    let workers = [site.running(WORKER), site.running(TASK_MANAGER)];
    let leader = site.cluster.leader();
    site.cluster.kill(&leader);
    recover_from("the leader");
    site.cluster.leader();
    site.cluster.restart(&leader);
    become_whole();
    assert_eq!([site.running(WORKER), site.running(TASK_MANAGER)], workers);

    kill(&[first(WORKER), first(TASK_MANAGER)]);
    recover_from("a worker and the TaskManager");
    become_whole();

    let busy_node = first(WORKER).node;
    let on_busy_node =
        |class| site.running(class).into_iter().filter(|each| each.node == busy_node);
    let its_workers: Vec<_> = on_busy_node(WORKER).collect();
    kill(&Vec::from_iter(on_busy_node(SUPERVISOR)));
    wait_until("its workers to end", || {
        site.running(WORKER).iter().all(|each| !its_workers.contains(each))
    });
    recover_from("a supervisor, with its worker");
    become_whole();

    kill(&[leading_nimbus(&site).unwrap()]);
    recover_from("the leading Nimbus");
    become_whole();

    let daemons = [site.running(NIMBUS), site.running(SUPERVISOR)];
    kill(&[first(SERVICE_MASTER), first(JOB_MANAGER)]);
    recover_from("the service's master and the JobManager");
    become_whole();
    assert_eq!([site.running(NIMBUS), site.running(SUPERVISOR)], daemons);

    let node = leading_nimbus(&site).unwrap().node;
    site.kill_node(node);
    recover_from("the leading Nimbus's node");
    site.cluster.restart(node);
    become_whole();

    site.run("yarn app -stop storm").ok();
    site.wait_for_running(WORKER, 0);
    site.run("yarn app -start storm").ok();
    recover_from("`yarn app -stop`, then `-start`");

    let count = records.offer();
    wait_within(JVM_TIMEOUT, "the last records", || {
        (records.progress() == [count; 2]).then_some(())
    });
    let sums = records.output("flink");
    assert_eq!(sums.iter().find(|line| line[1] != line[0] * (line[0] + 1) / 2), None);
    assert_eq!(sums.iter().filter(|line| line[0] == 0).count(), 1, "Flink began again");
}
