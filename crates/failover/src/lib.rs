//! Internal to Triply: gRPC calls that move to another replica by themselves.
//!
//! Every replica answers every call, and every call may be repeated. So this crate never looks for
//! the leader: it stays with a replica until that one fails or falls silent, and then asks the next.

mod failover;
mod failures;
mod rpc;

pub use failover::Failover;
pub use failures::is_passing;
pub use rpc::{Rpc, idle_heartbeat_wait_ms};
