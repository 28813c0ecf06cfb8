//! How long things take in this process, for `/metrics`.
//!
//! Each thing is timed at one replica, except that all of them time `apply`. So the others' counts
//! can be added up over the replicas.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::RwLock;

/// Upper bounds, in microseconds, from 100 µs to a minute.
const WORK_US: &[u64] = &[
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 10_000_000, 60_000_000,
];
/// From 2.5 ms to six hours.
const WAIT_US: &[u64] = &[
    2_500,
    10_000,
    25_000,
    100_000,
    250_000,
    1_000_000,
    2_500_000,
    10_000_000,
    30_000_000,
    60_000_000,
    300_000_000,
    900_000_000,
    3_600_000_000,
    21_600_000_000,
];
const MOST_BUCKETS: usize = WORK_US.len() + 1;

/// From proposing an entry until it has been applied here.
pub static COMMIT: Histogram = Histogram::new(WORK_US);
pub static APPLY: Histogram = Histogram::new(WORK_US);
pub static PLAN: Histogram = Histogram::new(WORK_US);
/// From the start of an attempt to the grant of its master's container.
pub static MASTER_WAIT: Histogram = Histogram::new(WAIT_US);
/// From an ask to its grant, for each other container.
pub static TASK_WAIT: Histogram = Histogram::new(WAIT_US);
/// By gRPC path, of which there is a fixed number.
static CALLS: RwLock<BTreeMap<&str, Histogram>> = RwLock::new(BTreeMap::new());

/// Unlike `prometheus_client`'s, it takes no lock, and counts many equal durations at once.
pub struct Histogram {
    bounds_us: &'static [u64],
    counts: [AtomicU64; MOST_BUCKETS],
    sum_us: AtomicU64,
}

#[derive(Debug, PartialEq)]
pub struct Reading {
    /// Each bucket's upper bound in seconds, and its own count. The last bound is infinite.
    pub buckets: Vec<(f64, u64)>,
    pub sum_seconds: f64,
}

impl Histogram {
    const fn new(bounds_us: &'static [u64]) -> Self {
        assert!(bounds_us.len() < MOST_BUCKETS);
        let counts = [const { AtomicU64::new(0) }; MOST_BUCKETS];
        Self { bounds_us, counts, sum_us: AtomicU64::new(0) }
    }

    pub(super) fn observe(&self, duration: Duration, times: u64) {
        let us = duration.as_micros() as u64;
        self.counts[self.bounds_us.partition_point(|bound| *bound < us)].fetch_add(times, Relaxed);
        self.sum_us.fetch_add(us.saturating_mul(times), Relaxed);
    }

    pub(super) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.observe(began.elapsed(), 1);
        result
    }

    pub fn read(&self) -> Reading {
        let bounds = self.bounds_us.iter().map(|us| *us as f64 / 1e6).chain([f64::INFINITY]);
        Reading {
            buckets: bounds.zip(self.counts.iter().map(|count| count.load(Relaxed))).collect(),
            sum_seconds: self.sum_us.load(Relaxed) as f64 / 1e6,
        }
    }
}

pub(super) fn observe_call(path: &'static str, duration: Duration) {
    if let Some(histogram) = CALLS.read().get(path) {
        return histogram.observe(duration, 1);
    }
    CALLS.write().entry(path).or_insert_with(|| Histogram::new(WORK_US)).observe(duration, 1);
}

/// Each method that has been called here, such as `Allocate`.
pub fn calls() -> Vec<(&'static str, Reading)> {
    let name = |path: &'static str| path.rsplit_once('/').map_or(path, |(_, name)| name);
    CALLS.read().iter().map(|(path, histogram)| (name(path), histogram.read())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_last_has_none() {
        let histogram = Histogram::new(&[1000, 2000]);
        for (ms, times) in [(1, 1), (2, 3), (500, 2)] {
            histogram.observe(Duration::from_millis(ms), times);
        }
        let buckets = vec![(0.001, 1), (0.002, 3), (f64::INFINITY, 2)];
        assert_eq!(histogram.read(), Reading { buckets, sum_seconds: 1.007 });
    }
}
