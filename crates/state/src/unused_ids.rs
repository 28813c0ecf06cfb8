//! The ids of applications that were issued, and have yet to be submitted.
//!
//! The history is too short to tell that an id was used.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use triply_proto::store::SequenceSet;

/// Beyond this, the oldest lapses.
const IN_ALL: usize = 100_000;
/// Beyond this, the user's own oldest lapses, which leaves half of the room to the others.
const PER_USER: usize = IN_ALL / 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct UnusedIds {
    /// By sequence number, each with its user. Below feature level 2 an id has none.
    users: OrdMap<u32, Option<Arc<str>>>,
    /// Invariant: it says the same as `users`, and no set is empty.
    by_user: OrdMap<Arc<str>, OrdSet<u32>>,
}

impl UnusedIds {
    pub fn contains(&self, sequence: u32) -> bool {
        self.users.contains_key(&sequence)
    }

    pub fn insert(&mut self, sequence: u32, user: Option<&str>) {
        self.users.insert(sequence, user.map(Arc::from));
        if let Some(user) = user {
            let own = self.by_user.entry(user.into()).or_default();
            own.insert(sequence);
            if let Some(&oldest) = own.get_min().filter(|_| own.len() > PER_USER) {
                self.remove(oldest);
            }
        }
        if let Some(&(oldest, _)) = self.users.get_min().filter(|_| self.users.len() > IN_ALL) {
            self.remove(oldest);
        }
    }

    pub fn remove(&mut self, sequence: u32) {
        if let Some(Some(user)) = self.users.remove(&sequence)
            && let Some(own) = self.by_user.get_mut(&user)
        {
            own.remove(&sequence);
            if own.is_empty() {
                self.by_user.remove(&user);
            }
        }
    }

    /// Those that have no user, and the others by user.
    pub fn stored(&self) -> (Vec<u32>, BTreeMap<String, SequenceSet>) {
        let unowned = self.users.iter().filter(|(_, user)| user.is_none());
        let owned = self.by_user.iter().map(|(user, own)| {
            (user.to_string(), SequenceSet { sequences: own.iter().copied().collect() })
        });
        (unowned.map(|(sequence, _)| *sequence).collect(), owned.collect())
    }

    pub fn restored(unowned: Vec<u32>, by_user: BTreeMap<String, SequenceSet>) -> Self {
        let mut restored = Self::default();
        unowned.into_iter().for_each(|sequence| restored.insert(sequence, None));
        for (user, own) in by_user {
            own.sequences.into_iter().for_each(|sequence| restored.insert(sequence, Some(&user)));
        }
        restored
    }
}

#[test]
fn a_user_who_draws_id_after_id_loses_only_its_own() {
    const LAST: u32 = IN_ALL as u32 + 1;
    let mut ids = UnusedIds::default();
    ids.insert(0, Some("bob"));
    (1..=LAST).for_each(|sequence| ids.insert(sequence, Some("eve")));
    assert!(ids.contains(0) && !ids.contains(1) && ids.contains(LAST));

    (1..=PER_USER as u32).for_each(|more| ids.insert(LAST + more, None));
    assert_eq!((ids.contains(0), ids.users.len()), (false, IN_ALL));
    let (unowned, by_user) = ids.stored();
    assert!(UnusedIds::restored(unowned, by_user) == ids);
}
