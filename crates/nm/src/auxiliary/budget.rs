//! An amount that users share, and of which none can take all.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// A holder may never grow to more than it leaves free, and so has half at most.
pub struct Budget(Mutex<Holdings>);

struct Holdings {
    free: usize,
    /// No amount is zero.
    held: BTreeMap<String, usize>,
}

/// Returns to its budget when it is dropped.
pub struct Share {
    budget: Arc<Budget>,
    holder: String,
    amount: usize,
}

impl Budget {
    pub fn new(amount: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Holdings { free: amount, held: BTreeMap::new() })))
    }

    pub fn take(self: &Arc<Self>, holder: &str, amount: usize) -> Option<Share> {
        let mut share = Share { budget: self.clone(), holder: holder.to_owned(), amount: 0 };
        share.resize(amount).then_some(share)
    }
}

impl Share {
    /// Returns false, and changes nothing, if the holder cannot have that much.
    pub fn resize(&mut self, amount: usize) -> bool {
        if amount == self.amount {
            return true;
        }
        let mut holdings = self.budget.0.lock();
        let held = holdings.held.get(&self.holder).unwrap_or(&0) - self.amount + amount;
        let Some(free) = (holdings.free + self.amount).checked_sub(amount) else { return false };
        if amount > self.amount && held > free {
            return false;
        }
        match held {
            0 => holdings.held.remove(&self.holder),
            _ => holdings.held.insert(self.holder.clone(), held),
        };
        (holdings.free, self.amount) = (free, amount);
        true
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_holder_leaves_room_for_others() {
        let budget = Budget::new(1024);
        let take_all = |user| Vec::from_iter(std::iter::from_fn(|| budget.take(user, 1)));
        let mut held = ["ann", "bob", "eve"].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [512, 256, 128]);
        assert!(!held[0][0].resize(2) && !held[2][0].resize(5000) && held[0][0].resize(0));
        drop(held);
        let holdings = budget.0.lock();
        assert_eq!((holdings.free, holdings.held.len()), (1024, 0));
    }
}
