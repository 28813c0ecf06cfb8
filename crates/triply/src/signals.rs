//! The signals that ask a command to stop.

use std::io;

use futures::future::select_all;
use procfs::process::Process;
use tokio::signal::unix::{SignalKind, signal};

/// Resolves on Ctrl-C or SIGTERM, either of which is caught from this call on.
pub fn termination() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// As [`termination`], and also on SIGHUP and SIGQUIT, for a command that must clean up after
/// itself. A signal that this process was told to ignore, as by `nohup`, stays ignored.
pub fn interruption() -> anyhow::Result<impl Future<Output = ()> + Send + 'static> {
    let ignored = Process::myself()?.status()?.sigign;
    let mut kinds = vec![SignalKind::hangup(), SignalKind::quit()];
    kinds.retain(|kind| ignored & (1 << (kind.as_raw_value() - 1)) == 0);
    kinds.extend([SignalKind::interrupt(), SignalKind::terminate()]);
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}
