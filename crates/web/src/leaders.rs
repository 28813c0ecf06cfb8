//! How often the leader has changed, as this replica saw it since it started.

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct LeaderChanges(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    count: u64,
    latest: String,
}

impl LeaderChanges {
    pub fn record(&self, leader: String) {
        let mut seen = self.0.lock();
        if seen.latest != leader {
            *seen = Seen { count: seen.count + 1, latest: leader };
        }
    }

    pub fn count(&self) -> u64 {
        self.0.lock().count
    }
}
