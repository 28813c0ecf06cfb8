//! Bringing the state in line with what the leader was started with, and rolling its keys.

use triply_proto::store::command::Kind;
use triply_proto::store::{
    ActivateKey, Begin, CreateCluster, IntroduceKey, RaiseFeatureLevel, Settings,
};
use triply_proto::v1::{MasterKey, QueueConfig};
use triply_state::{Cluster, FEATURE_LEVEL};

/// Longer than a live node can stay silent, so that every node has a key before it signs.
const KEY_NOTICE_MS: u64 = 15 * 60 * 1000;

/// What a replica wants of the state while it leads.
#[derive(Clone, Debug, Default)]
pub struct Intent {
    pub settings: Settings,
    pub initial_queues: Option<QueueConfig>,
}

impl Intent {
    /// The next command that is due, if any is. Each is harmless if it is applied twice.
    ///
    /// `common_level` is the highest feature level that every member is known to support.
    pub fn next_command(
        &self,
        cluster: &Cluster,
        raft_cluster_id: u64,
        common_level: Option<u32>,
        wall_ms: u64,
        mut random: impl FnMut() -> [u8; 32],
    ) -> Option<Kind> {
        if cluster.raft_cluster_id() != Some(raft_cluster_id) {
            let [a, b, c, d, e, f, ..] = random();
            // Positive, and far from wrapping: a stock node takes a key id only once.
            let key = MasterKey {
                id: i32::from_be_bytes([0, a, b, c]),
                secret: random().to_vec().into(),
            };
            let begin = Begin {
                raft_cluster_id,
                key,
                random: u32::from_be_bytes([0, d, e, f]),
                settings: self.settings.clone(),
                queues: self.initial_queues.clone(),
            };
            // A new cluster starts at this build's level, unless a member is known to be older.
            let feature_level = common_level.unwrap_or(FEATURE_LEVEL);
            if cluster.raft_cluster_id().is_none() && feature_level > 1 {
                return Some(Kind::CreateCluster(CreateCluster { begin, feature_level }));
            }
            return Some(Kind::Begin(begin));
        }
        if *cluster.settings() != self.settings {
            return Some(Kind::Configure(self.settings.clone()));
        }
        if let Some(level) = common_level.filter(|level| *level > cluster.feature_level()) {
            return Some(Kind::RaiseFeatureLevel(RaiseFeatureLevel { level }));
        }

        let keys = cluster.keys();
        let waited_ms = wall_ms.saturating_sub(keys.changed_ms());
        let notice_ms = KEY_NOTICE_MS.min(self.settings.key_roll_ms / 2);
        match keys.next() {
            Some(next) => {
                (waited_ms >= notice_ms).then_some(Kind::ActivateKey(ActivateKey { id: next.id }))
            }
            None => (waited_ms >= self.settings.key_roll_ms - notice_ms).then(|| {
                Kind::IntroduceKey(IntroduceKey {
                    after: keys.signing().id,
                    secret: random().to_vec().into(),
                })
            }),
        }
    }
}
