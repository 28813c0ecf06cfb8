//! How long Hadoop's own `AMRMClient` waits for a container while its leader fails.

use std::ops::Range;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use triply_interop::{Scenario, hadoop_conf_with, yarn_site};
use triply_testkit::Cluster;

use super::Benchmark;
use crate::figure::percentile;
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "stock-master",
    about: "Hadoop's AMRMClient, asking without pause through killed and frozen leaders",
    run,
};

/// Lets a restarted replica catch up, so that each fault strikes a whole cluster.
const SETTLE: Duration = Duration::from_secs(2);
/// Longer than the target, so that the client gets past the leader before that thaws.
const FREEZE: Duration = Duration::from_secs(20);

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let cluster = bench.cluster().nodes(1).node_resources("memory=64G,vcores=64").start();
    let mut addresses_only = yarn_site(&cluster);
    addresses_only.retain(|name, _| name.starts_with("yarn.resourcemanager."));

    // The client moves down its list, so each round strikes the replica that it has come to.
    let untuned = hadoop_conf_with(&cluster, addresses_only);
    let kills = longest_waits(&cluster, &untuned, bench.scale(21, 3), |leader| {
        cluster.kill(leader);
        sleep(SETTLE);
        cluster.restart(leader);
    })?;
    let freezes = longest_waits(&cluster, &cluster.hadoop_conf(), bench.scale(3, 1), |leader| {
        cluster.freeze(leader);
        sleep(FREEZE);
        cluster.thaw(leader);
    })?;
    Ok(vec![
        Figure::millis("leader killed, Hadoop's timers, median", percentile(&kills, 50))
            .at_most(250.0),
        Figure::millis("leader killed, Hadoop's timers, worst", percentile(&kills, 100))
            .at_most(1000.0),
        Figure::millis("leader frozen, generated settings, worst", percentile(&freezes, 100))
            .at_most(15_000.0),
    ])
}

fn longest_waits(
    cluster: &Cluster,
    conf: &Path,
    rounds: usize,
    fault: impl Fn(&str),
) -> anyhow::Result<Vec<Duration>> {
    let strike = |leader: &str| {
        cluster.lead_with(leader);
        sleep(SETTLE);
        timed(|| fault(leader))
    };
    waits_during(conf, || {
        ["rm1", "rm2", "rm3"].into_iter().cycle().take(rounds).map(strike).collect()
    })
}

/// When `fault` ran, by the clock that the scenario reads.
pub fn timed(fault: impl FnOnce()) -> Range<Duration> {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let began = now();
    fault();
    began..now()
}

/// For each fault, the longest wait for a container that overlaps it. The scenario itself fails if
/// it gets a container twice, or one that it did not ask for.
pub fn waits_during(
    conf: &Path,
    faults: impl FnOnce() -> Vec<Range<Duration>>,
) -> anyhow::Result<Vec<Duration>> {
    let scenario = Scenario::start(conf, "askWithoutPause");
    let faults = scenario.at("warm", faults);

    let printed = scenario.finish();
    let time = |ms: &str| ms.parse().ok().map(Duration::from_millis);
    let spans = printed.lines().filter_map(|line| line.strip_prefix("waited ")?.split_once(' '));
    let waits: Vec<_> =
        spans.filter_map(|(began, ended)| Some(time(began)?..time(ended)?)).collect();
    let longest = faults.iter().map(|fault| {
        let overlapping =
            waits.iter().filter(|wait| wait.start <= fault.end && fault.start <= wait.end);
        overlapping
            .map(|wait| wait.end.saturating_sub(wait.start))
            .max()
            .context("the master was not asking during a fault")
    });
    longest.collect()
}
