//! Internal to Triply: clusters of real processes for tests and benchmarks.
//!
//! Everything goes through the `triply` binary, as it would for a user. Calls block, and panic
//! with the evidence when something is wrong.

mod api;
mod clock;
mod cluster;
mod http;
mod kdc;
mod master;
mod network;
mod process;
mod release;
mod spark_shuffle;
mod wait;

pub use api::Api;
pub use clock::Clock;
pub use cluster::{Builder, Cluster, Daemon, turn_to_begin};
pub use http::{Http, HttpAnswer};
pub use kdc::Kdc;
pub use master::RawMaster;
pub use network::Network;
pub use nix::sys::signal::Signal;
pub use process::{Finished, Process};
pub use release::released;
pub use spark_shuffle::SparkApplication;
pub use triply_net::local::{Port, processes};
pub use wait::{WAIT_TIMEOUT, wait_for, wait_until, wait_until_ok, wait_within};
