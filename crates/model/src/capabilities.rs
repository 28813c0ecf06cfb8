//! What a NodeManager can do. Hadoop's own has none of these, and Triply's has them all.

/// The application type of `triply run`.
pub const NATIVE_KIND: &str = "TRIPLY";

/// A set of capabilities: those that a node has, or those that an application needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capabilities(u8);

impl Capabilities {
    pub const NONE: Self = Self(0);
    /// It can start the containers of `triply run`.
    pub const NATIVE_TASKS: Self = Self(1);
    /// It numbers its processes, so its calls can be ordered across a restart.
    pub const INCARNATIONS: Self = Self(1 << 1);
    /// It takes an exit with each order to stop, and reports it even if the container never started.
    pub const CONFIRMS_STOPS: Self = Self(1 << 2);
    /// It starts the masters that the answer to a heartbeat names.
    pub const LAUNCHES_MASTERS: Self = Self(1 << 3);
    /// It finds a new leader at once, so it may be expired after a short silence.
    pub const QUICK_FAILOVER: Self = Self(1 << 4);
    const ALL: Self = Self((1 << 5) - 1);

    /// Of a node whose heartbeats carry this incarnation. Hadoop's NodeManager sends none.
    pub fn of_node(incarnation: u64) -> Self {
        if incarnation == 0 { Self::NONE } else { Self::ALL }
    }

    /// What the containers of an application of this type need of a node.
    pub fn needed_by(kind: &str) -> Self {
        if kind == NATIVE_KIND { Self::NATIVE_TASKS } else { Self::NONE }
    }

    pub fn contains(self, needed: Self) -> bool {
        self.0 & needed.0 == needed.0
    }
}
