//! A semaphore for each tenant, so that one that has too much in flight waits behind itself alone.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Shares<K> {
    /// The permits of each key.
    size: usize,
    by_key: Mutex<HashMap<K, Arc<Semaphore>>>,
}

impl<K: Hash + Eq> Shares<K> {
    pub fn new(size: usize) -> Self {
        Self { size, by_key: Mutex::default() }
    }

    /// Waits for `amount` of the key's share, which must be no more than all of it.
    pub async fn take<Q>(&self, key: &Q, amount: usize) -> OwnedSemaphorePermit
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        self.share(key).acquire_many_owned(amount as u32).await.expect("a share is never closed")
    }

    pub fn try_take<Q>(&self, key: &Q, amount: usize) -> Option<OwnedSemaphorePermit>
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        self.share(key).try_acquire_many_owned(amount as u32).ok()
    }

    fn share<Q>(&self, key: &Q) -> Arc<Semaphore>
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        let mut by_key = self.by_key.lock();
        if let Some(share) = by_key.get(key) {
            return share.clone();
        }
        // Before the map grows, forget the shares that nobody holds or waits for. It then gets room
        // for as many again as remain, so that this costs a constant for each new key.
        if by_key.len() == by_key.capacity() {
            by_key.retain(|_, share| Arc::strong_count(share) > 1);
            let in_use = by_key.len();
            by_key.reserve(in_use);
        }
        let share = Arc::new(Semaphore::new(self.size));
        by_key.insert(key.to_owned(), share.clone());
        share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_remembered_only_while_it_is_in_use() {
        let shares = Shares::<u32>::new(1);
        let _held = shares.try_take(&0, 1).unwrap();
        assert!((1..1000).all(|key| shares.try_take(&key, 1).is_some()));
        assert!(shares.try_take(&0, 1).is_none());
        assert!(shares.by_key.lock().len() < 20);
    }
}
