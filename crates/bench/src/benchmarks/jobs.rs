//! Whole jobs in real containers: on Triply's nodes, and on Hadoop's own at its defaults.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use triply_hadoop::client_conf::document;
use triply_interop::{JVM_TIMEOUT, Spark, documented, hadoop, java};
use triply_testkit::{Cluster, Process};

use super::Benchmark;
use crate::figure::{RATIO, percentile};
use crate::peer::{Peer, Tuning};
use crate::samples::Samples;
use crate::{Bench, Figure, load};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "jobs",
    about: "short tasks, MapReduce and Spark, from submission to result, beside Hadoop's own nodes",
    run,
};

const NODES: usize = 2;
/// Containers of 1 GiB and one vcore that fit on each node.
const SLOTS: u32 = 8;
const TASKS: usize = 300;
const MAPS: usize = 8;
const WORDS_PER_MAP: usize = 10_000;
/// How often every client asks for news. At the usual second, that would hide small differences.
const POLL_MS: &str = "50";
/// MapReduce's master stays for five seconds after its job.
const SETTLE: Duration = Duration::from_secs(7);

/// Runs a job against the cluster that `conf` names, in an empty folder.
type Job = fn(&Run, &mut Samples) -> anyhow::Result<Duration>;

/// Each with its name, its key in `ratios`, its target, and its rounds. Spark's rounds differ by
/// more than the two clusters do, so it has more.
const JOBS: [(Job, &str, &str, Option<f64>, usize); 4] = [
    (short_tasks, "short tasks", "jobs_tasks", Some(10.0), 3),
    (
        short_tasks_on_kept_connections,
        "short tasks on kept connections",
        "jobs_tasks_kept",
        None,
        3,
    ),
    (word_count, "MapReduce", "jobs_mapreduce", Some(1.1), 3),
    (spark_sum, "Spark", "jobs_spark", Some(1.1), 9),
];

struct Run<'a> {
    /// Only for its scratch space.
    cluster: &'a Cluster,
    conf: &'a Path,
    folder: PathBuf,
}

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "this makes a network of its own; run it as root, or under `unshare --map-root-user`"
    );
    // In a thread of its own, so that later benchmarks stay in the host's network.
    let outcome = scope(|threads| threads.spawn(|| compare(bench)).join());
    outcome.ok().context("a job failed")?
}

fn compare(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    hadoop::leave_the_network();
    let cluster = (bench.cluster().nodes(NODES))
        .node_resources(&format!("memory={SLOTS}G,vcores={SLOTS}"))
        .queues("capacity-scheduler.xml", &document(load::queues()))
        .env("JAVA_HOME", &java::home().to_string_lossy())
        .start();
    let mut peer = Peer::start(Tuning::Default)?;
    (0..NODES).try_for_each(|_| peer.add_node(SLOTS << 10, SLOTS))?;

    let sites = [("Triply", cluster.hadoop_conf()), ("Hadoop", peer.conf())];
    let mut results: [Samples; 2] = Default::default();
    for (job, name, key, _, rounds) in JOBS {
        // The first round warms Hadoop's daemons and the page cache, and is not counted.
        for round in 0..=bench.scale(rounds, 1) {
            for ((site, conf), counted) in sites.iter().zip(&mut results) {
                eprintln!("  {site}, round {round}");
                let samples = if round == 0 { &mut Samples::default() } else { counted };
                let folder = cluster.scratch(&format!("{site}-{key}-{round}"));
                fs::create_dir(&folder)?;
                let took = job(&Run { cluster: &cluster, conf, folder }, samples)?;
                samples.add(name.into(), "s", took.as_secs_f64());
            }
        }
    }
    let [triply, theirs] = &results;
    let ratios = JOBS.map(|(_, name, key, target, _)| {
        let ratio = Figure::new(key, theirs.median(name) / triply.median(name), RATIO);
        target.into_iter().fold(ratio, Figure::at_least)
    });
    Ok(triply.figures("Triply").chain(theirs.figures("Hadoop")).chain(ratios).collect())
}

/// When each step of one task happened.
struct Task {
    granted: Duration,
    start_called: Duration,
    /// It prints this, and exits.
    ran: Duration,
    end_told: Duration,
}

fn short_tasks(run: &Run, samples: &mut Samples) -> anyhow::Result<Duration> {
    run_short_tasks(run, 0, samples)
}

/// By default, Hadoop's client opens a connection for each call to a node.
fn short_tasks_on_kept_connections(run: &Run, _: &mut Samples) -> anyhow::Result<Duration> {
    run_short_tasks(run, NODES, &mut Samples::default())
}

fn run_short_tasks(run: &Run, kept: usize, samples: &mut Samples) -> anyhow::Result<Duration> {
    let mut command = java::hadoop_program(run.conf, "ShortTasks");
    command.args([&TASKS.to_string(), POLL_MS, &kept.to_string()]).current_dir(&run.folder);
    let printed = Process::spawn(command).wait_within(JVM_TIMEOUT).ok();
    let times = |line: &str| -> anyhow::Result<Vec<Duration>> {
        line.split(' ').map(|micros| Ok(Duration::from_micros(micros.parse()?))).collect()
    };
    let task = |line: &str| match times(line)?[..] {
        [granted, start_called, ran, end_told] => Ok(Task { granted, start_called, ran, end_told }),
        _ => anyhow::bail!("a task is described as {line:?}"),
    };
    let tasks = printed.lines().map(task).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(tasks.len() == TASKS, "{} tasks ran", tasks.len());

    let mut add = |step: &str, spans: Vec<Duration>| {
        samples.add(step.into(), "ms", percentile(&spans, 50).as_secs_f64() * 1000.0);
    };
    let each = |span: fn(&Task) -> Duration| tasks.iter().map(span).collect::<Vec<_>>();
    add("grant to start call", each(|task| task.start_called.saturating_sub(task.granted)));
    add("start call to process", each(|task| task.ran.saturating_sub(task.start_called)));
    add("exit to master told", each(|task| task.end_told.saturating_sub(task.ran)));
    // Once the cluster is full, each grant takes the room of the earliest exit that is left.
    let (mut exits, mut grants) = (each(|task| task.ran), each(|task| task.granted));
    exits.sort();
    grants.sort();
    let refills = grants.iter().skip(NODES * SLOTS as usize).zip(&exits);
    add("exit to next grant", refills.map(|(grant, exit)| grant.saturating_sub(*exit)).collect());
    tasks.iter().map(|task| task.end_told).max().context("there is no task")
}

fn word_count(run: &Run, _: &mut Samples) -> anyhow::Result<Duration> {
    let input = run.folder.join("input");
    fs::create_dir(&input)?;
    for map in 0..MAPS {
        fs::write(input.join(map.to_string()), "one two\n".repeat(WORDS_PER_MAP))?;
    }
    let options = format!("-Xmx300m {}", java::CHEAP_FLAGS.join(" "));
    let settings = [
        ("mapreduce.framework.name", "yarn"),
        ("mapreduce.application.classpath", &hadoop::classpath()),
        ("mapreduce.client.progressmonitor.pollinterval", POLL_MS),
        ("mapreduce.jobhistory.address", ""),
        ("mapreduce.map.java.opts", &options),
        ("mapreduce.reduce.java.opts", &options),
        ("yarn.app.mapreduce.am.command-opts", &options),
        ("yarn.app.mapreduce.am.staging-dir", &run.folder.join("staging").to_string_lossy()),
    ]
    .map(|(name, value)| format!("-D{name}={value}"));
    let mut command = hadoop::program(run.conf, "TimedCount");
    command.args(settings).current_dir(&run.folder);
    let printed = Process::spawn(command).wait_within(JVM_TIMEOUT).ok();

    let counts = fs::read_to_string(run.folder.join("output/part-r-00000"))?;
    let each = MAPS * WORDS_PER_MAP;
    ensure!(counts == format!("one\t{each}\ntwo\t{each}\n"), "the counts are {counts:?}");
    sleep(SETTLE);
    Ok(Duration::from_millis(printed.trim().parse()?))
}

fn spark_sum(run: &Run, _: &mut Samples) -> anyhow::Result<Duration> {
    fs::write(run.folder.join("go"), "")?;
    let spark = Spark::new(run.cluster)
        .unset("spark.yarn.scheduler.heartbeat.interval-ms")
        .set("spark.yarn.report.interval", &format!("{POLL_MS}ms"))
        .set("spark.test.folder", &run.folder.to_string_lossy())
        .env("HADOOP_CONF_DIR", &run.conf.to_string_lossy());
    let began = Instant::now();
    spark.spawn("sum.py", &documented("spark.md", "Cluster mode")).wait_within(JVM_TIMEOUT).ok();
    let took = began.elapsed();
    ensure!(fs::read_to_string(run.folder.join("result"))? == "500500", "the sum is wrong");
    Ok(took)
}
