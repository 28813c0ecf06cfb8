//! Storm and Flink, started as docs/storm.md and docs/flink.md say, through one failure after another.

use std::fs;

use triply_interop::{Flink, JVM_TIMEOUT, documented, framework, java};
use triply_testkit::{Process, Signal, processes, wait_until, wait_until_ok};

use super::records::Records;
use super::site::{Resident, SERVICE_MASTER, Site};
use super::storm::{self, NIMBUS, SUPERVISOR, WORKER, leading_nimbus};

const JOB_MANAGER: &str = "org.apache.flink.yarn.entrypoint.YarnApplicationClusterEntryPoint";
const TASK_MANAGER: &str = "org.apache.flink.yarn.YarnTaskExecutorRunner";

fn start_flink(site: &Site, records: &Records) {
    let flink = Flink::new(&site.cluster);
    let jar = java::jar("streaming", &format!("{}/lib/*", framework("flink").display()));
    fs::copy(jar, site.cluster.scratch("job.jar")).unwrap();
    // Back to Flink's own addresses, staging folder and heartbeats.
    let config = site.cluster.scratch("flink-conf/config.yaml");
    let text = fs::read_to_string(&config).unwrap();
    let dropped = ["127.0.0.1", "staging-directory", "heartbeat.timeout", "pekko."];
    let kept = text.lines().filter(|line| !dropped.iter().any(|word| line.contains(word)));
    let more =
        ["pekko.ask.timeout: 60s", "high-availability.zookeeper.client.session-timeout: 15s"];
    fs::write(config, Vec::from_iter(kept.chain(more)).join("\n")).unwrap();

    let submit = documented("flink.md", "Streaming for months");
    let script = format!("{}{} {}", site.profile(), submit.trim_end(), records.folder.display());
    flink.spawn(&script).wait_within(JVM_TIMEOUT).ok();
}

/// Waits until every process is there, and a Nimbus leads.
fn wait_until_whole(site: &Site) {
    let counts = [
        (SERVICE_MASTER, 1),
        (NIMBUS, 2),
        (SUPERVISOR, 2),
        (WORKER, 2),
        (JOB_MANAGER, 1),
        (TASK_MANAGER, 1),
    ];
    wait_until_ok(JVM_TIMEOUT, "every process to be back", || {
        for (class, count) in counts {
            let running = site.running(class).len();
            if running != count {
                return Err(format!("{running} of {class} run, not {count}"));
            }
        }
        leading_nimbus(site).map(drop).ok_or_else(|| "no Nimbus leads".into())
    });
}

fn kill(victims: &[Resident]) {
    victims.iter().for_each(|victim| victim.signal(Signal::SIGKILL));
    wait_until("them to die", || victims.iter().all(|victim| !processes::is_alive(victim.pid)));
}

#[test]
#[ignore = "scripts/test services"]
fn storm_and_flink_resume_after_each_failure_and_lose_no_record() {
    let site = Site::start();
    let mut records = Records::start(site.cluster.scratch("records"));
    // Another program has a port of the first block on the host of `nm1`.
    let mut squatter = site.cluster.network().command(5, "python3");
    squatter.args(["-m", "http.server", "6701"]).current_dir(&records.folder);
    let _squatter = Process::spawn(squatter);
    storm::start(&site, &records.folder);
    start_flink(&site, &records);
    records.wait_until_resumed("their start");

    let first = |class| site.running(class).remove(0);
    let recover_from = |failure: &str| {
        let [storm, flink] = records.wait_until_resumed(failure).map(|time| time.as_secs_f64());
        println!("{failure:<42} Storm stood for {storm:5.1} s, Flink for {flink:5.1} s");
    };
    let become_whole = || {
        wait_until_whole(&site);
        site.wait_until_stable("storm");
    };
    become_whole();
    storm::only_the_secret_opens_it(&site);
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
    // It returns with an empty disk.
    assert!(storm::has_code(&site, node));
    fs::remove_dir_all(site.storm_state(node)).unwrap();
    site.cluster.restart(node);
    become_whole();
    wait_until("its Nimbus to copy the code", || storm::has_code(&site, node));

    site.run("yarn app -stop storm").ok();
    site.wait_for_running(WORKER, 0);
    site.run("yarn app -destroy storm && yarn app -launch storm storm/storm.json").ok();
    recover_from("a new launch of the stopped service");

    let count = records.finish();
    let sums = records.output("flink");
    assert_eq!(sums.iter().find(|line| line[1] != line[0] * (line[0] + 1) / 2), None);
    assert_eq!(sums.iter().filter(|line| line[0] == 0).count(), 1, "Flink began again");
    println!("{count} records, of which Storm wrote {}", records.output("storm").len());
    storm::remove(&site);
}
