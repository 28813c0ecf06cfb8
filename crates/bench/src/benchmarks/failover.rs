//! The time from a leader's death, or its freezing, to the next acknowledged write.

use std::time::{Duration, Instant};

use triply_proto::v1::NewApplicationRequest;
use triply_testkit::{Api, Cluster, Signal, wait_until};

use super::Benchmark;
use crate::figure::percentile;
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "failover",
    about: "from a signal to the leader until a client that was using it gets a write acknowledged",
    run,
};

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let cluster = bench.cluster().start();
    let api = cluster.api();
    let gaps = |signal| -> anyhow::Result<Vec<_>> {
        (0..bench.scale(30, 5)).map(|_| round(&cluster, &api, signal)).collect()
    };
    let (killed, frozen) = (gaps(Signal::SIGKILL)?, gaps(Signal::SIGSTOP)?);
    Ok(vec![
        Figure::millis("leader killed, median", percentile(&killed, 50)).at_most(100.0),
        Figure::millis("leader killed, worst", percentile(&killed, 100)).at_most(1000.0),
        Figure::millis("leader frozen, median", percentile(&frozen, 50)).at_most(600.0),
        Figure::millis("leader frozen, worst", percentile(&frozen, 100)),
    ])
}

fn round(cluster: &Cluster, api: &Api, signal: Signal) -> anyhow::Result<Duration> {
    let leader = cluster.daemon(&cluster.leader());
    api.failover.servers().prefer(&leader.api);
    api.call(NewApplicationRequest {})?;
    wait_until("the followers to draw level", || {
        let applied = |address: &str| api.describe(address).ok()?.applied_index;
        let level = applied(&leader.api);
        level.is_some() && cluster.replicas().iter().all(|rm| applied(&rm.api) == level)
    });

    let started = Instant::now();
    cluster.signal(&leader.id, signal);
    api.call(NewApplicationRequest {})?;
    let gap = started.elapsed();

    if signal == Signal::SIGSTOP {
        cluster.thaw(&leader.id);
    } else {
        wait_until("the old leader to be gone", || !cluster.is_alive(&leader.id));
        cluster.restart(&leader.id);
    }
    Ok(gap)
}
