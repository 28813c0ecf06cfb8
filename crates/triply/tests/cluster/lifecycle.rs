//! What happens to applications, containers and nodes when something other than a replica fails.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::unistd::Pid;
use triply_proto::exit_status::ABORTED;
use triply_proto::v1::*;
use triply_testkit::{Api, Builder, Cluster, processes, wait_for, wait_until};

use crate::cluster;
use crate::tasks::GatedJob;

fn small() -> Builder {
    cluster().replicas(1).nodes(1)
}

fn wait_for_end(api: &Api, id: ApplicationId) -> ApplicationReport {
    let report = || Some(api.details(id).application);
    wait_for(&format!("{id} to end"), || report().filter(|report| report.finished_ms.is_some()))
}

fn wait_for_empty_nodes(api: &Api) {
    wait_until("the nodes to be empty", || api.nodes().iter().all(|n| n.allocated.is_zero()));
}

/// Waits until `app why` gives all these words, while the application is still unstarted.
fn wait_for_reason(cluster: &Cluster, id: &str, words: &[&str]) {
    let mut reason = String::new();
    wait_until(&format!("a reason with {words:?}"), || {
        let now = cluster.run(&["app", "why", id]).ok();
        if now != reason {
            eprintln!("{now}");
            reason = now;
        }
        words.iter().all(|word| reason.contains(word))
    });
    assert_eq!(cluster.application(id)["state"], "ACCEPTED");
}

#[test]
fn a_failed_master_gets_new_attempts_up_to_its_limit() {
    let cluster = small().start();
    let (api, attempts) = (cluster.api(), cluster.scratch("attempts"));
    let mut request = api.draft(Some(&format!("echo x >> {}; exit 7", attempts.display())));
    request.submission.max_attempts = 3;
    api.call(request.clone()).unwrap();

    let report = wait_for_end(&api, request.id);
    assert_eq!((report.state(), report.attempt.id.number), (ApplicationState::Failed, 3));
    assert!(report.diagnostics.contains(" 7"), "{}", report.diagnostics);
    assert_eq!(fs::read_to_string(attempts).unwrap(), "x\nx\nx\n");
    wait_for_empty_nodes(&api);
}

#[test]
fn kill_works_in_every_state() {
    let cluster = small().node_resources("memory=2g").start();
    let api = cluster.api();
    let running = GatedJob::start(&cluster, 2, &[]);
    running.wait_for_starts(2);
    let unregistered = api.submit(Some("sleep 600"));
    wait_until("a launch", || {
        api.details(unregistered).application.attempt.state() == AttemptState::Launched
    });
    let mut waiting = api.draft(Some("sleep 600"));
    waiting.submission.master_size.memory_mb = 2048;
    api.call(waiting.clone()).unwrap();

    let ids = [waiting.id, unregistered, api.submit(None), running.report(&cluster).id];
    // The second kill finds the application over, and is no error.
    for id in ids.iter().chain(&ids).map(ToString::to_string) {
        cluster.run(&["app", "kill", &id]).ok();
        assert_eq!(cluster.wait_for_state(&id, "KILLED")["final_status"], "KILLED");
    }
    assert_eq!(running.run.wait().code, Some(1));
    wait_for_empty_nodes(&api);
    for (_, pid) in running.starts() {
        assert!(!processes::is_alive(Pid::from_raw(pid)), "capacity returned before {pid} ended");
    }
}

#[test]
fn a_silent_master_and_an_unused_grant_expire() {
    let cluster = small().set("rm.cluster.master_expiry=8s").set("rm.cluster.grant_expiry=2s");
    let cluster = cluster.start();
    let api = cluster.api();
    let (id, token) = api.become_master();
    let ask = Ask { size: Resources::new(256, 1), count: 1, ..Default::default() };
    let mut call = AllocateRequest { asks: vec![ask], wait_ms: 500, ..Default::default() };
    let expired = wait_for("the grant to expire", || {
        call.sequence += 1;
        let mut response = api.call_as(&token, call.clone()).unwrap();
        (call.cursor, call.asks) = (response.cursor, Vec::new());
        response.completed.pop()
    });
    assert_eq!(expired.exit.status, ABORTED, "{expired:?}");
    wait_for_empty_nodes(&api);

    let report = wait_for_end(&api, id);
    assert_eq!(report.state(), ApplicationState::Failed);
    assert!(report.diagnostics.contains("was silent"), "{}", report.diagnostics);
}

#[test]
fn a_lost_nodes_tasks_run_elsewhere_and_its_orphans_end_when_it_returns() {
    let cluster =
        cluster().replicas(1).node_resources("memory=1g").set("rm.cluster.node_expiry=8s");
    let cluster = cluster.start();
    let (api, job) = (cluster.api(), GatedJob::start(&cluster, 5, &[]));
    job.wait_for_starts(5);
    let master_at = job.report(&cluster).attempt.master_node.unwrap().api;
    let lost = cluster.nodes().into_iter().find(|node| node.api != master_at).unwrap();
    let report = || api.nodes().into_iter().find(|node| node.addresses.api == lost.api).unwrap();
    let (first_starts, orphans) = (job.starts(), report().containers as usize);
    let alive = || first_starts.iter().filter(|(_, pid)| processes::is_alive(Pid::from_raw(*pid)));

    cluster.freeze(&lost.id);
    wait_until("the node to be lost", || report().state() == NodeState::Lost);
    assert!(report().allocated.is_zero());
    assert_eq!(alive().count(), 5);
    cluster.thaw(&lost.id);
    job.wait_for_starts(5 + orphans);
    wait_until("the orphans to end", || alive().count() == 5 - orphans);
    job.finish();
    assert_eq!(report().state(), NodeState::Running);
    assert_eq!(job.report(&cluster).attempt.id.number, 1);
}

#[test]
fn a_job_without_nodes_says_so_and_starts_when_one_comes() {
    let cluster = small().start();
    cluster.terminate("nm1");
    let id = cluster.submit(&["--", "true"]);
    wait_for_reason(&cluster, &id, &["0 of 1 nodes are usable", "1 shut down"]);
    cluster.restart("nm1");
    assert_eq!(cluster.wait_for_state(&id, "FINISHED")["final_status"], "SUCCEEDED");
}

#[test]
fn a_job_with_only_unhealthy_nodes_says_so_and_starts_when_one_recovers() {
    let dir = tempfile::tempdir().unwrap();
    let (script, verdict) = (dir.path().join("health"), dir.path().join("health.says"));
    fs::write(&script, "#!/bin/sh\ncat \"$0.says\"\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(&verdict, "ERROR the fan has stopped\n").unwrap();
    let script = format!("nm.health.script={}", script.display());
    let cluster = cluster().replicas(1).set(&script).set("nm.health.interval=200ms").start();
    let api = cluster.api();
    wait_until("bad health", || api.nodes().iter().all(|n| n.state() == NodeState::Unhealthy));

    let id = cluster.submit(&["--", "true"]);
    wait_for_reason(&cluster, &id, &["2 unhealthy", "the fan has stopped"]);
    fs::write(&verdict, "fine\n").unwrap();
    assert_eq!(cluster.wait_for_state(&id, "FINISHED")["final_status"], "SUCCEEDED");
}

#[test]
fn a_job_in_a_full_queue_says_so_and_starts_when_there_is_room() {
    let queues = triply_hadoop::client_conf::document(
        [
            ("root.queues", "small,other"),
            ("root.small.capacity", "25"),
            ("root.small.maximum-capacity", "25"),
            ("root.other.capacity", "75"),
            ("maximum-am-resource-percent", "1"),
        ]
        .map(|(key, value)| (format!("yarn.scheduler.capacity.{key}"), value)),
    );
    let cluster = small().node_resources("memory=4g").queues("capacity-scheduler.xml", &queues);
    let cluster = cluster.start();
    let filler = GatedJob::start(&cluster, 8, &["--queue", "small"]);
    wait_until("the queue to fill", || filler.report(&cluster).allocated.memory_mb > 768);

    let id = cluster.submit(&["--queue", "small", "--memory", "256m", "--", "true"]);
    wait_for_reason(&cluster, &id, &["root.small", "maximum", "1 GiB"]);
    cluster.run(&["app", "kill", &filler.report(&cluster).id.to_string()]).ok();
    assert_eq!(cluster.wait_for_state(&id, "FINISHED")["final_status"], "SUCCEEDED");
}

#[test]
fn a_new_cluster_serves_its_first_call_at_the_newest_feature_level() {
    let cluster = cluster().nodes(0).start();
    let answer = cluster.api().call(GetClusterRequest::default()).unwrap();
    assert_eq!(answer.feature_level, triply_state::FEATURE_LEVEL);

    // It was never at a lower one.
    cluster.kill("rm1");
    let config = cluster.daemon("rm1").config;
    let log = cluster.run(&["raft", "log", config.to_str().unwrap()]).ok();
    assert!(!log.contains("Begin") && !log.contains("RaiseFeatureLevel"), "{log}");
}

#[test]
fn a_master_hears_that_a_draining_node_has_been_evicted() {
    let cluster = small().start();
    let api = cluster.api();
    let (_, token) = api.become_master();
    let ask = Ask { size: Resources::new(256, 1), count: 1, ..Default::default() };
    let mut call = AllocateRequest { asks: vec![ask], wait_ms: 500, ..Default::default() };
    let mut allocate = || {
        call.sequence += 1;
        let response = api.call_as(&token, call.clone()).unwrap();
        (call.cursor, call.asks) = (response.cursor, Vec::new());
        response
    };
    let node = wait_for("a grant", || allocate().granted.pop()).node.id.to_string();
    for (options, state) in
        [(&[][..], NodeState::Decommissioning), (&["--evict"], NodeState::Decommissioned)]
    {
        cluster.run(&[&["node", "drain", &node], options].concat()).ok();
        assert_eq!(wait_for("news of the node", || allocate().updated_nodes.pop()).state(), state);
    }
}
