//! Work that would hold up the threads that serve calls.

use std::panic::resume_unwind;

use tokio::task::{JoinError, JoinHandle, spawn_blocking};

/// Keeps `turn` until `work` ends. The work goes on if its caller hangs up, so a turn that the
/// caller kept would not bound the threads.
pub fn spawn_in_turn<T: Send + 'static>(
    turn: impl Send + 'static,
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    spawn_blocking(move || {
        let _turn = turn;
        work()
    })
}

/// The result of `work`, whose panic becomes the caller's.
pub async fn join<T>(work: JoinHandle<T>) -> T {
    match work.await.map_err(JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::shares::Shares;

    #[tokio::test]
    async fn a_turn_outlasts_a_caller_who_hangs_up() {
        let (turns, (finish, finished)) = (Shares::<u32>::new(1), mpsc::channel::<()>());
        drop(spawn_in_turn(turns.take(&0, 1).await, move || finished.recv()));
        assert!(turns.try_take(&0, 1).is_none());
        drop(finish);
        drop(turns.take(&0, 1).await);
    }
}
