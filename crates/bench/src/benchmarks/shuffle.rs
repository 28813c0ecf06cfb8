//! A node's shuffle service beside Spark's own, under Spark's client, with the files in memory.

use anyhow::{Context, Result, ensure};
use triply_interop::{JVM_TIMEOUT, shuffle, wait_for_output};
use triply_testkit::{Cluster, Port, Process, SparkApplication};

use super::Benchmark;
use crate::figure::RATIO;
use crate::meter::{cpu_seconds, resident_mb};
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark =
    Benchmark { name: "shuffle", about: "Spark's shuffle service, ours and Spark's own", run };

struct Case {
    name: &'static str,
    block_bytes: u32,
    secret: &'static str,
}

const CASES: [Case; 3] = [
    Case { name: "1 MiB blocks", block_bytes: 1 << 20, secret: "" },
    Case { name: "4 KiB blocks", block_bytes: 4 << 10, secret: "" },
    Case { name: "1 MiB blocks under AES/CTR", block_bytes: 1 << 20, secret: shuffle::SECRET },
];

/// What one service did in all its turns.
struct Outcome {
    /// Of each turn.
    mb_per_second: Vec<f64>,
    cpu_seconds_per_gb: f64,
    resident_mb: f64,
}

fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let cluster = bench.cluster().replicas(1).nodes(1).set("rm.cluster.master_expiry=1h").start();
    let mut figures = Vec::new();
    for case in &CASES {
        let [ours, theirs] = measure(bench, &cluster, case)?;
        for (service, outcome) in [("Triply", &ours), ("Spark", &theirs)] {
            let name = |what| format!("{}, {service}: {what}", case.name);
            figures.extend([
                Figure::median(name("throughput"), &outcome.mb_per_second, "MB/s"),
                Figure::new(name("CPU for each GB"), outcome.cpu_seconds_per_gb, "s"),
                Figure::new(name("resident"), outcome.resident_mb, "MB"),
            ]);
        }
        let rounds = ours.mb_per_second.iter().zip(&theirs.mb_per_second);
        let ratios = Vec::from_iter(rounds.map(|(ours, theirs)| ours / theirs));
        let name = format!("{}, throughput against Spark's", case.name);
        figures.push(Figure::median(name, &ratios, RATIO));
    }
    Ok(figures)
}

/// One client fetches the same files from the node and from Spark's service in turn, so that both
/// meet the same noise.
fn measure(bench: &Bench, cluster: &Cluster, case: &Case) -> Result<[Outcome; 2]> {
    let program = || shuffle::program("spark", &[], "ShuffleLoad", &cluster.scratch(""));
    let (sparks_port, mut serve) = (Port::free()?, program());
    serve.args(["serve", &sparks_port.number().to_string(), case.secret]);
    let sparks = Process::spawn(serve);
    let application = SparkApplication::start(cluster.api(), case.secret);
    wait_for_output(&sparks, "serving");
    let pids = [cluster.daemon("nm1").pid, sparks.pid().as_raw()];
    let ports = [cluster.spark_shuffle_port(), sparks_port.number()].map(|port| port.to_string());

    let (seconds, rounds) = bench.scale((4, 7), (1, 3));
    let mut fetch = program();
    fetch.args(["fetch", &ports.join(","), case.secret, &application.id()]);
    fetch.arg(&application.folder);
    fetch.args([case.block_bytes, seconds, rounds].map(|number| number.to_string()));
    let client = Process::spawn(fetch);
    wait_for_output(&client, "warm");
    let cpu_before = [cpu_seconds(&pids[..1])?, cpu_seconds(&pids[1..])?];
    let printed = client.wait_within(JVM_TIMEOUT).ok();

    let outcome = |service: usize| {
        let (mut mb_per_second, mut total_mb) = (Vec::new(), 0.0);
        let start = format!("{} ", ports[service]);
        for turn in printed.lines().filter_map(|line| line.strip_prefix(&start)) {
            let (bytes, seconds) = turn.split_once(' ').context("a turn has no time")?;
            let mb = bytes.parse::<f64>()? / 1e6;
            mb_per_second.push(mb / seconds.parse::<f64>()?);
            total_mb += mb;
        }
        ensure!(total_mb > 0.0, "the client fetched nothing: {printed}");
        let cpu = cpu_seconds(&[pids[service]])? - cpu_before[service];
        let resident_mb = resident_mb(&[pids[service]])?;
        Ok(Outcome { mb_per_second, cpu_seconds_per_gb: cpu / (total_mb / 1e3), resident_mb })
    };
    let outcomes = [outcome(0)?, outcome(1)?];
    application.master.kill_application();
    Ok(outcomes)
}
