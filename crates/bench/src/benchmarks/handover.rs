//! The pause in writes that a planned change of leader causes.

use std::thread;
use std::time::{Duration, Instant};

use triply_consensus::Admin;
use triply_proto::v1::NewApplicationRequest;
use triply_testkit::{Api, Cluster};

use super::Benchmark;
use crate::figure::percentile;
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "handover",
    about: "the longest wait for a write, by a client that writes without a break through a transfer",
    run,
};

/// Writing goes on this long before each transfer, and after it.
const MARGIN: Duration = Duration::from_millis(200);

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let cluster = bench.cluster().start();
    let api = cluster.api();
    let addresses: Vec<_> = cluster.replicas().into_iter().map(|replica| replica.api).collect();
    let admin = Admin::new(api.failover.tls().clone(), &addresses);
    let rounds = (0..bench.scale(30, 5)).map(|_| round(&cluster, &api, &admin));
    let pauses = rounds.collect::<anyhow::Result<Vec<_>>>()?;
    Ok(vec![
        Figure::millis("pause, median", percentile(&pauses, 50)).at_most(50.0),
        Figure::millis("pause, worst", percentile(&pauses, 100)),
    ])
}

fn round(cluster: &Cluster, api: &Api, admin: &Admin) -> anyhow::Result<Duration> {
    api.failover.servers().prefer(&cluster.daemon(&cluster.leader()).api);
    api.call(NewApplicationRequest {})?;
    thread::scope(|scope| {
        let transfer = scope.spawn(|| {
            thread::sleep(MARGIN);
            let outcome = api.runtime.block_on(admin.transfer(None));
            thread::sleep(MARGIN);
            outcome
        });
        let mut longest = Duration::ZERO;
        while !transfer.is_finished() {
            let started = Instant::now();
            api.call(NewApplicationRequest {})?;
            longest = longest.max(started.elapsed());
        }
        transfer.join().expect("the transfer does not panic")?;
        Ok(longest)
    })
}
