//! The procedures of docs/operations.md.
//!
//! The default suite runs them on loopback. `scripts/test operations` runs them again with each
//! host in a network namespace of its own, along with those that need root.

mod disasters;
pub mod encryption;
mod formats;
mod growth;
mod members;
mod privileged;
mod revocation;

use std::fs;

use serde_json::Value;
use triply_testkit::{Cluster, Finished, Process, wait_for, wait_until};

fn start() -> Cluster {
    match std::env::var_os("TRIPLY_TEST_HOSTS") {
        Some(_) => crate::cluster().start_on_hosts(),
        None => crate::cluster().start(),
    }
}

/// Waits until `raft members` says of `id` that `key` is `value`, and returns all that it says.
#[track_caller]
fn wait_for_member(cluster: &Cluster, id: &str, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("the {key} of {id} to be {value}"), || {
        let listing = cluster.run(&["--json", "raft", "members"]).stdout;
        let members: Vec<Value> = serde_json::from_str(&listing).ok()?;
        members.into_iter().find(|member| member["id"] == id && member[key] == value)
    })
}

fn config_of(cluster: &Cluster, id: &str) -> String {
    cluster.daemon(id).config.display().to_string()
}

/// Starts a replica that is expected to stop by itself.
#[track_caller]
fn run_replica(cluster: &Cluster, id: &str) -> Finished {
    Process::spawn(cluster.command_on(id, &["rm", "--config", &config_of(cluster, id)])).wait()
}

fn destroy(cluster: &Cluster, id: &str) {
    if cluster.is_alive(id) {
        cluster.kill(id);
    }
    fs::remove_dir_all(cluster.daemon(id).data_dir).unwrap();
}

/// Brings a destroyed replica back as a voter.
#[track_caller]
fn replace(cluster: &Cluster, id: &str) {
    cluster.restart(id);
    cluster.run(&["raft", "replace", id]).ok();
    wait_for_member(cluster, id, "voter", true);
}

#[track_caller]
fn wait_for_exit(cluster: &Cluster, id: &str, notice: &str) {
    wait_until(&format!("{id} to exit"), || !cluster.is_alive(id));
    assert!(cluster.log(id).contains(notice), "{id} did not say {notice:?}");
}
