//! The early election: when the leader's process ends, its followers do not wait for their timers.
//!
//! A follower whose connection to the leader closes, and is then refused, drops its own lease on
//! that leader and asks for pre-votes. Others grant them only if they have dropped theirs, so one
//! mistaken follower cannot depose a healthy leader. Since leases can thus end early, no read may
//! rely on one.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::raft::TransferLeaderRequest;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::internal::Empty;
use crate::local::LocalReplica;
use crate::peer::Traffic;
use crate::types::{Types, Vote};
use crate::v1;

/// The followers campaign in turns of this length, so that they do not split the vote.
const TURN: Duration = Duration::from_millis(15);
/// How often an early election that gave no leader is retried. After that, the timers take over.
const RETRIES: u32 = 3;

type View = RaftServerMetrics<Types>;

/// Returns only when Raft stops.
pub(crate) async fn watch_leaders(local: &LocalReplica) {
    let mut views = local.raft.server_metrics();
    // A replica that has had no leader since it started leaves the election to the timers.
    let mut retries = RETRIES;
    loop {
        let view = views.borrow_and_update().clone();
        if view.current_leader.is_some() {
            retries = 0;
        }
        let watch = async {
            // The vote may split, or a candidate with a shorter log may unseat the winner, which is
            // then a follower. So every voter retries. The waits double, because where a sync
            // outlasts the wait, each retry cuts off the election before it.
            while view.current_leader.is_none() && retries < RETRIES {
                sleep(TURN.mul_f64(rand::random_range(6.0..16.0)) * (1 << retries)).await;
                retries += 1;
                request_pre_votes(local).await;
            }
            watch_leader(local, &view).await;
        };
        tokio::select! {
            () = watch => {}
            changed = views.wait_until(|now| differs(now, &view)) => if changed.is_err() { return },
        }
    }
}

/// The view also changes with every message from the leader, which must not restart the watch.
fn differs(now: &View, before: &View) -> bool {
    (now.vote, now.state, now.current_leader) != (before.vote, before.state, before.current_leader)
        || now.membership_config != before.membership_config
}

/// Never returns: the caller drops it when the vote or the membership changes.
async fn watch_leader(local: &LocalReplica, view: &View) {
    let leader = view.current_leader.filter(|&leader| leader != local.id());
    let Some(leader) = leader.and_then(|id| view.membership_config.get_node(&id)) else {
        return std::future::pending().await;
    };
    let candidates: Vec<_> =
        view.membership_config.voter_ids().filter(|&id| id != leader.folder_id).collect();
    loop {
        until_port_closes(local, leader).await;
        local.leadership.forget_leader();
        if let Some(place) = candidates.iter().position(|&id| id == local.id()) {
            let campaign = campaign(local, view.vote, place, candidates.len());
            _ = timeout(local.tuning.election_timeout, campaign).await;
        }
        sleep(local.tuning.election_timeout).await;
    }
}

/// Returns once the leader's host refuses a connection. A silent host is left to the timers.
async fn until_port_closes(local: &LocalReplica, leader: &v1::Replica) {
    const FIRST_PAUSE: Duration = Duration::from_millis(1);
    let election_timeout = local.tuning.election_timeout;
    // A dying process may close its connections a moment before its listener, so the first probes
    // come quickly.
    let mut pause = FIRST_PAUSE;
    loop {
        let connected_at = Instant::now();
        until_disconnected(local, leader).await;
        if connected_at.elapsed() > election_timeout {
            pause = FIRST_PAUSE;
        }
        let probe = timeout(election_timeout, TcpStream::connect(&leader.peer_address)).await;
        if matches!(probe, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused) {
            return;
        }
        sleep(pause).await;
        pause = (pause * 2).min(election_timeout);
    }
}

async fn until_disconnected(local: &LocalReplica, leader: &v1::Replica) {
    if let Ok(mut client) = local.peers.client(leader, Traffic::Control) {
        // This call is never answered, so it ends only with the connection.
        _ = client.hold(Empty {}).await;
    }
}

/// Asks for pre-votes in every turn that is this replica's, until its vote changes.
async fn campaign(local: &LocalReplica, old_vote: Vote, place: usize, candidates: usize) {
    drop_lease(local, old_vote).await;
    // Gives the other followers a moment to drop theirs.
    sleep(Duration::from_millis(1)).await;
    for turn in 0.. {
        let unchanged = local.raft.with_raft_state(move |state| *state.vote_ref() == old_vote);
        if unchanged.await != Ok(true) {
            return;
        }
        if turn % candidates == place {
            request_pre_votes(local).await;
        }
        sleep(TURN).await;
    }
}

/// openraft goes on to a real election if a quorum grants them. On an observer it does nothing.
async fn request_pre_votes(local: &LocalReplica) {
    let pre_vote = true;
    _ = local.raft.trigger().elect(pre_vote).await;
}

/// Ends this follower's lease on the leader of `vote`, for the rest of that term.
///
/// openraft has no call for this. But a follower that is told of a transfer to anyone but itself
/// does exactly that and no more, so this feigns a transfer from the leader to the leader.
pub(crate) async fn drop_lease(local: &LocalReplica, vote: Vote) {
    let request = TransferLeaderRequest::new(vote, vote.leader_id.voted_for, None);
    _ = local.raft.handle_transfer_leader(request).await;
}
