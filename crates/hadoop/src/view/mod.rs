//! Triply's reports as YARN shows them.
//!
//! Whatever IPC, REST and JMX derive from a report is worked out here, so that they always agree.
//! An endpoint only gives these values, and the report's plain fields, the names of its protocol.

mod application;
mod cluster;
mod lifetime;
mod queue;

pub use application::{
    ApplicationView, AttemptView, ContainerView, daemon_url, diagnostics, log_url, master_log_url,
    proxy_url, set_link_scheme,
};
pub use cluster::{ClusterView, NodeView, partition_name, resource_units};
pub use lifetime::{LifetimeView, expiry_date, expiry_ms};
pub use queue::{PartitionView, QueueTree, QueueView, Ratio};
