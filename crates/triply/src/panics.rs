//! What a panic does to the process.

use std::{panic, process, thread};

/// A panic ends the process, so that a daemon never runs on without one of its tasks. Its peers
/// carry on.
///
/// The planner's thread is the exception. Every replica feeds its scheduler the same entries, so one
/// fault there would end them all at once. It catches its own panics, and builds a new scheduler.
pub fn abort_unless_in_the_planner() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if thread::current().name() != Some(triply_rm::PLANNER_THREAD) {
            process::abort();
        }
    }));
}
