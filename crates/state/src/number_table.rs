//! A map for keys that count up, as nodes' numbers and applications' ids do.
//!
//! A key's digits lead straight to its value, so a look-up compares next to nothing. Copies share
//! all that neither has changed.

use imbl::OrdMap;
use triomphe::Arc;

use crate::numbered::Numbered;

/// Changing a value that a view shares copies the pointers to its neighbours, and each of those
/// copies writes to a counter that is seldom in the processor's cache. So the tree is narrow.
const WIDTH: usize = 8;

/// Invariant: it has a child, so that equal maps have the same shape.
type Branch<T> = Arc<[Option<T>; WIDTH]>;
type Page<T> = Branch<Branch<Branch<Branch<T>>>>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NumberTable<T> {
    /// By series, and by what is left of a number without its last four digits.
    pages: OrdMap<(u64, usize), Page<T>>,
}

impl<T> Default for NumberTable<T> {
    fn default() -> Self {
        Self { pages: OrdMap::new() }
    }
}

impl<T: Clone> NumberTable<T> {
    pub fn get(&self, key: impl Numbered) -> Option<&T> {
        let (page, [top, upper, lower, leaf]) = digits(key);
        self.pages.get(&page)?[top].as_ref()?[upper].as_ref()?[lower].as_ref()?[leaf].as_ref()
    }

    pub fn get_mut(&mut self, key: impl Numbered) -> Option<&mut T> {
        let (page, [top, upper, lower, leaf]) = digits(key);
        let below = child(self.pages.get_mut(&page)?, top).as_mut()?;
        let below = child(child(below, upper).as_mut()?, lower).as_mut()?;
        child(below, leaf).as_mut()
    }

    /// In order of key.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &T> {
        let pages = self.pages.values();
        pages.flat_map(children).flat_map(children).flat_map(children).flat_map(children)
    }

    pub fn insert(&mut self, key: impl Numbered, value: T) {
        let (page, [top, upper, lower, leaf]) = digits(key);
        let below = child(self.pages.entry(page).or_default(), top).get_or_insert_default();
        let below = child(below, upper).get_or_insert_default();
        *child(child(below, lower).get_or_insert_default(), leaf) = Some(value);
    }

    pub fn remove(&mut self, key: impl Numbered) -> Option<T> {
        let (page, [top, upper, lower, leaf]) = digits(key);
        let root = self.pages.get_mut(&page)?;
        let value = take_below(root, top, |branch| {
            take_below(branch, upper, |branch| {
                take_below(branch, lower, |branch| child(branch, leaf).take())
            })
        });
        if children(root).next().is_none() {
            self.pages.remove(&page);
        }
        value
    }
}

/// The key's page, and its way down from there.
fn digits(key: impl Numbered) -> ((u64, usize), [usize; 4]) {
    let number = key.number() as usize;
    let page = (key.series(), number / WIDTH.pow(4));
    (page, [3, 2, 1, 0].map(|place| number / WIDTH.pow(place) % WIDTH))
}

fn children<T>(branch: &Branch<T>) -> impl DoubleEndedIterator<Item = &T> {
    branch.iter().flatten()
}

fn child<T: Clone>(branch: &mut Branch<T>, digit: usize) -> &mut Option<T> {
    &mut Arc::make_mut(branch)[digit]
}

/// Takes a value from one child of `branch`, and drops that child if it is left empty.
fn take_below<C: Clone, T>(
    branch: &mut Branch<Branch<C>>,
    digit: usize,
    take: impl FnOnce(&mut Branch<C>) -> Option<T>,
) -> Option<T> {
    let below = child(branch, digit);
    let value = take(below.as_mut()?);
    below.take_if(|below| children(below).next().is_none());
    value
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use triply_model::ApplicationId;

    use super::*;

    proptest! {
        #[test]
        fn it_is_a_map_whose_copies_never_change(steps in vec((0..2u64, 0..16u32, 0..5u8), 0..100)) {
            let (mut table, mut plain) = (NumberTable::default(), BTreeMap::new());
            let mut copies = Vec::new();
            for (step, (cluster_timestamp, index, action)) in steps.into_iter().enumerate() {
                let id = ApplicationId { cluster_timestamp, sequence: index.pow(4) };
                match action {
                    0 | 3 => {
                        table.insert(id, step);
                        plain.insert(id, step);
                    }
                    1 => prop_assert_eq!(table.remove(id), plain.remove(&id)),
                    2 => table.get_mut(id).into_iter().chain(plain.get_mut(&id)).for_each(|it| *it += 1),
                    _ => copies.push((table.clone(), plain.clone())),
                }
                prop_assert_eq!(table.get(id), plain.get(&id));
            }
            copies.push((table, plain));
            for (table, plain) in copies {
                prop_assert!(table.values().eq(plain.values()));
                prop_assert!(table.values().rev().eq(plain.values().rev()));
                let mut fresh = NumberTable::default();
                plain.into_iter().for_each(|(id, value)| fresh.insert(id, value));
                prop_assert_eq!(table, fresh, "what was removed leaves no trace");
            }
        }
    }
}
