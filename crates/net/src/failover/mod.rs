//! gRPC calls that move to another replica by themselves.
//!
//! Every replica answers every call, and every call may be repeated. So this module never looks for
//! the leader: it stays with a replica until that one fails or falls silent, and then asks the next.

mod failures;
mod servers;

pub use failures::is_retryable;
pub use servers::Failover;
