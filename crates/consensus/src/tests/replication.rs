//! Writes, reads, elections and snapshots.

use std::time::Instant;

use futures::future::{join_all, try_join_all};

use super::*;
use crate::peer::Traffic;
use crate::{MAX_ENTRY_BYTES, Unavailable, early_election, internal as pb};

/// Timers so slow that only the early election can explain a change of leader.
fn without_timers() -> Tuning {
    Tuning { election_timeout: Duration::from_secs(60), ..Tuning::default() }
}

#[tokio::test]
async fn every_replica_reads_each_acknowledged_write() {
    let cluster = Cluster::of_three(Cluster::tuning()).await;
    for written in 1..=30 {
        cluster.write(format!("word{written}")).await;
        for name in cluster.running.keys() {
            assert_eq!(cluster.count(name).await, written);
        }
    }
}

#[tokio::test]
async fn a_leader_does_not_spin_on_a_follower_that_is_down() {
    let mut cluster = Cluster::of_three(Cluster::tuning()).await;
    let follower = cluster.follower().await;
    cluster.kill(&follower).await;
    cluster.write("unsent").await;

    let address = cluster.address(&follower, 7400);
    let port = eventually(async || tokio::net::TcpListener::bind(&address).await.ok()).await;
    // A spinning leader would make these calls within milliseconds. A slow host only spreads them.
    let began = Instant::now();
    for _call in 0..60 {
        timeout(TIMEOUT, port.accept()).await.expect("the leader gave up").unwrap();
    }
    assert!(began.elapsed() > Duration::from_secs(1), "60 calls in {:?}", began.elapsed());
}

#[tokio::test]
async fn a_follower_whose_disk_hangs_does_not_make_the_leaders_log_grow_for_ever() {
    let tuning = Tuning { append_timeout: Duration::from_secs(2), ..Cluster::tuning() };
    let cluster = Cluster::of_three(tuning).await;
    cluster.write("before").await;
    let follower = cluster.follower().await;
    let stalled = &cluster.local(&follower).folder.wal;
    let (resume, hang) = std::sync::mpsc::channel::<()>();
    stalled.append(Vec::new(), move |_| _ = hang.recv()).unwrap();
    let synced = stalled.indexes().end;

    // Snapshots come at their own pace, and each purges up to the one before.
    let mut written = 1;
    eventually(async || {
        written += 1;
        cluster.write(format!("word{written}")).await;
        sleep(Duration::from_millis(200)).await;
        (cluster.local(&cluster.leader().await).folder.wal.indexes().start > synced).then_some(())
    })
    .await;
    drop(resume);
    assert_eq!(cluster.count(&follower).await, written);
}

#[tokio::test]
async fn a_closed_port_brings_an_election_without_timers() {
    let mut cluster = Cluster::of_three(without_timers()).await;
    cluster.write("before").await;
    for name in cluster.running.keys() {
        cluster.count(name).await;
    }
    cluster.kill(&cluster.leader().await).await;
    let written = timeout(Duration::from_secs(40), cluster.write("after")).await;
    let views =
        cluster.running.values().map(|running| running.replica.runtime.local.metrics().to_string());
    assert!(written.is_ok(), "no leader took over: {:#?}", Vec::from_iter(views));
    assert_eq!(cluster.count(&cluster.follower().await).await, 2);
}

#[tokio::test]
async fn one_mistaken_follower_cannot_depose_a_healthy_leader() {
    let cluster = Cluster::of_three(without_timers()).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let local = cluster.local(&follower);
    for name in cluster.running.keys() {
        cluster.count(name).await;
    }
    let vote = local.metrics().vote;
    for round in 0..10 {
        early_election::drop_lease(local, vote).await;
        local.raft.trigger().elect(true).await.unwrap();
        // Time for the pre-vote, before a write renews the lease.
        sleep(Duration::from_millis(30)).await;
        cluster.replica(&leader).propose(|| format!("word{round}").into()).await.unwrap();
    }
    assert_eq!(local.metrics().vote, vote);
}

#[tokio::test]
async fn only_the_transfer_flag_of_the_next_term_overrides_a_lease() {
    let cluster = Cluster::of_three(without_timers()).await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let candidate = cluster.local(&follower);
    let leader = cluster.local(&leader);
    let term = leader.metrics().current_term;
    let is_granted = async |term, handover| {
        let request = pb::VoteRequest {
            vote: Some(pb::Vote { term, candidate: candidate.id(), elected: false }),
            last: Some(pb::LogId { term, index: 1000 }),
            pre_vote: false,
            handover,
        };
        let mut client = candidate.peers.client(&leader.me, Traffic::Control).unwrap();
        client.request_vote(request).await.unwrap().into_inner().granted
    };
    assert!(!is_granted(term + 1, false).await);
    assert!(!is_granted(term + 2, true).await, "another leader asked for that election");
    assert!(is_granted(term + 1, true).await);
}

#[tokio::test]
async fn a_leader_without_a_quorum_stops_being_active_and_fails_its_callers() {
    let mut cluster = Cluster::of_three(Cluster::tuning()).await;
    let leader = cluster.leader().await;
    let others: Vec<_> = cluster.running.keys().filter(|name| **name != leader).cloned().collect();
    for name in &others {
        cluster.kill(name).await;
    }
    let replica = cluster.replica(&leader).clone();
    let epoch = replica.leadership().borrow().epoch;
    assert!(replica.propose(|| "unheard".into()).await.is_err());
    assert_eq!(replica.read_barrier().await, Err(Unavailable::NoQuorum));
    assert!(!replica.is_active());
    assert_eq!(replica.members().await.spare_voters(), None);

    cluster.start(&others[0]).await.unwrap();
    cluster.write("heard").await;
    let now = replica.leadership().borrow().clone();
    assert!(now.role != Role::Leading || now.epoch > epoch);
}

#[tokio::test]
async fn the_largest_entries_replicate_in_order() {
    let cluster = Cluster::of_three(without_timers()).await;
    let leader = cluster.replica(&cluster.leader().await);
    let writes =
        (b'a'..b'd').map(|letter| leader.propose(move || vec![letter; MAX_ENTRY_BYTES].into()));
    assert_eq!(try_join_all(writes).await, Ok(vec![1, 2, 3]));
    assert_eq!(cluster.count(&cluster.follower().await).await, 3);

    let too_large = leader.propose(|| vec![0; MAX_ENTRY_BYTES + 1].into()).await;
    assert_eq!(too_large, Err(Unavailable::TooLarge(MAX_ENTRY_BYTES + 1)));
}

#[tokio::test]
#[ignore = "scripts/test operations"]
async fn the_largest_entries_bring_no_election_at_the_default_timers() {
    let cluster = Cluster::of_three(Tuning::default()).await;
    let term =
        || cluster.running.values().map(|r| r.replica.runtime.local.metrics().current_term).max();
    let before = term();
    // Enough for a snapshot, too.
    join_all((b'a'..b'k').map(|letter| cluster.write(vec![letter; MAX_ENTRY_BYTES]))).await;
    assert_eq!(cluster.count(&cluster.follower().await).await, 10);
    assert_eq!(term(), before);
}

#[tokio::test]
async fn a_replica_far_behind_catches_up_by_snapshot() {
    let mut cluster = Cluster::of_three(Cluster::tuning()).await;
    let behind = cluster.follower().await;
    cluster.kill(&behind).await;
    // Several chunks' worth.
    cluster.write(vec![b'x'; 3 << 20]).await;
    cluster.write_many("word", 70).await;
    for running in cluster.running.values() {
        eventually(async || running.replica.runtime.local.folder.wal.purged()).await;
    }
    cluster.start(&behind).await.unwrap();
    assert_eq!(cluster.count(&behind).await, 71);

    cluster.kill(&behind).await;
    cluster.start(&behind).await.unwrap();
    assert_eq!(cluster.count(&behind).await, 71);
}

#[tokio::test]
async fn bytes_bring_a_snapshot_too_and_a_restart_loses_nothing() {
    let snapshot_bytes = triply_text::ByteSize::kib(1);
    let mut cluster = Cluster::of_three(Tuning { snapshot_bytes, ..Cluster::tuning() }).await;
    cluster.write(vec![b'x'; 2000]).await;
    eventually(async || cluster.local("rm2").folder.snapshot.summary()).await;
    cluster.write("tail").await;
    for name in ["rm1", "rm2", "rm3"] {
        cluster.kill(name).await;
    }
    for name in ["rm2", "rm3"] {
        cluster.start(name).await.unwrap();
    }
    assert_eq!(cluster.count("rm2").await, 2);
}

#[tokio::test]
async fn an_entry_that_cannot_be_decoded_halts_the_replica() {
    let cluster = Cluster::of_three(without_timers()).await;
    let leader = cluster.leader().await;
    assert!(cluster.replica(&leader).propose(|| "gibberish".into()).await.is_err());
    assert_says(cluster.halted(&leader).await, "not a word");
}

#[tokio::test]
async fn a_spawned_proposal_commits_though_nobody_polls_it() {
    let cluster = Cluster::of_three(Cluster::tuning()).await;
    let leader = cluster.leader().await;
    let unpolled = cluster.replica(&leader).spawn_proposal(|| "first".into());
    eventually(async || (cluster.count(&leader).await == 1).then_some(())).await;
    cluster.write("second").await;
    assert_eq!((unpolled.await.unwrap(), cluster.count(&leader).await), (1, 2));
}
