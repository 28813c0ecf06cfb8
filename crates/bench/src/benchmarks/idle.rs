//! What a cluster with nothing to do costs.

use std::thread;
use std::time::Duration;

use triply_testkit::Daemon;

use super::Benchmark;
use crate::meter::{cpu_seconds, pids, resident_mb};
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark =
    Benchmark { name: "idle", about: "three replicas and two nodes, after one job", run };

/// For the job's last reports to reach the log.
const SETTLE: Duration = Duration::from_secs(3);

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let cluster = bench.cluster().start();
    cluster.run(&["run", "-n", "4", "--", "true"]).ok();
    let (api, leader) = (cluster.api(), cluster.daemon(&cluster.leader()));
    let daemons = pids(&[cluster.replicas(), cluster.nodes()].concat());
    thread::sleep(SETTLE);

    let seconds = bench.scale(90, 10);
    let last_index = || anyhow::Ok(api.describe(&leader.api)?.last_index());
    let (index_before, cpu_before) = (last_index()?, cpu_seconds(&daemons)?);
    thread::sleep(Duration::from_secs(seconds));
    let entries = last_index()? - index_before;
    let cpu_percent = 100.0 * (cpu_seconds(&daemons)? - cpu_before) / seconds as f64;

    Ok(vec![
        Figure::new(format!("log entries in {seconds} s"), entries as f64, "").at_most(0.0),
        // The statistics of the write-ahead log take 26 MB of this, however idle it is.
        Figure::new("largest replica, resident", largest(&cluster.replicas())?, "MB").at_most(66.0),
        Figure::new("largest node, resident", largest(&cluster.nodes())?, "MB").at_most(40.0),
        Figure::new("all five together, of one core", cpu_percent, "%"),
    ])
}

fn largest(daemons: &[Daemon]) -> anyhow::Result<f64> {
    daemons
        .iter()
        .try_fold(0.0, |largest: f64, daemon| Ok(largest.max(resident_mb(&[daemon.pid])?)))
}
