//! The states that follow from a node's or a container's record, and so are never stored.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeState {
    Running,
    Unhealthy,
    Decommissioning,
    Decommissioned,
    Lost,
    Shutdown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerState {
    Allocated,
    Running,
    Stopping,
    Complete,
}

/// YARN's word, such as `RUNNING`.
impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_ascii_uppercase())
    }
}
