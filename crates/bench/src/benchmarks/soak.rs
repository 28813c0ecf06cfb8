//! A long run under load and leader kills: nothing may grow, and no election may come unprovoked.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use triply_proto::v1::GetClusterRequest;
use triply_testkit::Cluster;

use super::Benchmark;
use super::scale::start;
use crate::load::{Churn, Load, NativeWire};
use crate::meter::{pids, resident_mb};
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "soak",
    about: "5,000 nodes and 2,000 applications, with a leader kill after each period",
    run,
};

const CHURN: Churn = Churn { masters: 100, window: 2, batch: 2, poll: Duration::from_millis(500) };
/// Often enough to see each snapshot, which briefly takes more of both memory and disk.
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

/// What the replicas take, all together, since each kill moves connections from one to the others.
#[derive(Clone, Copy, Default)]
struct Size {
    memory_mb: f64,
    disk_mb: f64,
}

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let (periods, period) =
        bench.scale((6, Duration::from_secs(300)), (2, Duration::from_secs(20)));
    let cluster = start(bench);
    let (api, mut load) = (cluster.api(), Load::start(NativeWire::to(&cluster)?, 5000, 2000, 50)?);
    load.set_churn(CHURN);
    let term = || anyhow::Ok(api.describe(&cluster.daemon(&cluster.leader()).api)?.term);

    let (mut figures, mut unprovoked, mut peaks) = (Vec::new(), 0, Vec::new());
    for number in 1..=periods {
        let (before, mut peak) = (term()?, Ok(Size::default()));
        let granted = load.during(|| peak = peak_during(&cluster, period))?.granted;
        unprovoked += term()? - before;
        let (peak, name) =
            (peak?, |measure| format!("to {} s: {measure}", number * period.as_secs()));
        peaks.push(peak);
        figures.extend([
            Figure::new(name("containers"), granted as f64 / period.as_secs_f64(), "/s"),
            Figure::new(name("replicas, resident at most"), peak.memory_mb, "MB"),
            Figure::new(name("data folders at most"), peak.disk_mb, "MB"),
        ]);
        let leader = cluster.leader();
        cluster.kill(&leader);
        cluster.restart(&leader);
    }
    let [earlier, later] = <[_; 2]>::from(peaks.split_at(peaks.len() / 2))
        .map(|half| half.iter().copied().fold(Size::default(), Size::max));
    let growth = [
        ("memory", later.memory_mb / earlier.memory_mb),
        ("disk", later.disk_mb / earlier.disk_mb),
    ];
    figures.extend(growth.map(|(what, growth)| {
        let name = format!("most {what} in the second half, beside the first");
        Figure::new(name, growth, "x").at_most(1.1)
    }));
    figures.push(Figure::new("unprovoked elections", unprovoked as f64, "").at_most(0.0));
    figures.push(
        Figure::new("nodes lost", api.call(GetClusterRequest::default())?.nodes.lost.into(), "")
            .at_most(0.0),
    );
    Ok(figures)
}

fn peak_during(cluster: &Cluster, time: Duration) -> anyhow::Result<Size> {
    let (replicas, began, mut peak) = (cluster.replicas(), Instant::now(), Size::default());
    while began.elapsed() < time {
        peak = peak.max(Size {
            memory_mb: resident_mb(&pids(&replicas))?,
            disk_mb: replicas.iter().map(|replica| megabytes_in(&replica.data_dir)).sum(),
        });
        sleep(SAMPLE_EVERY);
    }
    Ok(peak)
}

impl Size {
    fn max(self, other: Self) -> Self {
        Self {
            memory_mb: self.memory_mb.max(other.memory_mb),
            disk_mb: self.disk_mb.max(other.disk_mb),
        }
    }
}

fn megabytes_in(folder: &Path) -> f64 {
    let files =
        walkdir::WalkDir::new(folder).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    files.map(|file| file.len()).sum::<u64>() as f64 / 1e6
}
