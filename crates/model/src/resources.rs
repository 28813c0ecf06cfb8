//! Amounts of memory, vcores and named resources. The arithmetic saturates, so no input can make
//! it panic.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::sync::Arc;

type Named = (Arc<str>, u64);

/// Three words, and a clone allocates nothing. It is not `Copy`, because nothing bounds how many
/// named resources a cluster has. Names are shared, not entered in a table, so each is freed with
/// the last value that has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources {
    pub memory_mb: u64,
    pub vcores: u64,
    /// Invariant: sorted by name, and `None` rather than empty. Arithmetic drops amounts of zero.
    named: Option<Arc<Vec<Named>>>,
}

impl Resources {
    /// YARN's names for the two resources that every cluster has.
    pub const MEMORY: &str = "memory-mb";
    pub const VCORES: &str = "vcores";

    #[inline]
    pub fn new(memory_mb: u64, vcores: u64) -> Self {
        Self { memory_mb, vcores, named: None }
    }

    /// The same memory and vcores, with exactly these named resources. No name may come twice.
    #[must_use]
    pub fn with_named<'a>(&self, named: impl IntoIterator<Item = (&'a str, u64)>) -> Self {
        let mut named: Vec<Named> =
            named.into_iter().map(|(name, amount)| (name.into(), amount)).collect();
        named.sort_unstable();
        Self { named: shared(named), ..*self }
    }

    #[inline]
    pub fn has_named(&self) -> bool {
        self.named.is_some()
    }

    /// The resources other than memory and vcores, by name.
    #[inline]
    pub fn named(&self) -> impl Iterator<Item = (&str, u64)> {
        self.entries().iter().map(|(name, amount)| (&**name, *amount))
    }

    /// Every resource by name, memory and vcores first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        [(Self::MEMORY, self.memory_mb), (Self::VCORES, self.vcores)]
            .into_iter()
            .chain(self.named())
    }

    pub fn get(&self, name: &str) -> u64 {
        match name {
            Self::MEMORY => self.memory_mb,
            Self::VCORES => self.vcores,
            _ => self.position(name).map_or(0, |at| self.entries()[at].1),
        }
    }

    pub fn set(&mut self, name: &str, amount: u64) {
        match name {
            Self::MEMORY => self.memory_mb = amount,
            Self::VCORES => self.vcores = amount,
            _ => {
                let position = self.position(name);
                let mut named = self.named.take().map(Arc::unwrap_or_clone).unwrap_or_default();
                match (position, amount) {
                    (Ok(at), 0) => drop(named.remove(at)),
                    (Ok(at), _) => named[at].1 = amount,
                    (Err(_), 0) => {}
                    (Err(at), _) => named.insert(at, (name.into(), amount)),
                }
                self.named = shared(named);
            }
        }
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.memory_mb == 0 && self.vcores == 0 && self.named().all(|(_, amount)| amount == 0)
    }

    /// Whether `room` has enough of everything, leaving vcores aside unless they count.
    #[inline]
    pub fn fits_in(&self, room: &Self, counts_vcores: bool) -> bool {
        self.memory_mb <= room.memory_mb
            && (!counts_vcores || self.vcores <= room.vcores)
            && self.named().all(|(name, amount)| amount <= room.get(name))
    }

    /// Applies `change` to each amount.
    #[must_use]
    #[inline]
    pub fn map(&self, change: impl Fn(u64) -> u64) -> Self {
        self.combine(&Self::default(), |amount, _| change(amount))
    }

    /// Applies `merge` to each pair of amounts, such as `u64::max`.
    #[must_use]
    #[inline]
    pub fn combine(&self, other: &Self, merge: impl Fn(u64, u64) -> u64) -> Self {
        let has_named = self.has_named() || other.has_named();
        Self {
            memory_mb: merge(self.memory_mb, other.memory_mb),
            vcores: merge(self.vcores, other.vcores),
            named: if has_named { merged(self.entries(), other.entries(), merge) } else { None },
        }
    }

    #[must_use]
    #[inline]
    pub fn times(&self, count: u64) -> Self {
        self.map(|amount| amount.saturating_mul(count))
    }

    #[inline]
    fn entries(&self) -> &[Named] {
        self.named.as_ref().map_or(&[], |named| named)
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.entries().binary_search_by(|(each, _)| (**each).cmp(name))
    }
}

fn shared(named: Vec<Named>) -> Option<Arc<Vec<Named>>> {
    (!named.is_empty()).then(|| Arc::new(named))
}

/// Walks two sorted lists at once. A name that one of them lacks counts as zero there.
#[inline(never)]
fn merged(
    mut left: &[Named],
    mut right: &[Named],
    merge: impl Fn(u64, u64) -> u64,
) -> Option<Arc<Vec<Named>>> {
    let mut named = Vec::with_capacity(left.len().max(right.len()));
    loop {
        let order = match (left.first(), right.first()) {
            (None, None) => return shared(named),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some((one, _)), Some((other, _))) => one.cmp(other),
        };
        let name = if order.is_le() { &left[0].0 } else { &right[0].0 };
        let ours = if order.is_le() { left.split_off_first() } else { None };
        let theirs = if order.is_ge() { right.split_off_first() } else { None };
        let amount = merge(ours.map_or(0, |each| each.1), theirs.map_or(0, |each| each.1));
        if amount > 0 && !is_built_in(name) {
            named.push((name.clone(), amount));
        }
    }
}

/// A message may list these among its named resources too, where they count for nothing.
fn is_built_in(name: &str) -> bool {
    matches!(name, Resources::MEMORY | Resources::VCORES)
}

impl Add for &Resources {
    type Output = Resources;

    #[inline]
    fn add(self, other: Self) -> Resources {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for &Resources {
    type Output = Resources;

    #[inline]
    fn sub(self, other: Self) -> Resources {
        self.combine(other, u64::saturating_sub)
    }
}

impl AddAssign<&Self> for Resources {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        *self = &*self + other;
    }
}

impl SubAssign<&Self> for Resources {
    #[inline]
    fn sub_assign(&mut self, other: &Self) {
        *self = &*self - other;
    }
}

impl<'a> Sum<&'a Resources> for Resources {
    fn sum<I: Iterator<Item = &'a Resources>>(all: I) -> Self {
        all.fold(Self::default(), |total, each| &total + each)
    }
}

/// Such as `2 GiB, 1 vcore, 2 yarn.io/gpu`.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.memory_mb {
            mb @ 1024.. if mb % 1024 == 0 => write!(f, "{} GiB", mb / 1024)?,
            mb => write!(f, "{mb} MiB")?,
        }
        write!(f, ", {} vcore{}", self.vcores, if self.vcores == 1 { "" } else { "s" })?;
        self.named().try_for_each(|(name, amount)| write!(f, ", {amount} {name}"))
    }
}
