//! This host's clocks.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use triply_leader::Now;
use triply_model::time::{SteadyTime, WallTime};

pub(crate) fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now {
        steady: SteadyTime(START.elapsed().as_millis() as u64),
        wall: WallTime(wall.as_millis() as u64),
    }
}
