//! The commands that the leader issues unasked: starting the state, raising its feature level,
//! forgetting nodes and rolling keys.

use triply_model::time::ClusterTime;
use triply_proto::store::command::Kind;
use triply_proto::store::{
    ActivateKey, Begin, CreateCluster, ForgetNodes, IntroduceKey, MasterKey, QueueConfig,
    RaiseFeatureLevel, Settings, StoredHostLists,
};
use triply_state::{Cluster, FEATURE_LEVEL};

/// Longer than a live node can stay silent, so that every node has a key before it signs.
const KEY_NOTICE_MS: u64 = 15 * 60 * 1000;
const NODES_FORGOTTEN_AT_ONCE: usize = 1000;

/// What a new cluster starts with, from the files of its first leader. No later leader's count.
#[derive(Clone, Debug, Default)]
pub struct InitialConfig {
    pub settings: Settings,
    pub queues: Option<QueueConfig>,
    pub host_lists: StoredHostLists,
}

impl InitialConfig {
    /// The next command that is due, if any is. Each is harmless if it is applied twice.
    ///
    /// `common_level` is the highest feature level that every member is known to support.
    pub fn next_command(
        &self,
        cluster: &Cluster,
        raft_cluster_id: u64,
        common_level: Option<u32>,
        now: ClusterTime,
        random: impl FnMut() -> [u8; 32],
    ) -> Option<Kind> {
        if cluster.raft_cluster_id().is_none() {
            let begin = begin(raft_cluster_id, self.settings.clone(), random);
            let begin = Begin { queues: self.queues.clone(), ..begin };
            // A new cluster starts at this build's level, unless a member is known to be older.
            let feature_level = common_level.unwrap_or(FEATURE_LEVEL);
            if feature_level < 2 {
                return Some(Kind::Begin(Box::new(begin)));
            }
            let host_lists = self.host_lists.clone();
            return Some(Kind::CreateCluster(Box::new(CreateCluster {
                begin,
                feature_level,
                host_lists,
            })));
        }
        if cluster.raft_cluster_id() != Some(raft_cluster_id) {
            return Some(Kind::Begin(Box::new(begin(
                raft_cluster_id,
                cluster.settings().clone(),
                random,
            ))));
        }
        if let Some(level) = common_level.filter(|level| *level > cluster.feature_level()) {
            return Some(Kind::RaiseFeatureLevel(RaiseFeatureLevel { level }));
        }
        roll_keys(cluster, now, random).or_else(|| forget_nodes(cluster, now))
    }
}

fn begin(raft_cluster_id: u64, settings: Settings, mut random: impl FnMut() -> [u8; 32]) -> Begin {
    let [a, b, c, d, e, f, ..] = random();
    // Positive, and far from wrapping: a stock node takes a key id only once.
    let key = MasterKey { id: i32::from_be_bytes([0, a, b, c]), secret: random().to_vec().into() };
    Begin { raft_cluster_id, key, random: u32::from_be_bytes([0, d, e, f]), settings, queues: None }
}

fn roll_keys(
    cluster: &Cluster,
    now: ClusterTime,
    mut random: impl FnMut() -> [u8; 32],
) -> Option<Kind> {
    let (keys, roll_ms) = (cluster.keys(), cluster.settings().key_roll_ms);
    let waited_ms = now.ms_since(keys.changed());
    let notice_ms = KEY_NOTICE_MS.min(roll_ms / 2);
    match keys.next() {
        Some(next) if waited_ms >= notice_ms => {
            Some(Kind::ActivateKey(ActivateKey { id: next.id }))
        }
        None if waited_ms >= roll_ms - notice_ms => {
            let (after, secret) = (keys.signing().id, random().to_vec().into());
            Some(Kind::IntroduceKey(IntroduceKey { after, secret }))
        }
        _ => None,
    }
}

fn forget_nodes(cluster: &Cluster, now: ClusterTime) -> Option<Kind> {
    let due = cluster.nodes_to_forget(now).take(NODES_FORGOTTEN_AT_ONCE);
    let nodes: Vec<_> = due.map(|number| number.0).collect();
    (!nodes.is_empty()).then_some(Kind::ForgetNodes(ForgetNodes { nodes }))
}
