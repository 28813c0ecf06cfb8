//! Putting entries in the log: in order, and with a bound on how much is in flight.

use std::sync::Arc;

use openraft::impls::ProgressResponder;
use tokio::sync::{Mutex, Semaphore};

use crate::error::Unavailable;
use crate::local::LocalReplica;
use crate::machine::MAX_ENTRY_BYTES;
use crate::types::{Command, Output};

/// Bounds the leader's memory, and the work that can come between two heartbeats.
const BYTES_IN_FLIGHT: u32 = 12 << 20;
/// Even a tiny entry costs some memory.
const OVERHEAD_BYTES: u32 = 256;
// Otherwise the largest entry would wait for ever.
const _: () = assert!(MAX_ENTRY_BYTES as u32 + OVERHEAD_BYTES <= BYTES_IN_FLIGHT);

pub(crate) struct Proposer {
    local: Arc<LocalReplica>,
    /// This lock is fair, so proposals that have to wait keep their order.
    queue: Mutex<()>,
    /// One permit for each byte that may be in flight.
    budget: Semaphore,
}

impl Proposer {
    pub fn new(local: Arc<LocalReplica>) -> Self {
        Self { local, queue: Mutex::new(()), budget: Semaphore::new(BYTES_IN_FLIGHT as usize) }
    }

    /// Returns the entry's index, and the machine's output for it. `make` runs when it is this
    /// proposal's turn.
    pub async fn propose(
        &self,
        make: impl FnOnce() -> Command,
    ) -> Result<(u64, Option<Output>), Unavailable> {
        let LocalReplica { raft, leadership, .. } = &*self.local;
        let write = async {
            let first_in_queue = self.queue.lock().await;
            let command = make();
            let bytes = match &command {
                Command::Machine(entry) => entry.len(),
                Command::Checkpoint => 0,
            };
            if bytes > MAX_ENTRY_BYTES {
                return Err(Unavailable::TooLarge(bytes));
            }
            let _in_flight = self.budget.acquire_many(bytes as u32 + OVERHEAD_BYTES).await;
            leadership.until_writable().await;
            let (responder, answer) = ProgressResponder::complete_only();
            let sent = raft.client_write_ff(command, Some(responder)).await;
            sent.map_err(|_| Unavailable::Interrupted)?;
            drop(first_in_queue);
            answer.await.ok().and_then(Result::ok).ok_or(Unavailable::Interrupted)
        };
        let written = leadership.while_leading(write).await??;
        Ok((written.log_id.index, written.data))
    }

    /// Waits for the proposals in flight to finish. Later ones wait until the guard is dropped.
    pub async fn pause(&self) -> impl Sized {
        self.budget.acquire_many(BYTES_IN_FLIGHT).await
    }
}
