//! What a snapshot on every replica adds to the slowest write.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use triply_consensus::v1::CheckpointRequest;
use triply_consensus::v1::raft_admin_client::RaftAdminClient;
use triply_net::tls::Role;
use triply_testkit::{Api, Cluster, wait_until};

use crate::Figure;
use crate::writes::slowest_write_ms;

/// For each replica to delete its old files, once it has written its snapshot.
const AFTERMATH: Duration = Duration::from_secs(5);

/// Each round is a spell with a snapshot, and then one without. They are equally long, because the
/// slowest write of a longer spell is slower even if nothing happens in it.
pub fn measure(
    cluster: &Cluster,
    api: &Api,
    rounds: usize,
    case: &str,
) -> anyhow::Result<[Figure; 2]> {
    let leader = cluster.daemon(&cluster.leader()).api;
    api.failover.servers().prefer(&leader);
    let (mut usual, mut added) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let began = Instant::now();
        let with = slowest_write_ms(api, || take_snapshots(cluster, api, &leader));
        let (spell, latest) = (began.elapsed(), snapshot_index(api, &leader));
        let without = slowest_write_ms(api, || sleep(spell));
        ensure!(snapshot_index(api, &leader) == latest, "the spell without a snapshot had one");
        usual.push(without);
        added.push(with - without);
    }
    Ok([
        Figure::median(format!("slowest write, {case}"), &usual, "ms"),
        Figure::median("  what a snapshot adds", &added, "ms").at_most(20.0),
    ])
}

fn take_snapshots(cluster: &Cluster, api: &Api, leader: &str) {
    let index = api.runtime.block_on(async {
        let channel =
            api.failover.tls().channel(leader, Role::Replica).expect("the address is valid");
        let answer = RaftAdminClient::new(channel).checkpoint(CheckpointRequest {}).await;
        answer.expect("the leader logs a checkpoint").into_inner().index
    });
    for replica in cluster.replicas() {
        wait_until("a snapshot", || snapshot_index(api, &replica.api) >= Some(index));
    }
    sleep(AFTERMATH);
}

fn snapshot_index(api: &Api, replica: &str) -> Option<u64> {
    Some(api.describe(replica).ok()?.snapshot?.index)
}
