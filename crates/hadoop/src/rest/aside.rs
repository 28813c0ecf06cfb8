//! Reading and writing large documents, away from the threads that serve calls.

use tokio::sync::Semaphore;
use triply_model::CallError;

/// A few at a time, which bounds their memory and leaves processors for everything else.
static TURNS: Semaphore = Semaphore::const_new(2);

pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CallError> {
    let turn = TURNS.acquire().await.ok();
    let done = tokio::task::spawn_blocking(move || {
        // Kept here, since the work goes on if the caller hangs up.
        let _turn = turn;
        work()
    });
    done.await.map_err(|cause| CallError::internal(cause.to_string()))
}
