//! One module per benchmark.

mod busy;
mod commit;
mod console;
mod containers;
mod failover;
mod handover;
mod history;
mod idle;
mod jobs;
mod overload;
mod planner;
mod scale;
mod sharing;
mod shuffle;
mod soak;
mod startup;
mod stock_master;
mod tenant;
mod versus;

use crate::{Bench, Figure};

pub struct Benchmark {
    pub name: &'static str,
    pub about: &'static str,
    pub run: fn(&Bench) -> anyhow::Result<Vec<Figure>>,
}

/// `--quick` runs these only if they are named.
pub const SLOW: [Benchmark; 9] = [
    jobs::BENCHMARK,
    console::BENCHMARK,
    shuffle::BENCHMARK,
    sharing::BENCHMARK,
    busy::BENCHMARK,
    stock_master::BENCHMARK,
    versus::ALONE,
    versus::HEAPS,
    soak::BENCHMARK,
];

/// In the order in which they run.
pub const ALL: &[Benchmark] = &[
    startup::BENCHMARK,
    failover::BENCHMARK,
    handover::BENCHMARK,
    commit::BENCHMARK,
    idle::BENCHMARK,
    planner::BENCHMARK,
    history::BENCHMARK,
    sharing::BENCHMARK,
    containers::BENCHMARK,
    shuffle::BENCHMARK,
    busy::BENCHMARK,
    stock_master::BENCHMARK,
    scale::BENCHMARK,
    console::BENCHMARK,
    overload::BENCHMARK,
    tenant::BENCHMARK,
    versus::BENCHMARK,
    jobs::BENCHMARK,
    versus::ALONE,
    versus::HEAPS,
    soak::BENCHMARK,
];
