//! Internal to Triply: the NodeManager. It knows nothing of Raft.
//!
//! The `ledger` says what the node holds, and is kept in its `record`. The `heartbeat` and the
//! `service` change the ledger; a task for each `container` makes the processes follow it.

mod account;
mod aggregation;
pub mod config;
mod container;
mod daemon;
mod disks;
mod grpc;
mod hadoop;
mod health;
mod heartbeat;
mod helper;
mod helper_main;
mod http;
mod launch;
mod ledger;
mod localize;
mod logs;
mod machine;
mod metrics;
mod monitor;
mod node;
mod process;
mod record;
mod recovery;
mod script;
mod service;
mod upkeep;

use std::time::{SystemTime, UNIX_EPOCH};

pub use config::Config;
pub use daemon::run;
pub use helper_main::run_helper;
pub use recovery::end_containers;

fn now_ms() -> u64 {
    epoch_ms(SystemTime::now())
}

fn epoch_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
