//! Internal to Triply: ports, TLS, an HTTP server, tenants' shares, and gRPC calls that fail over.
//!
//! It knows nothing of applications, containers or queues, nor any of Triply's messages.

pub mod failover;
#[cfg(feature = "http")]
pub mod http;
pub mod listener;
#[cfg(feature = "local")]
pub mod local;
pub mod shares;
pub mod tls;
