//! How often simulated nodes call.

use std::io;
use std::thread::available_parallelism;

use triply_client::rpc::idle_heartbeat_wait_ms;
use triply_model::limits::WAIT_MS;

/// Past this, the replicas and the generator cannot keep up with callers at their real pace.
const NODES_PER_CORE: usize = 2500;

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Real,
    /// Nodes stay silent until the masters have their lasting containers, and then report them all
    /// at once, so nothing may expire meanwhile. An idle node calls as seldom as it may.
    Light,
}

impl Pace {
    /// The nearest to real that this machine can carry.
    pub fn for_nodes(nodes: usize) -> io::Result<Self> {
        let is_too_many = nodes > NODES_PER_CORE * available_parallelism()?.get();
        Ok(if is_too_many { Self::Light } else { Self::Real })
    }

    pub(super) fn idle_wait_ms(self) -> u32 {
        match self {
            Self::Real => idle_heartbeat_wait_ms(),
            Self::Light => WAIT_MS,
        }
    }
}
