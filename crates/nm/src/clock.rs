//! The node's clocks. The wall clock can step, so nothing is ended or removed by it alone.

use std::time::{SystemTime, UNIX_EPOCH};

use procfs::{Current, ProcResult, Uptime};

/// The wall clock.
pub fn now_ms() -> u64 {
    epoch_ms(SystemTime::now())
}

pub fn epoch_ms(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_millis().try_into().unwrap_or(u64::MAX)
}

/// The time since the machine booted. It never steps, and unlike an `Instant` it can be recorded
/// for the node's next process.
pub fn uptime_ms() -> ProcResult<u64> {
    Ok(Uptime::current()?.uptime_duration().as_millis() as u64)
}
