//! Internal to Triply: takes the place of `base2histogram`, through `[patch]` in the workspace.
//!
//! `raft-log` times its writes with that crate, and has no setting against it. The first histogram
//! builds tables of 26 MB, a third of an idle replica. Triply never reads these figures,
//! and times its commits itself. Remove this once those tables are built on demand.

/// Records nothing.
#[derive(Debug, Default)]
pub struct Histogram;

/// All zero. openraft names this type too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl Histogram {
    pub fn record(&mut self, _: u64) {}

    pub fn percentile_stats(&self) -> PercentileStats {
        PercentileStats::default()
    }
}

impl std::fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("not recorded")
    }
}
