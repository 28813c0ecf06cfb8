//! Room for the helpers that write and read the archive. A tenant can make its own ones hang.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use triply_model::access::Proof;

use crate::ledger::Application;

/// A user has one slot in this many.
const SHARES: usize = 4;

pub struct Slots {
    all: Semaphore,
    per_user: usize,
    by_user: Mutex<BTreeMap<String, Weak<Semaphore>>>,
}

pub struct Slot<'a> {
    _own: OwnedSemaphorePermit,
    _shared: SemaphorePermit<'a>,
}

impl Slots {
    pub const fn new(in_all: usize) -> Self {
        Self {
            all: Semaphore::const_new(in_all),
            per_user: in_all / SHARES,
            by_user: Mutex::new(BTreeMap::new()),
        }
    }

    /// `user` is from [`user_of`].
    pub async fn take(&self, user: &str) -> Slot<'_> {
        let open = "they are never closed";
        let own = self.share_of(user).acquire_owned().await.expect(open);
        Slot { _own: own, _shared: self.all.acquire().await.expect(open) }
    }

    fn share_of(&self, user: &str) -> Arc<Semaphore> {
        let mut by_user = self.by_user.lock();
        by_user.retain(|_, share| share.strong_count() > 0);
        let share = by_user.get(user).and_then(Weak::upgrade);
        let share = share.unwrap_or_else(|| Arc::new(Semaphore::new(self.per_user)));
        by_user.insert(user.to_owned(), Arc::downgrade(&share));
        share
    }
}

/// Whose share an application takes. Anyone can claim many names, so all of those count as one.
pub fn user_of(application: &Application) -> String {
    if application.proof() == Proof::Claimed { String::new() } else { application.user.clone() }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_user_whose_uploads_hang_holds_up_no_other() {
        let slots = Slots::new(8);
        let mut hung: Vec<_> = (0..8).filter_map(|_| slots.take("ann").now_or_never()).collect();
        assert_eq!(hung.len(), 2);
        assert!(slots.take("bob").now_or_never().is_some());
        hung.pop();
        assert!(slots.take("ann").now_or_never().is_some());
    }
}
