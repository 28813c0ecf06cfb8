//! Ratios in millionths, and the amounts that are written with them.

use std::fmt;

use triply_model::Resources;
use triply_proto::store::Amount;

/// 100%, or a factor or weight of 1.
pub const WHOLE: u64 = 1_000_000;

/// `ppm` millionths of `amount`, to the nearest unit, so that 33.3333% of 12 is 4.
pub fn portion(amount: u64, ppm: u64) -> u64 {
    let exact = u128::from(amount) * u128::from(ppm) + u128::from(WHOLE / 2 - 1);
    u64::try_from(exact / u128::from(WHOLE)).unwrap_or(u64::MAX)
}

/// The ratio that `amount` gives for a resource, if it gives one.
pub fn ratio_of(amount: &Amount, resource: &str) -> Option<u64> {
    amount.resource_ppm.get(resource).copied().or(amount.ppm)
}

/// The limit that `maximum` sets, with `u64::MAX` for each resource that it leaves alone.
pub(super) fn ceiling(maximum: &Amount, base: &Resources) -> Resources {
    let mut ceiling = Resources::default();
    for (resource, whole) in base.iter() {
        let limit = match (maximum.absolute.get(resource), ratio_of(maximum, resource)) {
            (Some(absolute), _) => *absolute,
            // A small share of few vcores must not round to a queue that can run nothing.
            (None, Some(ppm @ 1..WHOLE)) => portion(whole, ppm).max(1),
            (None, Some(0)) => 0,
            (None, _) => u64::MAX,
        };
        ceiling.set(resource, limit);
    }
    ceiling
}

/// Whether `size` more would stay within `limit`, in the resources of which `size` takes any.
pub fn stays_within(used: &Resources, size: &Resources, limit: &Resources, vcores: bool) -> bool {
    let within = |used: u64, size: u64, limit| size == 0 || used.saturating_add(size) <= limit;
    within(used.memory_mb, size.memory_mb, limit.memory_mb)
        && (!vcores || within(used.vcores, size.vcores, limit.vcores))
        && size.named().all(|(name, size)| within(used.get(name), size, limit.get(name)))
}

/// Writes millionths as a plain number, such as `1.5`.
pub struct Factor(pub u64);

/// Writes millionths as a percentage, such as `12.5%`.
pub struct Percent(pub u64);

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = format!("{}.{:06}", self.0 / WHOLE, self.0 % WHOLE);
        f.write_str(number.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", Factor(self.0.saturating_mul(100)))
    }
}
