//! What a follower has heard from idle nodes, and has yet to tell the leader.

use std::collections::BTreeMap;
use std::mem::take;

use parking_lot::Mutex;
use prost::Message;
use triply_model::time::SteadyTime;
use triply_proto::store::{HeardNode, HeardNodes};

/// Heartbeats are accepted for this long after the start of a round that succeeded. So the leader
/// is known to be in reach, and this replica's state is no older than this.
const OPEN_MS: u64 = 2000;
/// `NODES_PER_BATCH` of this size stay within gRPC's usual 4 MiB.
const NODE_BYTES: usize = 32 << 10;
const NODES_PER_BATCH: usize = 100;

/// The host empties it in rounds: [`Self::take`], deliver, pass a read barrier, [`Self::confirm`].
#[derive(Default)]
pub struct Relay(Mutex<State>);

#[derive(Default)]
struct State {
    nodes: BTreeMap<u32, HeardNode>,
    open_until: SteadyTime,
}

impl Relay {
    /// Returns whether it was accepted.
    pub(crate) fn offer(&self, node: HeardNode, now: SteadyTime) -> bool {
        let is_small = node.encoded_len() <= NODE_BYTES;
        let mut state = self.0.lock();
        let is_accepted = is_small && now < state.open_until;
        if is_accepted {
            state.nodes.insert(node.number, node);
        }
        is_accepted
    }

    /// All that has gathered. The last batch may be empty, so that every round tests the route.
    pub fn take(&self) -> Vec<HeardNodes> {
        let mut nodes = take(&mut self.0.lock().nodes).into_values();
        let batches = 0..=nodes.len() / NODES_PER_BATCH;
        batches
            .map(|_| HeardNodes { nodes: nodes.by_ref().take(NODES_PER_BATCH).collect() })
            .collect()
    }

    /// The round that `began` then has succeeded.
    pub fn confirm(&self, began: SteadyTime) {
        self.0.lock().open_until = began + OPEN_MS;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(relay: &Relay, number: u32, now_ms: u64) -> bool {
        relay.offer(HeardNode { number, ..HeardNode::default() }, SteadyTime(now_ms))
    }

    #[test]
    fn it_is_open_only_just_after_a_round_has_succeeded() {
        let relay = Relay::default();
        assert!(!offer(&relay, 1, 0));
        relay.confirm(SteadyTime(5000));
        assert_eq!([6999, 7000].map(|now_ms| offer(&relay, 1, now_ms)), [true, false]);
    }

    #[test]
    fn each_node_is_told_once_and_batches_are_bounded() {
        let relay = Relay::default();
        relay.confirm(SteadyTime(0));
        assert!((0..500).all(|call| offer(&relay, call % 250, 0)));
        let sizes = || Vec::from_iter(relay.take().iter().map(|batch| batch.nodes.len()));
        assert_eq!((sizes(), sizes()), (vec![100, 100, 50], vec![0]));
        let large =
            HeardNode { applications: vec![Default::default(); 9000], ..Default::default() };
        assert!(!relay.offer(large, SteadyTime(0)));
    }
}
