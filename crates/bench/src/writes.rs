//! Timing small writes, as a probe of what else the cluster is doing.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use triply_proto::v1::NewApplicationRequest;
use triply_testkit::Api;

/// Or else on a fast machine the writes themselves would bring on a snapshot.
const BETWEEN_WRITES: Duration = Duration::from_millis(1);

pub fn time_write(api: &Api) -> Duration {
    let began = Instant::now();
    api.call(NewApplicationRequest {}).expect("a write goes through");
    began.elapsed()
}

pub fn slowest_write_ms(api: &Api, meanwhile: impl FnOnce() + Send) -> f64 {
    scope(|threads| {
        let (working, mut slowest) = (threads.spawn(meanwhile), Duration::ZERO);
        while !working.is_finished() {
            slowest = slowest.max(time_write(api));
            sleep(BETWEEN_WRITES);
        }
        slowest.as_secs_f64() * 1000.0
    })
}
