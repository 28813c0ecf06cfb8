//! Reading and writing large documents, away from the threads that serve calls.

use tokio::sync::Semaphore;
use triply_model::CallError;
use triply_net::blocking::spawn_in_turn;

/// A few at a time, which bounds their memory and leaves processors for everything else.
static TURNS: Semaphore = Semaphore::const_new(2);

pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CallError> {
    let done = spawn_in_turn(TURNS.acquire().await, work);
    done.await.map_err(|cause| CallError::internal(cause.to_string()))
}
