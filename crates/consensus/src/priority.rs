//! Which of a replica's threads the kernel favours.

use std::{io, thread};

use tokio::sync::oneshot;

/// Favours this thread and those that it starts, if the process may; heartbeats then stay on time
/// even when containers crowd the host.
pub(crate) fn raise() {
    be_nicer_by(-10);
    // The log waits 2 µs before each sync, to which the kernel's usual slack would add 50 µs.
    _ = nix::sys::prctl::set_timerslack(1);
}

/// Runs long work on a thread that gives way to all the others.
pub(crate) async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (done, result) = oneshot::channel();
    thread::Builder::new().name("background".into()).spawn(|| {
        be_nicer_by(20);
        _ = done.send(work());
    })?;
    result.await.map_err(io::Error::other)
}

#[allow(unsafe_code, reason = "neither the standard library nor `nix` wraps `nice`")]
fn be_nicer_by(steps: i32) {
    // SAFETY: it takes no pointer, and on Linux it affects only the calling thread.
    unsafe { libc::nice(steps) };
}
