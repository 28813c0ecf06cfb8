//! The node's clocks. The wall clock can step, so nothing is ended or removed by it alone.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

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

/// The wall clock and the steady one, read together.
#[derive(Clone, Copy)]
pub struct Reading {
    wall_ms: u64,
    steady: Instant,
}

impl Reading {
    pub fn now() -> Self {
        Self { wall_ms: now_ms(), steady: Instant::now() }
    }
}

/// A wall clock that follows a step back at once, and a step forward only after `delay` or more.
pub struct CautiousClock {
    delay: Duration,
    /// The time is counted on from this reading.
    trusted: Reading,
    /// Takes the place of `trusted` once it is `delay` old.
    candidate: Reading,
}

impl CautiousClock {
    pub fn new(delay: Duration, now: Reading) -> Self {
        Self { delay, trusted: now, candidate: now }
    }

    pub fn now_ms(&mut self, now: Reading) -> u64 {
        if now.steady - self.candidate.steady >= self.delay {
            self.trusted = std::mem::replace(&mut self.candidate, now);
        }
        let passed_ms = (now.steady - self.trusted.steady).as_millis() as u64;
        now.wall_ms.min(self.trusted.wall_ms.saturating_add(passed_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_forward_is_believed_late_and_a_step_back_at_once() {
        let start = Instant::now();
        let reading = |passed_ms, wall_ms| Reading {
            wall_ms,
            steady: start + Duration::from_millis(passed_ms),
        };
        let mut clock = CautiousClock::new(Duration::from_millis(100), reading(0, 1000));
        let mut read = |passed_ms, wall_ms| clock.now_ms(reading(passed_ms, wall_ms));
        assert_eq!(read(50, 1050), 1050);
        assert_eq!([read(99, 9099), read(100, 9100), read(199, 9199)], [1099, 1100, 1199]);
        assert_eq!(read(200, 9200), 9200);
        assert_eq!(read(210, 1210), 1210);
    }
}
