//! Everybody's jobs are right through a leader kill, beside a tenant who does all the harm that the
//! limits allow.

use std::fs;

use triply_interop::hadoop::{self, Hdfs};
use triply_interop::{Flink, JVM_TIMEOUT, Spark, cluster, kill_leader};
use triply_proto::v1::*;
use triply_testkit::{Api, Cluster, Process, wait_until};

use crate::job::{Job, UNRULY_USER, applications};
use crate::mapreduce::WordCount;
use crate::{flink, spark};

const QUEUES: &str = r#"
    policy = "capacity"

    [[queue]]
    path = "root.default"
    guaranteed = "90%"

    [[queue]]
    path = "root.unruly"
    guaranteed = "10%"
    maximum = "10%"
"#;

/// Each is an ask for a host and one for anywhere, and together they reach the limit of open asks.
const UNSERVABLE_REQUESTS: i64 = 100_000;
const REQUESTS_PER_CALL: usize = 25_000;

const LEAVE_A_MESS: &str = r#"
import os
for n in range(5000):
    open(os.path.join(os.environ["LOG_DIRS"].split(",")[0], f"log-{n}"), "w").close()
os.mkfifo("pipe")
os.symlink("/", "root")
os.mkdir(b"odd\xff\n", 0)
for _ in range(20000):
    os.mkdir("d")
    os.chdir("d")
"#;

struct UnrulyTenant<'a> {
    cluster: &'a Cluster,
    api: Api,
}

impl<'a> UnrulyTenant<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let authority = cluster.dir().join("authority");
        cluster
            .run(&["cert", "issue", UNRULY_USER, "--authority", authority.to_str().unwrap()])
            .ok();
        Self { cluster, api: Api::new(&cluster.scratch(UNRULY_USER).join("client.toml")) }
    }

    fn submit(&self, command: Option<&str>, change: impl FnOnce(&mut Submission)) -> ApplicationId {
        let mut request = self.api.draft(command);
        request.submission.queue = "root.unruly".into();
        change(&mut request.submission);
        let id = request.id;
        self.api.call(request).unwrap();
        id
    }

    fn become_master(&self) -> (ApplicationId, Token) {
        let id = self.submit(None, |_| {});
        let token = self.api.details(id).master_token.unwrap();
        self.api.call_as(&token, RegisterMasterRequest::default()).unwrap();
        (id, token)
    }

    fn ask_for_absent_hosts(&self) -> ApplicationId {
        let (id, token) = self.become_master();
        let request_ids = Vec::from_iter(0..UNSERVABLE_REQUESTS);
        for (sequence, request_ids) in (1..).zip(request_ids.chunks(REQUESTS_PER_CALL)) {
            let asks = request_ids.iter().flat_map(|&request_id| {
                let ask =
                    Ask { request_id, size: Resources::new(64, 1), count: 1, ..Ask::default() };
                [
                    Ask { location: format!("absent{request_id}"), ..ask.clone() },
                    Ask { strict: true, ..ask },
                ]
            });
            let request = AllocateRequest { sequence, asks: asks.collect(), ..Default::default() };
            self.api.call_as(&token, request).unwrap();
        }
        id
    }

    fn ask_for_billions_and_never_collect_them(&self) {
        let asks = vec![Ask { size: Resources::new(1, 1), count: u32::MAX, ..Ask::default() }];
        let request = AllocateRequest { sequence: 1, asks, ..Default::default() };
        self.api.call_as(&self.become_master().1, request).unwrap();
    }

    fn fail_again_and_again(&self) {
        self.submit(Some("false"), |submission| submission.failure_window_ms = 1);
    }

    fn leave_a_mess_on_a_node(&self) {
        let script = self.cluster.scratch("mess.py");
        fs::write(&script, LEAVE_A_MESS).unwrap();
        let command = format!("python3 {}", script.display());
        let id = self.submit(Some(&command), |submission| submission.max_attempts = 1);
        // The master never registers, so even an exit with 0 fails the application.
        let ended = self.cluster.wait_for_state(&id.to_string(), "FAILED");
        assert!(ended["diagnostics"].as_str().unwrap().contains("status 0"), "{ended:#}");
    }
}

/// What `triply demo` runs: tasks that are still going when the leader dies.
fn run_tasks(cluster: &Cluster, job: &Job) -> Process {
    let task = r#": > "$0/task-$CONTAINER_ID"
        until [ -e "$0/go" ]; do sleep 0.1; done
        echo "hello from task $TRIPLY_TASK_INDEX""#;
    let folder = job.folder.to_str().unwrap();
    cluster.spawn(&["run", "-n", "4", "--memory", "256m", "--", "sh", "-c", task, folder])
}

#[test]
#[ignore = "scripts/test tenants"]
fn every_job_is_right_through_a_leader_kill_beside_an_unruly_tenant() {
    hadoop::leave_the_network();
    let hdfs = Hdfs::start(true);
    let cluster = cluster()
        .node_resources("memory=32G,vcores=32")
        .queues("queues.toml", QUEUES)
        // The tenant's masters fall silent, and their asks must outlast the test.
        .set("rm.cluster.master_expiry=1h")
        .start();

    let tenant = UnrulyTenant::new(&cluster);
    let hoarder = tenant.ask_for_absent_hosts();
    tenant.leave_a_mess_on_a_node();
    tenant.fail_again_and_again();
    tenant.ask_for_billions_and_never_collect_them();

    let job = Job::new(&cluster, "tasks");
    let run = run_tasks(&cluster, &job);
    job.wait_for_containers(4, &run);
    kill_leader(&cluster);
    job.signal("go");
    let mut lines = Vec::from_iter(run.wait().ok().lines().map(String::from));
    lines.sort();
    assert_eq!(lines, Vec::from_iter((0..4).map(|index| format!("hello from task {index}"))));

    let job = Job::new(&cluster, "spark");
    let submitter = spark::submit(Spark::new(&cluster), &job, "sum.py", "Cluster mode");
    job.wait_for_containers(2, &submitter);
    kill_leader(&cluster);
    job.finish(&submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();

    let job = Job::new(&cluster, "flink");
    let submitter = flink::submit(&Flink::new(&cluster), &job, "Application mode", "");
    job.wait_for_containers(1, &submitter);
    kill_leader(&cluster);
    job.finish(&submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();

    hdfs.serve(&cluster);
    let word_count = WordCount::submit(&cluster, &hdfs);
    word_count.wait_for_maps();
    kill_leader(&cluster);
    word_count.finish();

    let ours = applications(&cluster);
    assert_eq!(ours.len(), 4);
    for entry in ours {
        let entry = cluster.wait_for_state(entry["id"].as_str().unwrap(), "FINISHED");
        assert!(entry["final_status"] == "SUCCEEDED" && entry["attempts"] == 1, "{entry:#}");
    }
    assert!(cluster.nodes().iter().all(|node| cluster.is_alive(&node.id)));

    let waiting = tenant.api.details(hoarder).application.pending_containers;
    assert_eq!(waiting, UNSERVABLE_REQUESTS as u64, "the asks were open all along");
    cluster.run(&["app", "kill", &hoarder.to_string()]).ok();
    cluster.wait_for_state(&hoarder.to_string(), "KILLED");
    wait_until("the replicas to agree", || cluster.run(&["raft", "verify"]).succeeded());
}
