//! Internal to Triply: ports, TLS, an HTTP server, tenants' shares, and gRPC calls that fail over.
//!
//! It knows nothing of applications, containers or queues, nor any of Triply's messages.

pub mod arrival;
pub mod blocking;
mod cutoff;
pub mod failover;
#[cfg(feature = "http")]
pub mod http;
pub mod listener;
pub mod lobby;
#[cfg(feature = "local")]
pub mod local;
pub mod shares;
pub mod tls;
