//! Triply beside Hadoop and beside its own latest release, under one load generator that speaks
//! Hadoop's protocols to all.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Context;
use triply_hadoop::client_conf::document;
use triply_interop::{hadoop_conf_with, yarn_site};
use triply_testkit::{Cluster, Port};

use super::Benchmark;
use super::stock_master::{timed, waits_during};
use crate::figure::{RATIO, percentile};
use crate::load::{self, Churn, HadoopWire, Load, Ports};
use crate::meter::{cpu_seconds, pids, resident_mb, stolen_seconds};
use crate::peer::{Peer, Tuning};
use crate::samples::Samples;
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "versus",
    about: "Triply beside its latest release, and beside Hadoop with ZooKeeper, at its defaults and tuned",
    run,
};

pub const ALONE: Benchmark = Benchmark {
    name: "alone",
    about: "one round of Triply's part in `versus`, to tune and profile",
    run: run_alone,
};

pub const HEAPS: Benchmark = Benchmark {
    name: "peer-heap",
    about: "tuned Hadoop at 10,000 nodes, with ever smaller heaps",
    run: try_heaps,
};

/// The smallest with which `peer-heap` finds 95% of the best throughput.
const TUNED_HEAP_MB: u32 = 2048;
/// The JVM compiles on the cores that the load keeps busy, so it is slow to warm up.
const WARMING_SPELLS: u32 = 2;
/// In each round, for a contender whose failover is so brief that one kill would be mostly noise.
const QUICK_KILLS: usize = 3;
const MASTERS: usize = 100;
const POLL: Duration = Duration::from_millis(100);
const QUICK_POLL: Duration = Duration::from_millis(10);
/// Nodes, and how many containers each master keeps asked for or running. A container lasts up to a
/// second, so together they must be well above what the best contender completes in one.
const SMALL: (usize, u32) = (1000, 2000);
const LARGE: (usize, u32) = (10_000, 800);

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Triply,
    Release,
    Hadoop(Tuning),
}

const CONTENDERS: [(&str, Contender); 4] = [
    ("Triply", Contender::Triply),
    ("Release", Contender::Release),
    ("Hadoop", Contender::Hadoop(Tuning::Default)),
    ("Hadoop tuned", Contender::Hadoop(Tuning::Tuned { heap_mb: TUNED_HEAP_MB })),
];

enum Running {
    Triply(Box<Cluster>, [Port; 3]),
    Hadoop(Box<Peer>),
}

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let mut results: [Samples; 4] = Default::default();
    for _ in 0..bench.scale(3, 1) {
        for ((name, contender), samples) in CONTENDERS.into_iter().zip(&mut results) {
            eprintln!("  {name}");
            measure(bench, contender, samples).context(name)?;
        }
    }
    let [triply, release, default, tuned] = &results;
    let lower = |theirs: &Samples, measure| theirs.median(measure) / triply.median(measure);
    let throughput = |theirs| {
        1.0 / lower(theirs, "1000 nodes, containers").max(lower(theirs, "10000 nodes, containers"))
    };
    let ratios = [
        ("failover_default", lower(default, "failover"), 1000.0),
        ("failover_tuned", lower(tuned, "failover"), 100.0),
        ("throughput_tuned", throughput(tuned), 10.0),
        ("throughput_release", throughput(release), 2.0),
        ("latency_default", lower(default, "p99 wait, 100ms polls"), 10.0),
        ("latency_tuned", lower(tuned, "p99 wait, 100ms polls"), 2.0),
        ("latency_quick_polls", lower(tuned, "p99 wait, 10ms polls"), 6.0),
        ("memory_tuned", lower(tuned, "10000 nodes, resident"), 6.0),
    ];
    let raw =
        CONTENDERS.iter().zip(&results).flat_map(|((name, _), samples)| samples.figures(name));
    Ok(raw
        .chain(ratios.map(|(key, ratio, target)| Figure::new(key, ratio, RATIO).at_least(target)))
        .collect())
}

fn measure(bench: &Bench, contender: Contender, samples: &mut Samples) -> anyhow::Result<()> {
    let time = spell(bench);
    let running = Running::start(bench, contender)?;
    let mut load = Load::start(running.wire(), SMALL.0, MASTERS, 0)?;
    throughput(&running, &mut load, SMALL, time, samples)?;
    for poll in [POLL, QUICK_POLL] {
        load.set_churn(Churn { masters: MASTERS, window: 1, batch: 1, poll });
        // Until what is left of the heavier load has drained.
        while load.observe(Duration::from_secs(2))?.completed > 5 * MASTERS as u64 {}
        let stolen = stolen_seconds()?;
        let waits = load.observe(time)?.waits;
        let stolen = (stolen_seconds()? - stolen) / time.as_secs_f64();
        anyhow::ensure!(!waits.is_empty(), "no ask was granted");
        for rank in [50, 99] {
            let wait_ms = percentile(&waits, rank).as_secs_f64() * 1000.0;
            samples.add(format!("p{rank} wait, {poll:?} polls"), "ms", wait_ms);
        }
        samples.add(format!("taken by the host, {poll:?} polls"), "cores", stolen);
    }
    drop((load, running));

    let kills = if matches!(contender, Contender::Hadoop(_)) { 1 } else { QUICK_KILLS };
    for _ in 0..kills {
        let running = Running::start(bench, contender)?;
        let _load = Load::start(running.wire(), 100, 0, 0)?;
        let waits = waits_during(&running.client_conf(), || vec![timed(|| running.kill_leader())])?;
        samples.add("failover".into(), "ms", waits[0].as_secs_f64() * 1000.0);
    }

    // No ratio needs this of Hadoop's defaults.
    if contender != Contender::Hadoop(Tuning::Default) {
        at_full_size(bench, contender, samples)?;
    }
    Ok(())
}

fn run_alone(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let mut samples = Samples::default();
    measure(bench, Contender::Triply, &mut samples)?;
    Ok(samples.figures("Triply").collect())
}

fn try_heaps(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for heap_mb in [4096, 2048, 1024] {
        let mut samples = Samples::default();
        at_full_size(bench, Contender::Hadoop(Tuning::Tuned { heap_mb }), &mut samples)?;
        figures.extend(samples.figures(&format!("{heap_mb} MiB")));
    }
    Ok(figures)
}

fn at_full_size(bench: &Bench, contender: Contender, samples: &mut Samples) -> anyhow::Result<()> {
    let running = Running::start(bench, contender)?;
    let mut load = Load::start(running.wire(), LARGE.0, MASTERS, 0)?;
    throughput(&running, &mut load, LARGE, spell(bench), samples)
}

/// How long each measurement takes.
fn spell(bench: &Bench) -> Duration {
    Duration::from_secs(bench.scale(15, 6))
}

fn throughput(
    running: &Running,
    load: &mut Load,
    (nodes, window): (usize, u32),
    time: Duration,
    samples: &mut Samples,
) -> anyhow::Result<()> {
    let (servers, generator) = (running.pids(), [std::process::id() as i32]);
    load.set_churn(Churn { masters: MASTERS, window, batch: window, poll: POLL });
    load.observe(time * WARMING_SPELLS)?;
    let before = (cpu_seconds(&servers)?, cpu_seconds(&generator)?, stolen_seconds()?);
    let tally = load.observe(time)?;
    let containers = tally.granted.min(tally.completed) as f64;
    let mut add =
        |measure, unit, value| samples.add(format!("{nodes} nodes, {measure}"), unit, value);
    add("containers", "/s", containers / time.as_secs_f64());
    add("per CPU-second", "", containers / (cpu_seconds(&servers)? - before.0));
    add("generator's CPU", "cores", (cpu_seconds(&generator)? - before.1) / time.as_secs_f64());
    add("taken by the host", "cores", (stolen_seconds()? - before.2) / time.as_secs_f64());
    add("resident", "MB", resident_mb(&servers)?);
    Ok(())
}

impl Running {
    fn start(bench: &Bench, contender: Contender) -> anyhow::Result<Self> {
        // The kernel would otherwise write back earlier files during a measurement, and stall its syncs.
        nix::unistd::sync();
        let builder = match contender {
            Contender::Triply => bench.cluster(),
            Contender::Release => Cluster::builder(triply_testkit::released("triply")),
            Contender::Hadoop(tuning) => return Ok(Self::Hadoop(Peer::start(tuning)?.into())),
        };
        let trackers = [Port::free()?, Port::free()?, Port::free()?];
        let mut builder =
            builder.nodes(0).queues("capacity-scheduler.xml", &document(load::queues()));
        for (number, port) in (1..).zip(&trackers) {
            builder = builder.set(&format!("rm{number}.listen.stock_node_port={}", port.number()));
        }
        let cluster = builder.start();
        // As Hadoop's first ResourceManager is its active one.
        cluster.lead_with("rm1");
        Ok(Self::Triply(cluster.into(), trackers))
    }

    fn wire(&self) -> HadoopWire {
        match self {
            Self::Hadoop(peer) => peer.wire(),
            Self::Triply(cluster, trackers) => {
                let site = yarn_site(cluster);
                let ports = |(number, tracker): (usize, &Port)| {
                    let address = &site[&format!("yarn.resourcemanager.address.rm{number}")];
                    Ports {
                        clients: address.clone(),
                        masters: address.clone(),
                        nodes: tracker.address().to_string(),
                    }
                };
                HadoopWire((1..).zip(trackers).map(ports).collect())
            }
        }
    }

    /// Against Triply, the client keeps Hadoop's default timers.
    fn client_conf(&self) -> PathBuf {
        match self {
            Self::Hadoop(peer) => peer.conf(),
            Self::Triply(cluster, _) => {
                let addresses = yarn_site(cluster)
                    .into_iter()
                    .filter(|(name, _)| name.starts_with("yarn.resourcemanager."));
                hadoop_conf_with(cluster, addresses)
            }
        }
    }

    fn pids(&self) -> Vec<i32> {
        match self {
            Self::Hadoop(peer) => peer.pids(),
            Self::Triply(cluster, _) => pids(&cluster.replicas()),
        }
    }

    fn kill_leader(&self) {
        match self {
            Self::Hadoop(peer) => peer.kill_active(),
            Self::Triply(cluster, _) => cluster.kill("rm1"),
        }
        // The client stops after its present ask, which must be one that met the fault.
        sleep(Duration::from_secs(1));
    }
}
