//! Memory that all connections share, and that no slow or stalled peer can keep from the others.

use std::{io, pin::pin, time::Duration};

use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

/// A transfer that has gone on for longer than this gives way to those that wait.
const GRACE: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_millis(100);

pub struct Budget {
    bytes: Semaphore,
    /// Notified again and again while somebody waits for bytes.
    shortage: Notify,
}

impl Budget {
    pub const fn new(bytes: usize) -> Self {
        Self { bytes: Semaphore::const_new(bytes), shortage: Notify::const_new() }
    }

    /// The bytes return to the budget when the permit is dropped.
    pub async fn take(&self, bytes: u32) -> SemaphorePermit<'_> {
        if let Ok(permit) = self.bytes.try_acquire_many(bytes) {
            return permit;
        }
        let mut acquire = pin!(self.bytes.acquire_many(bytes));
        loop {
            match timeout(REMINDER, &mut acquire).await {
                Ok(permit) => return permit.expect("the semaphore is never closed"),
                Err(_) => self.shortage.notify_waiters(),
            }
        }
    }

    /// Never waits. Without room the caller goes on all the same, and slow transfers give way.
    pub fn take_or_overdraw(&self, bytes: u32) -> Option<SemaphorePermit<'_>> {
        self.bytes.try_acquire_many(bytes).inspect_err(|_| self.shortage.notify_waiters()).ok()
    }

    /// Runs a transfer that holds part of this budget. It fails if it is slow while others wait.
    pub async fn transfer<T, E: From<io::Error>>(
        &self,
        transfer: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let evicted = async {
            sleep(GRACE).await;
            self.shortage.notified().await;
        };
        tokio::select! {
            biased;
            outcome = transfer => outcome,
            () = evicted => Err(io::Error::other("a large frame was slow while others waited").into()),
        }
    }
}
