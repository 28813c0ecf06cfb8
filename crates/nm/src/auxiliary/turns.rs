//! Turns on the threads that all of the node's disk work shares.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use triply_net::shares::Shares;

/// For one service.
const AT_ONCE: usize = 64;

/// A holder has half of them at most. The rest of its work waits in a line of its own, so that
/// nobody else waits behind it.
pub struct Turns {
    shared: Arc<Semaphore>,
    lines: Shares<String>,
}

/// Ends when it is dropped.
pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Turns {
    pub fn new() -> Arc<Self> {
        let shared = Arc::new(Semaphore::new(AT_ONCE));
        Arc::new(Self { shared, lines: Shares::new(AT_ONCE / 2) })
    }

    pub async fn take(&self, holder: &str) -> Turn {
        let own = self.lines.take(holder, 1).await;
        let shared = self.shared.clone().acquire_owned().await.expect("it is never closed");
        Turn { _permits: [own, shared] }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn nobody_waits_behind_the_backlog_of_another() {
        let turns = Turns::new();
        let take_all =
            |user| Vec::from_iter(std::iter::from_fn(|| turns.take(user).now_or_never()));
        let mut anns = take_all("ann");
        let mut backlog = Vec::from_iter((0..1000).map(|_| turns.take("ann").boxed()));
        assert!(backlog.iter_mut().all(|waiting| waiting.now_or_never().is_none()));
        let bobs = take_all("bob");
        assert_eq!([anns.len(), bobs.len(), take_all("eve").len()], [32, 32, 0]);

        let mut eves = turns.take("eve").boxed();
        assert!((&mut eves).now_or_never().is_none());
        anns.pop();
        assert!((&mut backlog[0]).now_or_never().is_none() && eves.now_or_never().is_some());

        drop((anns, bobs, backlog));
        assert_eq!(take_all("joe").len(), 32);
    }
}
