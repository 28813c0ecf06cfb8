//! Counting time that really passed, whatever the wall clocks do.

use triply_model::time::{ClusterTime, SteadyTime, WallTime};

/// Of a longer gap between two readings of a [`Stopwatch`], only this much counts.
pub(crate) const LONGEST_STEP_MS: u64 = 500;

/// One host's clocks, read together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub steady: SteadyTime,
    pub wall: WallTime,
}

/// Ties the cluster's clock to this process's steady clock: at `steady`, it read at least `cluster`.
///
/// An entry is applied after it was stamped, so a clock that runs on from an anchor may be behind
/// the time that really passed, but never ahead of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Anchor {
    pub cluster: ClusterTime,
    pub steady: SteadyTime,
}

impl Anchor {
    pub fn read(self, steady: SteadyTime) -> ClusterTime {
        self.cluster + steady.ms_since(self.steady)
    }
}

/// Counts the time for which its owner was running and leading, if it is read often meanwhile.
///
/// A pause hardly counts, so nobody is blamed for a silence that the leader could not have heard.
/// It does not reset the count either, so a leader that often stalls still notices the dead.
#[derive(Default)]
pub(crate) struct Stopwatch {
    last_read: SteadyTime,
    elapsed_ms: u64,
}

impl Stopwatch {
    pub fn read_ms(&mut self, now: SteadyTime) -> u64 {
        self.elapsed_ms += now.ms_since(self.last_read).min(LONGEST_STEP_MS);
        self.last_read = now;
        self.elapsed_ms
    }
}
