//! The units in which YARN counts named resources.

/// Each with its size in the smallest of them.
const UNITS: [(&str, u128); 15] = [
    ("p", 1),
    ("n", ONE / 1_000_000_000),
    ("u", ONE / 1_000_000),
    ("m", ONE / 1_000),
    ("", ONE),
    ("k", ONE * 1_000),
    ("M", ONE * 1_000_000),
    ("G", ONE * 1_000_000_000),
    ("T", ONE * 1_000_000_000_000),
    ("P", ONE * 1_000_000_000_000_000),
    ("Ki", ONE << 10),
    ("Mi", ONE << 20),
    ("Gi", ONE << 30),
    ("Ti", ONE << 40),
    ("Pi", ONE << 50),
];
const ONE: u128 = 1_000_000_000_000;

pub fn is_known(unit: &str) -> bool {
    size_of(unit).is_some()
}

/// Rounds down. `None` if a unit is not known, or the result is too large.
pub fn convert(amount: u64, from: &str, to: &str) -> Option<u64> {
    (u128::from(amount).checked_mul(size_of(from)?)? / size_of(to)?).try_into().ok()
}

fn size_of(unit: &str) -> Option<u128> {
    UNITS.iter().find(|(name, _)| *name == unit).map(|(_, size)| *size)
}
