//! Keys that count up, as nodes' numbers and applications' ids do.

use triply_model::ApplicationId;

use crate::NodeNumber;

/// A key that is a series and a number in it. Keys sort by the one and then the other.
pub trait Numbered: Copy + Ord {
    fn series(self) -> u64;
    fn number(self) -> u32;
    fn with_number(self, number: u32) -> Self;
}

impl Numbered for NodeNumber {
    fn series(self) -> u64 {
        0
    }

    fn number(self) -> u32 {
        self.0
    }

    fn with_number(self, number: u32) -> Self {
        Self(number)
    }
}

impl Numbered for ApplicationId {
    fn series(self) -> u64 {
        self.cluster_timestamp
    }

    fn number(self) -> u32 {
        self.sequence
    }

    fn with_number(self, sequence: u32) -> Self {
        Self { sequence, ..self }
    }
}
