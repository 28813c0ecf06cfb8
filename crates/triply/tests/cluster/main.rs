//! Tests of the real binary, as users run it. One module per subject, all in one executable.

mod nodes;

mod administration;
mod bad_input;
mod callers;
mod certificates;
mod clocks;
mod commands;
mod demo;
mod dev;
mod failover;
mod history;
mod import;
mod jobs;
mod kerberos;
mod lifecycle;
mod lists;
mod logins;
mod masters;
mod operations;
mod ports;
mod prometheus;
mod queues;
mod run;
mod soak;
mod stock_nodes;
mod tasks;
mod upgrade;
mod uploads;
mod web;

use std::process::Command;

use triply_testkit::{Builder, Cluster, Finished, Process};

const TRIPLY: &str = env!("CARGO_BIN_EXE_triply");

/// Three replicas and two nodes, unless the test asks for something else.
fn cluster() -> Builder {
    Cluster::builder(TRIPLY)
}

/// Runs a command that needs no cluster.
fn triply(args: &[&str]) -> Finished {
    let mut command = Command::new(TRIPLY);
    command.args(args).env_remove("TRIPLY_CONFIG");
    Process::spawn(command).wait()
}
