//! The early election: when the leader's process ends, its followers do not wait for their timers.
//!
//! A follower whose connection to the leader closes, and is then refused, drops its own lease on
//! that leader and asks for pre-votes. Others grant them only if they have dropped theirs, so one
//! mistaken follower cannot depose a healthy leader. Since leases can thus end early, no read may
//! rely on one.

use std::io::ErrorKind;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::raft::TransferLeaderRequest;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::internal::Empty;
use crate::node::Node;
use crate::peer::Lane;
use crate::types::{Types, Vote};
use crate::v1;

/// Each follower gets a turn this long, so that they do not split the vote.
const TURN: Duration = Duration::from_millis(15);
/// After the loss of a leader. From then on, the timers take over.
const RETRIES: u32 = 3;

pub(crate) async fn watch_leaders(node: &Node) {
    let mut views = node.raft.server_metrics();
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
                _ = node.raft.trigger().elect(true).await;
            }
            watch_leader(node, &view).await;
        };
        tokio::select! {
            () = watch => {}
            changed = views.wait_until(|now| differs(now, &view)) => if changed.is_err() { return },
        }
    }
}

/// The view also changes with every message from the leader, which must not restart the watch.
fn differs(now: &RaftServerMetrics<Types>, before: &RaftServerMetrics<Types>) -> bool {
    (now.vote, now.state, now.current_leader) != (before.vote, before.state, before.current_leader)
        || now.membership_config != before.membership_config
}

/// Never returns: the caller drops it when the vote or the membership changes.
async fn watch_leader(node: &Node, view: &RaftServerMetrics<Types>) {
    let leader = view.current_leader.filter(|&leader| leader != node.id());
    let Some(leader) = leader.and_then(|id| view.membership_config.get_node(&id)) else {
        return std::future::pending().await;
    };
    let heirs: Vec<_> =
        view.membership_config.voter_ids().filter(|&id| id != leader.folder_id).collect();
    loop {
        until_gone(node, leader).await;
        node.standing.lost(leader.folder_id);
        if let Some(place) = heirs.iter().position(|&id| id == node.id()) {
            let campaign = campaign(node, view.vote, place, heirs.len());
            _ = timeout(node.tuning.election_timeout, campaign).await;
        }
        sleep(node.tuning.election_timeout).await;
    }
}

async fn until_gone(node: &Node, leader: &v1::Replica) {
    // A dying process may close its connections a moment before its listener.
    let mut pause = Duration::from_millis(1);
    loop {
        let held_since = std::time::Instant::now();
        if let Ok(mut client) = node.peers.client(leader, Lane::Control) {
            _ = client.hold(Empty {}).await;
        }
        if held_since.elapsed() > node.tuning.election_timeout {
            pause = Duration::from_millis(1);
        }
        let probe = timeout(node.tuning.election_timeout, TcpStream::connect(&leader.peer_address));
        if matches!(probe.await, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused) {
            return;
        }
        sleep(pause).await;
        pause = (pause * 2).min(node.tuning.election_timeout);
    }
}

async fn campaign(node: &Node, old_vote: Vote, place: usize, heirs: usize) {
    for turn in 0.. {
        // Every turn, as the leader's last message may have been still on its way in.
        drop_lease(node, old_vote).await;
        if turn == 0 {
            // For the others to drop theirs.
            sleep(Duration::from_millis(1)).await;
        }
        if node.raft.with_raft_state(move |state| *state.vote_ref() == old_vote).await != Ok(true) {
            return;
        }
        if turn % heirs == place {
            _ = node.raft.trigger().elect(true).await;
        }
        sleep(TURN).await;
    }
}

/// A handover from the leader to itself does nothing on a follower but end the lease.
pub(crate) async fn drop_lease(node: &Node, vote: Vote) {
    let request = TransferLeaderRequest::new(vote, vote.leader_id.voted_for, None);
    _ = node.raft.handle_transfer_leader(request).await;
}
