//! A large job and then a small one, under each policy: who holds what, second by second.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use triply_testkit::{Cluster, wait_until};

use super::Benchmark;
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark =
    Benchmark { name: "sharing", about: "a small job behind a large one, under each policy", run };

const CAPACITY: &str = "[[queue]]\npath = 'large'\nguaranteed = '75%'\nmaximum = '75%'\n\
                        [[queue]]\npath = 'small'\nguaranteed = '25%'\nmaximum = '25%'";
const FAIR: &str = "policy = 'fair'\n[[queue]]\npath = 'root'\nordering = 'drf'\n\
                    [[queue]]\npath = 'large'\n[[queue]]\npath = 'small'";
const MOST_SECONDS: u64 = 300;

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (policy, queues) in [("FIFO", "policy = 'fifo'"), ("Capacity", CAPACITY), ("Fair", FAIR)] {
        let builder = bench.cluster().replicas(1).nodes(1).node_resources("memory=8G,vcores=8");
        let held = race(&builder.queues("queues.toml", queues).start(), bench.scale(35, 21))?;
        for (job, name) in ["large", "small"].into_iter().enumerate() {
            let cell =
                |both: &[u64; 2]| if both[job] == 0 { ".".into() } else { both[job].to_string() };
            println!("  {policy:8} {name} {}", held.iter().map(cell).collect::<Vec<_>>().join(" "));
        }
        let waited = held.iter().skip(1).take_while(|[_, small]| *small == 0).count();
        figures.push(Figure::new(format!("{policy}: the small job waits"), waited as f64, "s"));
    }
    Ok(figures)
}

/// The containers of both jobs, masters included, in each second since the small one's submission.
fn race(cluster: &Cluster, large_tasks: u32) -> anyhow::Result<Vec<[u64; 2]>> {
    let submit = |queue: &str, tasks: u32| {
        let task = "sleep $((3 + TRIPLY_TASK_INDEX % 3))";
        cluster.submit(&["--queue", queue, "-n", &tasks.to_string(), "--", "sh", "-c", task])
    };
    let holds = |id: &String| cluster.application(id)["allocated"]["vcores"].as_u64().unwrap_or(0);
    let large = submit("large", large_tasks);
    wait_until("the large job's tasks", || holds(&large) > 1);
    let (jobs, started) = ([large, submit("small", 5)], Instant::now());

    let mut held = Vec::new();
    while jobs.iter().any(|id| cluster.application(id)["final_status"] == "UNDEFINED") {
        let second = held.len() as u64;
        ensure!(second < MOST_SECONDS, "the jobs did not end");
        sleep(Duration::from_secs(second).saturating_sub(started.elapsed()));
        held.push(jobs.each_ref().map(holds));
    }
    Ok(held)
}
