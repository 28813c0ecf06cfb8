//! Waiting on conditions.

use std::fmt::Display;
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
    match poll(limit, || probe().ok_or(())) {
        Ok(value) => value,
        Err(()) => panic!("gave up after {limit:?} of waiting for {what}"),
    }
}

/// For a condition with several parts, whose `probe` says which one fails.
#[track_caller]
pub fn wait_until_ok<E: Display>(
    limit: Duration,
    what: &str,
    probe: impl FnMut() -> Result<(), E>,
) {
    if let Err(reason) = poll(limit, probe) {
        panic!("gave up after {limit:?} of waiting for {what}: {reason}");
    }
}

/// The first success, or the last failure.
fn poll<T, E>(limit: Duration, mut probe: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let started = Instant::now();
    loop {
        let outcome = probe();
        if outcome.is_ok() || started.elapsed() >= limit {
            return outcome;
        }
        // Short waits are noticed promptly, and long ones cost little.
        let pause = started.elapsed() / 20;
        sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "waiting for the site: no leader")]
    fn a_wait_that_gives_up_says_what_was_missing() {
        wait_until_ok(Duration::ZERO, "the site", || Err("no leader"));
    }
}
