//! Arithmetic on resources. It saturates, so that no input can make it panic.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use crate::v1::Resources;

impl Resources {
    /// YARN's names for the two resources that every cluster has.
    pub const MEMORY: &str = "memory-mb";
    pub const VCORES: &str = "vcores";

    pub fn new(memory_mb: u64, vcores: u64) -> Self {
        Self { memory_mb, vcores, ..Self::default() }
    }

    pub fn get(&self, name: &str) -> u64 {
        match name {
            Self::MEMORY => self.memory_mb,
            Self::VCORES => self.vcores,
            _ => self.named.get(name).copied().unwrap_or(0),
        }
    }

    pub fn set(&mut self, name: &str, amount: u64) {
        match name {
            Self::MEMORY => self.memory_mb = amount,
            Self::VCORES => self.vcores = amount,
            _ if amount == 0 => drop(self.named.remove(name)),
            _ => drop(self.named.insert(name.to_owned(), amount)),
        }
    }

    /// Every resource by name, memory and vcores first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        let named = self.named.iter().map(|(name, amount)| (name.as_str(), *amount));
        [(Self::MEMORY, self.memory_mb), (Self::VCORES, self.vcores)].into_iter().chain(named)
    }

    pub fn is_zero(&self) -> bool {
        self.memory_mb == 0 && self.vcores == 0 && self.named.values().all(|amount| *amount == 0)
    }

    /// Whether `room` has enough of everything, leaving vcores aside unless they count.
    pub fn fits_in(&self, room: &Self, counts_vcores: bool) -> bool {
        self.memory_mb <= room.memory_mb
            && (!counts_vcores || self.vcores <= room.vcores)
            && self.named.iter().all(|(name, amount)| *amount <= room.get(name))
    }

    /// Applies `change` to each amount.
    #[must_use]
    pub fn map(&self, change: impl Fn(u64) -> u64) -> Self {
        self.combine(&Self::default(), |amount, _| change(amount))
    }

    /// Applies `merge` to each pair of amounts, such as `u64::max`.
    #[must_use]
    pub fn combine(&self, other: &Self, merge: impl Fn(u64, u64) -> u64) -> Self {
        let mut merged =
            Self::new(merge(self.memory_mb, other.memory_mb), merge(self.vcores, other.vcores));
        if self.named.is_empty() && other.named.is_empty() {
            return merged;
        }
        for name in self.named.keys().chain(other.named.keys()) {
            merged.set(name, merge(self.get(name), other.get(name)));
        }
        merged
    }

    /// As [`Self::combine`], in place.
    fn merge(&mut self, other: &Self, merge: impl Fn(u64, u64) -> u64) {
        if self.named.is_empty() && other.named.is_empty() {
            self.memory_mb = merge(self.memory_mb, other.memory_mb);
            self.vcores = merge(self.vcores, other.vcores);
        } else {
            *self = self.combine(other, merge);
        }
    }

    #[must_use]
    pub fn times(&self, count: u64) -> Self {
        self.map(|amount| amount.saturating_mul(count))
    }
}

impl Add for &Resources {
    type Output = Resources;

    fn add(self, other: Self) -> Resources {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for &Resources {
    type Output = Resources;

    fn sub(self, other: Self) -> Resources {
        self.combine(other, u64::saturating_sub)
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.merge(other, u64::saturating_add);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.merge(other, u64::saturating_sub);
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
        self.named.iter().try_for_each(|(name, amount)| write!(f, ", {amount} {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_away_what_was_added_leaves_an_equal_value() {
        let (plain, mut gpu) = (Resources::new(1024, 1), Resources::new(512, 2));
        gpu.set("gpu", 2);
        let both = &plain + &gpu;
        assert_eq!(both.to_string(), "1536 MiB, 3 vcores, 2 gpu");
        assert_eq!(&both - &gpu, plain);
    }

    #[test]
    fn vcores_matter_only_when_they_count() {
        let (size, room) = (Resources::new(1024, 4), Resources::new(2048, 2));
        assert!(size.fits_in(&room, false));
        assert!(!size.fits_in(&room, true));
    }
}
