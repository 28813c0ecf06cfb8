//! Room for uploaders. Each runs under its tenant's account, and so its tenant can make it hang.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use triply_model::access::Proof;

use crate::ledger::Application;

const IN_ALL: usize = 8;
const PER_USER: usize = 2;

pub struct Slots {
    all: Semaphore,
    by_user: Mutex<BTreeMap<String, Weak<Semaphore>>>,
}

pub struct Slot<'a> {
    _own: OwnedSemaphorePermit,
    _shared: SemaphorePermit<'a>,
}

impl Slots {
    pub const fn new() -> Self {
        Self { all: Semaphore::const_new(IN_ALL), by_user: Mutex::new(BTreeMap::new()) }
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
        let share = share.unwrap_or_else(|| Arc::new(Semaphore::new(PER_USER)));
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
        let slots = Slots::new();
        let mut hung: Vec<_> =
            (0..IN_ALL).filter_map(|_| slots.take("ann").now_or_never()).collect();
        assert_eq!(hung.len(), PER_USER);
        assert!(slots.take("bob").now_or_never().is_some());
        hung.pop();
        assert!(slots.take("ann").now_or_never().is_some());
    }
}
