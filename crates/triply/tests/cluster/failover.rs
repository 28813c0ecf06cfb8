//! Replicas die, freeze and fall behind while jobs run.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use triply_consensus::v1::Role;
use triply_proto::v1::*;
use triply_testkit::{Api, Cluster, Daemon, Signal, wait_for, wait_until};

use crate::cluster;
use crate::tasks::GatedJob;

fn others(cluster: &Cluster, id: &str) -> Vec<String> {
    cluster.replicas().into_iter().map(|replica| replica.id).filter(|other| other != id).collect()
}

/// The applications in one replica's own copy of the state.
fn known_to(api: &Api, address: &str) -> BTreeSet<ApplicationId> {
    let own = api.call_at(address, ListApplicationsRequest { stale: true, ..Default::default() });
    own.into_iter().flat_map(|list| list.applications).map(|report| report.id).collect()
}

fn wait_for_agreement(cluster: &Cluster, api: &Api) -> BTreeSet<ApplicationId> {
    wait_for("every replica to hold the same applications", || {
        let agreed: BTreeSet<_> = api.applications().into_iter().map(|report| report.id).collect();
        cluster.replicas().iter().all(|rm| known_to(api, &rm.api) == agreed).then_some(agreed)
    })
}

#[test]
fn every_task_runs_exactly_once_through_repeated_leader_kills() {
    const TASKS: usize = 24;
    let cluster = cluster().node_resources("memory=1g,vcores=8").start();
    let job = GatedJob::start(&cluster, TASKS, &[]);
    for round in 0..7 {
        let batch = 3 * round..3 * (round + 1);
        job.wait_for_starts(batch.end);
        assert!(job.starts().len() < TASKS || round > 4, "more tasks run than there is room for");
        let leader = cluster.leader();
        job.release(job.starts()[batch].iter().map(|(index, _)| *index));
        // Each round the kill lands elsewhere among the exits, reports, grants and launches.
        thread::sleep(Duration::from_millis(25) * round as u32);
        cluster.kill(&leader);
        assert_ne!(cluster.leader(), leader);
        cluster.restart(&leader);
    }
    job.finish_undisturbed(&cluster);
    let api = cluster.api();
    wait_until("the nodes to be empty", || api.nodes().iter().all(|n| n.allocated.is_zero()));
}

#[test]
fn nothing_acknowledged_is_lost_when_every_replica_is_killed() {
    let cluster = cluster().node_resources("memory=1g,vcores=8").start();
    let job = GatedJob::start(&cluster, 10, &[]);
    job.wait_for_starts(3);

    let api = cluster.api();
    let acknowledged: Vec<_> = thread::scope(|scope| {
        let (acknowledge, acknowledgements) = mpsc::channel();
        let api = &api;
        scope.spawn(move || (0..60).try_for_each(|_| acknowledge.send(api.submit(None))));
        let before: Vec<_> = acknowledgements.iter().take(20).collect();
        let replicas = cluster.replicas();
        replicas.iter().for_each(|replica| cluster.signal(&replica.id, Signal::SIGKILL));
        // These tasks end while there is nobody to tell.
        job.release(job.starts()[..2].iter().map(|(index, _)| *index));
        wait_until("them to die", || replicas.iter().all(|rm| !cluster.is_alive(&rm.id)));
        replicas.iter().for_each(|replica| cluster.restart(&replica.id));
        before.into_iter().chain(acknowledgements).collect()
    });

    let distinct = BTreeSet::from_iter(acknowledged);
    assert_eq!(distinct.len(), 60, "an id was issued twice");
    assert!(wait_for_agreement(&cluster, &api).is_superset(&distinct));
    job.finish_undisturbed(&cluster);
}

#[test]
fn a_frozen_leader_is_replaced_and_does_no_harm_when_it_wakes() {
    // By the time it wakes, its own timers say that every node and master has expired.
    let (expiry, freeze) = ("20s", Duration::from_secs(30));
    let cluster = cluster()
        .node_resources("memory=1g,vcores=8")
        .set(&format!("rm.cluster.node_expiry={expiry}"))
        .set(&format!("rm.cluster.master_expiry={expiry}"))
        .start();
    let job = GatedJob::start(&cluster, 12, &[]);
    job.wait_for_starts(3);
    let (api, frozen) = (cluster.api(), cluster.daemon(&cluster.leader()));
    api.failover.servers().prefer(&frozen.api);
    let mut ids = vec![api.submit(None)];
    let frozen_term = api.describe(&frozen.api).unwrap().term;

    cluster.freeze(&frozen.id);
    let freeze = thread::spawn(move || thread::sleep(freeze));
    ids.push(api.submit(None));
    assert_ne!(cluster.leader(), frozen.id);
    let running = job.starts();
    job.release(running.iter().map(|(index, _)| *index));
    job.wait_for_starts(running.len() + 1);
    freeze.join().unwrap();
    cluster.thaw(&frozen.id);

    let awake = wait_for("it to answer", || api.describe(&frozen.api).ok());
    assert!(awake.role() != Role::Leader || awake.term > frozen_term, "{awake:?}");
    api.failover.servers().prefer(&frozen.api);
    assert_eq!(api.details(ids[1]).application.id, ids[1], "it answered from its old state");
    ids.push(api.submit(None));
    assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
    assert_eq!(wait_for_agreement(&cluster, &api).len(), 4);
    for node in api.nodes() {
        assert_eq!(node.state(), NodeState::Running);
        assert!(node.allocated.fits_in(&node.capacity, false), "{node:?}");
    }
    job.finish_undisturbed(&cluster);
}

#[test]
fn a_node_whose_heartbeats_a_follower_relays_lives_takes_orders_and_is_missed() {
    const EXPIRY_MS: u64 = 20_000;
    let cluster = cluster().nodes(1).set(&format!("rm.cluster.node_expiry={EXPIRY_MS}ms")).start();
    let api = cluster.api();
    // This counts the heartbeats that reach the leader one by one, at the replica that they came to.
    let routed_by = |replica: &Daemon| {
        cluster.http(&replica.id).metric("triply_call_duration_seconds_count{method=\"Heartbeat\"}")
    };
    let serving = cluster.replicas().into_iter().find(|it| routed_by(it).is_some()).unwrap();
    cluster.lead_with(&others(&cluster, &serving.id)[0]);

    let heard_ms = || api.nodes()[0].last_heard_ms;
    let first_ms = wait_for("the leader to hear the node", heard_ms);
    let routed = || cluster.replicas().iter().filter_map(routed_by).sum::<u64>();
    wait_until("the leader to hear the node with no heartbeat forwarded", || {
        let before = routed();
        // Twice, since a forwarded heartbeat is counted only after the leader has heard it.
        for _ in 0..2 {
            let last_ms = wait_for("the time of a heartbeat", heard_ms);
            wait_until("a later one", || heard_ms() > Some(last_ms + 1000));
        }
        routed() == before
    });
    wait_until("its expiry to pass", || heard_ms() > Some(first_ms + EXPIRY_MS));
    let id = api.submit(Some("sleep 600"));
    wait_until("the node to start a master", || {
        api.details(id).attempts.iter().any(|attempt| attempt.state() == AttemptState::Launched)
    });
    assert_eq!(cluster.log(&cluster.leader()).matches("has fallen silent").count(), 0);

    cluster.kill("nm1");
    wait_until("the node to be lost", || api.nodes()[0].state() == NodeState::Lost);
}

#[test]
fn a_leader_without_its_peers_acknowledges_nothing_and_says_so() {
    let cluster = cluster().nodes(1).start();
    let job = GatedJob::start(&cluster, 2, &[]);
    let (api, alone) = (cluster.api(), cluster.daemon(&cluster.leader()));
    let (draft, peers) = (api.draft(None), others(&cluster, &alone.id));

    peers.iter().for_each(|peer| cluster.freeze(peer));
    let refusal = api.call_at(&alone.api, draft.clone()).unwrap_err();
    assert!(triply_net::failover::is_retryable(&refusal), "{refusal}");
    wait_until("it to stop calling itself leader", || {
        api.describe(&alone.api).is_ok_and(|report| report.role() != Role::Leader)
    });
    let fresh_read = api.call_at(&alone.api, GetClusterRequest { stale: false });
    assert!(fresh_read.is_err_and(|refusal| triply_net::failover::is_retryable(&refusal)));
    assert!(!known_to(&api, &alone.api).contains(&draft.id));

    // Its peers move on without it, and then it must give way to what they decided.
    cluster.freeze(&alone.id);
    peers.iter().for_each(|peer| cluster.thaw(peer));
    let later = api.submit(None);
    cluster.thaw(&alone.id);
    assert!(later > draft.id);
    assert!(wait_for_agreement(&cluster, &api).contains(&later));
    job.finish_undisturbed(&cluster);
}

#[test]
#[ignore = "scripts/test operations"]
fn a_leader_cut_off_from_its_peers_but_not_from_clients_gives_way() {
    let cluster = cluster().start_on_hosts();
    let (api, job) = (cluster.api(), GatedJob::start(&cluster, 4, &[]));
    job.wait_for_starts(4);
    let alone = cluster.daemon(&cluster.leader());
    let host = Cluster::host(&alone.id);
    let peers = others(&cluster, &alone.id).into_iter().map(|peer| Cluster::host(&peer));
    let links: Vec<_> = peers.flat_map(|peer| [(host, peer), (peer, host)]).collect();
    let before = api.submit(None);

    cluster.network().cut(&links, 100).unwrap();
    assert!(api.call_at(&alone.api, NewApplicationRequest {}).is_err(), "it issued an id alone");
    assert_ne!(api.describe(&alone.api).unwrap().role(), Role::Leader);
    api.failover.servers().prefer(&alone.api);
    let during = api.submit(None);
    job.finish_undisturbed(&cluster);
    assert!(!known_to(&api, &alone.api).contains(&during), "the cut let something through");

    cluster.network().heal().unwrap();
    let after = api.submit(None);
    assert!(before < during && during < after);
    assert_eq!(wait_for_agreement(&cluster, &api).len(), 4);
}

#[test]
fn a_replica_that_is_far_behind_catches_up_by_snapshot_and_can_lead() {
    let cluster = cluster().nodes(1).set("rm.raft.snapshot_entries=20").start();
    let job = GatedJob::start(&cluster, 2, &[]);
    let api = cluster.api();
    let behind = others(&cluster, &cluster.leader()).remove(0);
    cluster.kill(&behind);
    let submitted: BTreeSet<_> = (0..100).map(|_| api.submit(None)).collect();

    cluster.restart(&behind);
    assert!(wait_for_agreement(&cluster, &api).is_superset(&submitted));
    assert!(cluster.log(&behind).contains("catching up by snapshot"));
    cluster.run(&["raft", "transfer", &behind]).ok();
    job.finish_undisturbed(&cluster);
}
