//! The `[raft]` table of a replica's configuration.

use std::time::Duration;

use openraft::SnapshotPolicy;
use serde::{Deserialize, Serialize};
use triply_text::ByteSize;

use crate::error::Fatal;

/// Or else a large state would be written again and again for a few megabytes of small entries.
const STATE_PER_SNAPSHOT_ENTRIES: ByteSize = ByteSize::mib(32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    /// A leader that falls silent is replaced after about twice this; one whose process ends is
    /// replaced at once.
    #[serde(with = "triply_text::duration")]
    pub election_timeout: Duration,
    /// A snapshot is taken after this many entries, for each whole 32 MiB of a larger snapshot...
    pub snapshot_entries: u64,
    /// ...or this many bytes of them, whichever comes first.
    pub snapshot_bytes: ByteSize,
    /// How long a follower may take to store an entry, which may be large. It is not a setting.
    #[serde(skip)]
    pub append_timeout: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            election_timeout: Duration::from_millis(300),
            snapshot_entries: 20_000,
            snapshot_bytes: ByteSize::mib(64),
            append_timeout: Duration::from_secs(30),
        }
    }
}

impl Tuning {
    /// Whether this much log has gathered since a snapshot of `state_bytes` that the next is due.
    pub(crate) fn wants_snapshot(&self, entries: u64, bytes: u64, state_bytes: u64) -> bool {
        let times = (state_bytes / STATE_PER_SNAPSHOT_ENTRIES.0).max(1);
        entries >= self.snapshot_entries.saturating_mul(times) || bytes >= self.snapshot_bytes.0
    }

    pub(crate) fn heartbeat_interval(&self) -> Duration {
        self.election_timeout / 5
    }

    /// A leader is active for this long after a quorum acknowledges it. That is the shortest silence
    /// after which a follower campaigns: openraft's own lease, then its shortest timer.
    pub(crate) fn leader_lease(&self) -> Duration {
        self.election_timeout + self.shortest_election_timer()
    }

    pub(crate) fn shortest_election_timer(&self) -> Duration {
        self.election_timeout * 3 / 4
    }

    pub(crate) fn openraft(&self) -> Result<openraft::Config, Fatal> {
        let timeout_ms = self.election_timeout.as_millis();
        if !(50..=60_000).contains(&timeout_ms) {
            let problem = "raft.election_timeout must be between 50ms and 60s";
            return Err(Fatal::Setting(format!("{problem}, not {timeout_ms}ms")));
        }
        if self.snapshot_entries == 0 || self.snapshot_bytes.0 == 0 {
            let problem = "raft.snapshot_entries and raft.snapshot_bytes must be above zero";
            return Err(Fatal::Setting(problem.into()));
        }
        let election_timeout_max = timeout_ms as u64;
        let election_timeout_min = self.shortest_election_timer().as_millis() as u64;
        Ok(openraft::Config {
            election_timeout_min,
            election_timeout_max,
            heartbeat_interval: self.heartbeat_interval().as_millis() as u64,
            enable_pre_vote: Some(true),
            // Elections are enabled once a first survey has shown that this is still a member.
            enable_elect: false,
            // A former leader would campaign as it starts, without waiting for that survey.
            enable_leader_restore: Some(false),
            // The check at start cannot notice the loss of entries synced since its last mark.
            // The leader must then send them again, although they were acknowledged.
            allow_log_reversion: Some(true),
            // `checkpoint` decides when to take snapshots and what to purge.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            backoff: Some("10ms 20ms ...500ms".into()),
            ..Default::default()
        })
    }
}

#[test]
fn a_large_state_waits_for_more_entries_but_for_no_more_bytes() {
    let wants = |entries, mib: u64, state_mib: u64| {
        Tuning::default().wants_snapshot(entries, mib << 20, state_mib << 20)
    };
    assert!(!wants(19_999, 1, 0) && wants(20_000, 1, 0) && wants(20_000, 1, 63));
    assert!(!wants(59_999, 63, 100) && wants(60_000, 1, 100) && wants(1, 64, 100));
}
