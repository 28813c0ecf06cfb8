//! A set of keys that count up, as nodes' numbers and applications' ids do.
//!
//! A view always shares it, so `apply` copies it before each change. It is one flat list, in which
//! neighbouring keys share a word, and so even a set of every node is quick to copy.

use std::iter::successors;

use triomphe::Arc;

use crate::numbered::Numbered;

/// Copies share it until one of them really changes it.
#[derive(Clone, Debug, PartialEq)]
pub struct NumberSet<K> {
    /// Invariant: they are in order, and this is `None` rather than empty.
    words: Option<Arc<Vec<Word<K>>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Word<K> {
    /// The key that the lowest bit stands for.
    first: K,
    /// Invariant: it is not zero.
    bits: u32,
}

impl<K: Numbered> NumberSet<K> {
    pub fn is_empty(&self) -> bool {
        self.words.is_none()
    }

    pub fn contains(&self, key: K) -> bool {
        let own = Word::of(key);
        self.place_of(own).is_ok_and(|place| self.words()[place].bits & own.bits != 0)
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = K> + Clone {
        self.words().iter().copied().flat_map(Word::keys)
    }

    /// Returns whether it is new.
    pub(crate) fn insert(&mut self, key: K) -> bool {
        let own = Word::of(key);
        match self.place_of(own) {
            Ok(place) if self.words()[place].bits & own.bits != 0 => return false,
            Ok(place) => self.words_mut()[place].bits |= own.bits,
            Err(place) => {
                let words = self.words_mut();
                // A fresh copy is full, and would otherwise double.
                words.reserve_exact(1);
                words.insert(place, own);
            }
        }
        true
    }

    pub(crate) fn remove(&mut self, key: K) {
        let own = Word::of(key);
        let Ok(place) = self.place_of(own) else { return };
        match self.words()[place].bits {
            bits if bits & own.bits == 0 => {}
            bits if bits != own.bits => self.words_mut()[place].bits &= !own.bits,
            _ if self.words().len() > 1 => _ = self.words_mut().remove(place),
            _ => self.words = None,
        }
    }

    fn place_of(&self, word: Word<K>) -> Result<usize, usize> {
        self.words().binary_search_by_key(&word.first, |each| each.first)
    }

    fn words(&self) -> &[Word<K>] {
        self.words.as_deref().map_or(&[], Vec::as_slice)
    }

    fn words_mut(&mut self) -> &mut Vec<Word<K>> {
        Arc::make_mut(self.words.get_or_insert_default())
    }
}

impl<K> Default for NumberSet<K> {
    fn default() -> Self {
        Self { words: None }
    }
}

impl<K: Numbered> FromIterator<K> for NumberSet<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut set = Self::default();
        keys.into_iter().for_each(|key| _ = set.insert(key));
        set
    }
}

impl<K: Numbered> Word<K> {
    /// The word that holds this key alone.
    fn of(key: K) -> Self {
        let bit = key.number() % u32::BITS;
        Self { first: key.with_number(key.number() - bit), bits: 1 << bit }
    }

    fn keys(self) -> impl Iterator<Item = K> + Clone {
        let without_lowest = |bits: &u32| Some(bits & (bits - 1)).filter(|rest| *rest != 0);
        let lowest =
            move |bits: u32| self.first.with_number(self.first.number() + bits.trailing_zeros());
        successors(Some(self.bits), without_lowest).map(lowest)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use triply_model::ApplicationId;

    use super::*;

    const NUMBERS: [u32; 8] = [0, 1, 31, 32, 33, 64, u32::MAX - 1, u32::MAX];

    proptest! {
        #[test]
        fn it_is_a_set_whose_copies_never_change(
            steps in vec((0..2u64, select(&NUMBERS[..]), 0..5u8), 0..60),
        ) {
            let (mut set, mut plain) = (NumberSet::default(), BTreeSet::new());
            let mut copies = Vec::new();
            for (cluster_timestamp, sequence, action) in steps {
                let id = ApplicationId { cluster_timestamp, sequence };
                match action {
                    0 | 1 => prop_assert_eq!(set.insert(id), plain.insert(id)),
                    2 | 3 => {
                        set.remove(id);
                        plain.remove(&id);
                    }
                    _ => copies.push((set.clone(), plain.clone())),
                }
                prop_assert_eq!((set.contains(id), set.is_empty()), (plain.contains(&id), plain.is_empty()));
            }
            copies.push((set, plain));
            for (set, plain) in copies {
                prop_assert!(set.iter().eq(plain.iter().copied()));
                prop_assert_eq!(set, plain.into_iter().collect(), "what was removed leaves no trace");
            }
        }
    }
}
