//! Comparing amounts of several resources (Hadoop's `ResourceCalculator`).

use triply_model::Resources;

/// What a comparison of two amounts looks at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Memory,
    /// Whichever counted resource gives the highest ratio.
    Dominant {
        vcores: bool,
    },
}

impl Measure {
    /// `used` as a multiple of `whole`, unless `whole` has nothing to measure by.
    pub fn load(self, used: &Resources, whole: &Resources) -> Option<f64> {
        let ratio = |used: u64, whole: u64| (whole > 0).then(|| used as f64 / whole as f64);
        let memory = ratio(used.memory_mb, whole.memory_mb);
        let Self::Dominant { vcores } = self else { return memory };
        let vcores = ratio(used.vcores, whole.vcores).filter(|_| vcores);
        let named = whole.named().filter_map(|(name, whole)| ratio(used.get(name), whole));
        memory.into_iter().chain(vcores).chain(named).reduce(f64::max)
    }
}
