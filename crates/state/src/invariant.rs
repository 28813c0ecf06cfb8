//! Checks of what must always hold.
//!
//! A broken invariant panics in a debug build, and so fails the test that met it. In a release
//! build it is logged and counted instead: a panic in `apply` would stop every replica at the same
//! entry, and again at each restart.

use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

/// After this many, a report is logged only when the count has doubled.
const LOGGED_IN_FULL: u64 = 100;

static BROKEN: AtomicU64 = AtomicU64::new(0);

/// Reports that the impossible has happened. The arguments are those of `format!`.
///
/// It has the value `()`, so `let Some(x) = y else { return never!("...") };` works.
#[macro_export]
macro_rules! never {
    ($($message:tt)+) => {
        $crate::invariant::report(format_args!($($message)+))
    };
}

/// Reports the message, as [`never!`] does, unless the condition holds.
#[macro_export]
macro_rules! always {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::invariant::report(format_args!($($message)+))
        }
    }};
}

/// How many broken invariants this process has met.
pub fn broken() -> u64 {
    BROKEN.load(Ordering::Relaxed)
}

#[cold]
#[doc(hidden)]
#[track_caller]
pub fn report(message: fmt::Arguments) {
    let count = BROKEN.fetch_add(1, Ordering::Relaxed) + 1;
    if count <= LOGGED_IN_FULL || count.is_power_of_two() {
        let at = Location::caller();
        tracing::error!(count, %at, "broken invariant: {message}; this is a bug in Triply");
    }
    if cfg!(debug_assertions) {
        panic!("broken invariant: {message}");
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::broken;

    #[test]
    fn a_broken_invariant_is_counted_and_fails_a_debug_build() {
        let (before, free) = (broken(), 3);
        always!(free < 4, "{free} is too much");
        assert_eq!(broken(), before);
        let outcome = catch_unwind(|| always!(free < 2, "{free} is too much"));
        assert_eq!((outcome.is_err(), broken()), (cfg!(debug_assertions), before + 1));
    }
}
