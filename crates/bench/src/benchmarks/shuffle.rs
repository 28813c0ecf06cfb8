//! A node's shuffle service beside Spark's own, under Spark's client, with the files in memory.

use anyhow::{Context, Result};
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

struct Service {
    name: &'static str,
    pid: i32,
    port: u16,
}

fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let cluster = bench.cluster().replicas(1).nodes(1).set("rm.cluster.master_expiry=1h").start();
    let mut figures = Vec::new();
    for case in &CASES {
        let port = Port::free()?;
        let mut serve = shuffle::program("spark", &[], "ShuffleLoad", &cluster.scratch(""));
        serve.args(["serve", &port.number().to_string(), case.secret]);
        let sparks = Process::spawn(serve);
        wait_for_output(&sparks, "serving");

        let (pid, own_port) = (cluster.daemon("nm1").pid, cluster.spark_shuffle_port());
        let ours = Service { name: "Triply", pid, port: own_port };
        let theirs = Service { name: "Spark", pid: sparks.pid().as_raw(), port: port.number() };
        let ours = measure(bench, &cluster, case, &ours)?;
        let theirs = measure(bench, &cluster, case, &theirs)?;
        let ratio = ours[0].value / theirs[0].value;
        figures.extend(ours.into_iter().chain(theirs));
        figures.push(Figure::new(
            format!("{}, throughput against Spark's", case.name),
            ratio,
            RATIO,
        ));
    }
    Ok(figures)
}

/// The throughput comes first.
fn measure(
    bench: &Bench,
    cluster: &Cluster,
    case: &Case,
    service: &Service,
) -> Result<[Figure; 3]> {
    let application = SparkApplication::start(cluster.api(), case.secret);
    let mut fetch = shuffle::program("spark", &[], "ShuffleLoad", &cluster.scratch(""));
    fetch.args(["fetch", &service.port.to_string(), case.secret, &application.id()]);
    fetch
        .arg(&application.folder)
        .args([case.block_bytes, bench.scale(15, 2)].map(|it| it.to_string()));
    let client = Process::spawn(fetch);
    wait_for_output(&client, "warm");
    let before = cpu_seconds(&[service.pid])?;
    let printed = client.wait_within(JVM_TIMEOUT).ok();
    let cpu = cpu_seconds(&[service.pid])? - before;
    application.master.kill_application();

    let result = printed.lines().last().and_then(|line| line.split_once(' '));
    let (bytes, seconds) = result.context("the client printed no result")?;
    let (bytes, seconds): (f64, f64) = (bytes.parse()?, seconds.parse()?);
    let name = |what| format!("{}, {}: {what}", case.name, service.name);
    Ok([
        Figure::new(name("throughput"), bytes / 1e6 / seconds, "MB/s"),
        Figure::new(name("the service's CPU for each GB"), cpu / (bytes / 1e9), "s"),
        Figure::new(name("the service's memory"), resident_mb(&[service.pid])?, "MB"),
    ])
}
