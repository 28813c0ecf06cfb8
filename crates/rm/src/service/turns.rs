//! Work that runs away from the threads that serve calls, and whose turn it is.

use std::sync::LazyLock;

use futures::future::OptionFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use triply_model::CallError;
use triply_net::blocking::spawn_in_turn;
use triply_net::shares::Shares;
use triply_proto::v1::Caller;

/// One tenant's reads run a few at a time, so that it cannot take every thread.
static READS: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(4));
/// The same for its whole lists and searches, which its other reads should not wait for.
static LONG_READS: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(2));

/// Whole lists are built a few at a time, which bounds their memory.
pub(super) static WHOLE_LISTS: Semaphore = Semaphore::const_new(2);

/// Searches of the history run a few at a time, which leaves processors for everything else.
static SCANS: Semaphore = Semaphore::const_new(2);

/// Runs `work` away from the threads that serve calls, and keeps `turn` until it ends.
pub(super) async fn run<T: Send + 'static>(
    turn: impl Send + 'static,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CallError> {
    spawn_in_turn(turn, work).await.map_err(|cause| CallError::internal(cause.to_string()))
}

/// As [`run`], for a read that grows with the cluster.
pub(super) async fn read_for<T: Send + 'static>(
    caller: &Caller,
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CallError> {
    in_turn(caller, None, read).await
}

/// As [`read_for`], for a read that may visit the whole history.
pub(super) async fn scan<T: Send + 'static>(
    caller: &Caller,
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CallError> {
    in_turn(caller, Some(&SCANS), read).await
}

/// Waits for one of the caller's own turns, and then for one of those that all share.
pub(super) async fn in_turn<T: Send + 'static>(
    caller: &Caller,
    shared: Option<&'static Semaphore>,
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CallError> {
    let turns = if shared.is_some() { &LONG_READS } else { &READS };
    let own = own(turns, caller).await;
    let shared = OptionFuture::from(shared.map(Semaphore::acquire)).await;
    run((own, shared), read).await
}

/// Waits for one of the caller's `turns`. The replica's own reads wait behind no tenant's.
pub(super) async fn own(turns: &Shares<String>, caller: &Caller) -> Option<OwnedSemaphorePermit> {
    OptionFuture::from((!caller.is_internal()).then(|| turns.take(caller.tenant(), 1))).await
}
