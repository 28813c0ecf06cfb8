//! A large cluster over the native protocol, beside one of a tenth of its size.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use triply_hadoop::client_conf::document;
use triply_proto::v1::{
    ApplySettingsRequest, ClusterSettings, GetClusterRequest, GetSettingsRequest,
};
use triply_testkit::{Api, Cluster, wait_for, wait_until, wait_within};

use super::Benchmark;
use crate::figure::percentile;
use crate::load::{self, Churn, Load, NativeWire, Pace};
use crate::meter::{cpu_seconds, peak_resident_mb, pids, resident_mb};
use crate::writes::{slowest_write_ms, time_write};
use crate::{Bench, Figure, snapshot_cost};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "scale",
    about: "20,000 nodes with 100 containers each (2,000 with 50 in a quick run)",
    run,
};

/// Keeps grants flowing, so that a pause in them shows. The window is wide, or else a node that is
/// slow to report an exit would stop the asks, and pass for such a pause.
pub const TRICKLE: Churn =
    Churn { masters: 10, window: 1000, batch: 1, poll: Duration::from_millis(50) };
/// The gap varies widely, as does the number of nodes that the killed replica was serving.
const KILLS: usize = 5;
const SNAPSHOTS: usize = 3;
const WATCH: Duration = Duration::from_secs(5);
const EXPIRING: Duration = Duration::from_secs(600);
const HOUR_MS: u64 = 3_600_000;

struct Filled {
    load: Load,
    cluster: Cluster,
    cpu_us_per_container: f64,
    largest_mb: f64,
}

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    ensure!(!bench.released, "the release lacks calls that this needs: leave out --released");
    let size = bench.scale(20_000, 2000);
    let pace = Pace::for_nodes(size)?;
    let Filled { cpu_us_per_container: small_cpu, largest_mb: small_mb, .. } =
        fill(bench, size / 10, pace)?;
    let Filled { mut load, cluster, cpu_us_per_container, largest_mb } = fill(bench, size, pace)?;
    let sharing = size as f64 / NativeWire::node_clients()? as f64;
    let nodes = if pace == Pace::Light { "nodes, at a lightened pace" } else { "nodes" };
    let mut figures = vec![
        Figure::new(nodes, size as f64, ""),
        Figure::new("nodes for each pair of connections", sharing.max(1.0), ""),
        Figure::new("largest replica, resident", largest_mb, "MB").at_most(1500.0),
        Figure::new("  beside a tenth of the size", largest_mb / small_mb, "x").at_most(10.0),
        Figure::new("replicas' CPU per container granted", cpu_us_per_container, "us"),
        Figure::new("  beside a tenth of the size", cpu_us_per_container / small_cpu, "x")
            .at_most(1.5),
    ];
    let (api, leader) = (cluster.api(), cluster.daemon(&cluster.leader()));
    let mut pause = |name: &str, work: &mut dyn FnMut()| {
        anyhow::Ok(Figure::millis(
            format!("longest gap in grants: {name}"),
            load.during(work)?.longest_gap,
        ))
    };

    let http = cluster.http(&leader.id);
    let fetch = |path: &str| time(|| assert_eq!(http.get(path).status, 200));
    let pages = [
        "/console/data/applications?search=99",
        "/console/data/events?search=99",
        "/console/data/nodes",
        "/console/data/queues",
        "/console/data/usage?by=user",
        "/console/data/totals",
        "/ws/v1/cluster/apps?queue=team1&limit=100",
    ];
    let slowest = pages.map(fetch).into_iter().max().unwrap_or_default();
    figures
        .push(Figure::millis("slowest console page or filtered REST call", slowest).at_most(200.0));
    figures.push(pause("undisturbed", &mut || sleep(WATCH))?);
    figures.push(pause("polling the full list", &mut || {
        repeat_for(WATCH, || _ = fetch("/ws/v1/cluster/apps"))
    })?);

    api.failover.servers().prefer(&leader.api);
    figures.push(Figure::millis(
        "a write, median",
        percentile(&(0..200).map(|_| time_write(&api)).collect::<Vec<_>>(), 50),
    ));
    let rounds = bench.scale(SNAPSHOTS, 1);
    figures.extend(snapshot_cost::measure(&cluster, &api, rounds, "under load")?);

    let (mut gaps, mut slowest_restart) = (Vec::new(), Duration::ZERO);
    let mut peak_mb = 0.0_f64;
    for _ in 0..bench.scale(KILLS, 1) {
        let leader = cluster.leader();
        peak_mb = peak_mb.max(peak_resident_mb(cluster.daemon(&leader).pid)?);
        let tally = load.during(|| {
            cluster.kill(&leader);
            sleep(3 * WATCH);
        })?;
        gaps.push(tally.longest_gap.as_secs_f64() * 1000.0);
        slowest_restart = slowest_restart.max(time_restart(&cluster, &api, &leader));
    }
    figures.extend([
        Figure::median("gap in grants when the leader is killed, median", &gaps, "ms")
            .at_most(500.0),
        Figure::millis("a replica restarts and catches up", slowest_restart).at_most(10_000.0),
    ]);
    // Each new leader restarts the timers, so a node that it never hears is lost only an expiry later.
    let expiry_ms = api.call(GetSettingsRequest {})?.settings.node_expiry_ms;
    load.observe(Duration::from_millis(expiry_ms))?;
    let nodes = || api.call(GetClusterRequest::default()).map(|report| report.nodes);
    let lost = nodes()?.lost;
    for pid in pids(&cluster.replicas()) {
        peak_mb = peak_mb.max(peak_resident_mb(pid)?);
    }
    figures.extend([
        Figure::new("nodes lost", lost.into(), "").at_most(0.0),
        Figure::new("the most that a replica held under load", peak_mb, "MB").at_most(1500.0),
    ]);

    // The callers alone keep two cores busy, which hides what a snapshot adds. Their state stays.
    figures.extend(without_expiry(&cluster, || {
        drop(load);
        sleep(WATCH);
        snapshot_cost::measure(&cluster, &api, rounds, "callers silent")
    })?);

    // All fell silent together, as when the replicas are cut off from the rest of the site.
    let all_expired = || {
        let report = api.call(GetClusterRequest::default()).ok()?;
        (report.nodes.lost as usize == size && report.applications.running == 0).then_some(())
    };
    let slowest = slowest_write_ms(&api, || wait_within(EXPIRING, "all to expire", all_expired));
    figures.push(Figure::new("slowest write while every node and master expires", slowest, "ms"));
    Ok(figures)
}

pub fn start(bench: &Bench) -> Cluster {
    bench.cluster().nodes(0).queues("capacity-scheduler.xml", &document(load::queues())).start()
}

pub fn largest_mb(cluster: &Cluster) -> anyhow::Result<f64> {
    pids(&cluster.replicas())
        .into_iter()
        .try_fold(0.0, |largest: f64, pid| Ok(largest.max(resident_mb(&[pid])?)))
}

/// As many applications as nodes or, under a light load, a tenth as many that are ten times as large.
fn fill(bench: &Bench, size: usize, pace: Pace) -> anyhow::Result<Filled> {
    let (cluster, lasting) = (start(bench), bench.scale(100, 50));
    let mut wire = NativeWire::to(&cluster)?;
    wire.pace = pace;
    let mut load = match pace {
        Pace::Real => Load::start(wire, size, size, lasting)?,
        Pace::Light => {
            without_expiry(&cluster, || Load::start(wire, size, size / 10, lasting * 10))?
        }
    };
    let cpu_us_per_container =
        cpu_seconds(&pids(&cluster.replicas()))? * 1e6 / (size as f64 * f64::from(lasting));
    load.set_churn(TRICKLE);
    load.observe(WATCH)?;
    Ok(Filled { largest_mb: largest_mb(&cluster)?, load, cluster, cpu_us_per_container })
}

/// Lets no node, master or grant expire while `work` runs.
fn without_expiry<T>(
    cluster: &Cluster,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let api = cluster.api();
    let apply = |settings| api.call(ApplySettingsRequest { settings, expected_revision: None });
    let usual = api.call(GetSettingsRequest {})?.settings;
    apply(ClusterSettings {
        node_expiry_ms: HOUR_MS,
        master_expiry_ms: HOUR_MS,
        grant_expiry_ms: HOUR_MS,
        ..usual.clone()
    })?;
    let done = work()?;
    apply(usual)?;
    Ok(done)
}

/// Until the replica has applied all that the leader had when it began.
fn time_restart(cluster: &Cluster, api: &Api, replica: &str) -> Duration {
    let applied = |id: &str| api.describe(&cluster.daemon(id).api).ok()?.applied_index;
    let target = wait_for("a leader", || applied(&cluster.leader()));
    time(|| {
        cluster.restart(replica);
        wait_until("it to catch up", || applied(replica) >= Some(target));
    })
}

fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn repeat_for(limit: Duration, mut work: impl FnMut()) {
    let began = Instant::now();
    while began.elapsed() < limit {
        work();
    }
}
