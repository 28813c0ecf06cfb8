//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for a badly overloaded machine. Only a failing test ever waits it out.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value. `what` completes "waiting for …".
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(WAIT_TIMEOUT, what, probe)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < limit, "gave up after {limit:?} of waiting for {what}");
        // Short waits are noticed promptly, and long ones cost little.
        let pause = started.elapsed() / 20;
        sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}
