//! Who has led, as this replica saw it since it started.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Serialize;

const CHANGES_KEPT: usize = 20;

#[derive(Default)]
pub(crate) struct LeaderHistory(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    count: u64,
    /// Newest first.
    latest: VecDeque<LeaderChange>,
}

#[derive(Clone, Serialize)]
pub(crate) struct LeaderChange {
    leader: String,
    since_ms: u64,
}

impl LeaderHistory {
    pub fn record(&self, leader: String, now_ms: u64) {
        let mut seen = self.0.lock();
        if seen.latest.front().is_none_or(|last| last.leader != leader) {
            seen.count += 1;
            seen.latest.push_front(LeaderChange { leader, since_ms: now_ms });
            seen.latest.truncate(CHANGES_KEPT);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.lock().count
    }

    pub fn latest(&self) -> VecDeque<LeaderChange> {
        self.0.lock().latest.clone()
    }
}
