//! Three clocks, each with its own type so that none is taken for another. All count milliseconds.

use std::ops::Add;

/// A host's wall clock, since the Unix epoch. It may step either way, so it is only for display.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WallTime(pub u64);

/// One process's monotonic clock. Its readings mean nothing to another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SteadyTime(pub u64);

/// The cluster's clock. It advances only by the leader's steady clock, and a new leader continues
/// it. Every duration that outlasts a leader is measured by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterTime(pub u64);

macro_rules! measures_durations {
    ($($time:ident),*) => {$(
        impl $time {
            /// Zero if `earlier` is later.
            pub fn ms_since(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl Add<u64> for $time {
            type Output = Self;

            fn add(self, duration_ms: u64) -> Self {
                Self(self.0.saturating_add(duration_ms))
            }
        }
    )*};
}

measures_durations!(SteadyTime, ClusterTime);
