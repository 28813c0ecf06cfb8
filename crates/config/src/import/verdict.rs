//! What became of a key.

use triply_text::xml::Origin;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Used,
    /// No user could tell that it was ignored.
    Unneeded,
    /// Triply will not do what it asks.
    Unsupported,
}

#[derive(Debug)]
pub struct Verdict {
    pub key: String,
    pub origin: Origin,
    pub fate: Fate,
    /// Where it went, or why it went nowhere.
    pub note: String,
}
