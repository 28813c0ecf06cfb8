//! The real state, planner, monitor and logic of calls under a virtual clock, with a network that
//! loses, repeats and delays calls, wall clocks that step, and a leader that may change at any step.
//!
//! The state is audited after each entry, and `triply-jepsen` judges what nodes and masters saw.
//! `SEEDS=17` repeats one run, and `SEEDS=0..100000` makes many.

mod faults;
mod host;
mod limits;
mod replicas;
mod service;
mod stories;
mod world;

use std::ops::Range;
use std::{env, panic};

use triply_jepsen::check;
use triply_jepsen::history::Fact;

use crate::world::World;

const DEFAULT_SEEDS: Range<u64> = 0..200;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else { return DEFAULT_SEEDS };
    let number =
        |text: &str| text.parse::<u64>().expect("SEEDS is a number, or a range such as 0..500");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// Returns how many grants the masters received.
fn run_and_check(seed: u64) -> usize {
    let history = World::run(seed).history.records();
    for verdict in check::work(&history) {
        assert!(
            verdict.violations.is_empty(),
            "violated: {} (seed {seed})\n{:#?}",
            verdict.promise,
            verdict.violations
        );
    }
    history.iter().filter(|record| matches!(record.fact, Fact::Granted { .. })).count()
}

/// Two tests share the seeds, and so the processors.
fn keep_promises(parity: u64) {
    let run = |seed| {
        let grants = panic::catch_unwind(|| run_and_check(seed));
        grants.unwrap_or_else(|_| panic!("to repeat it: SEEDS={seed} cargo test -p triply-leader"))
    };
    let grants: Vec<_> = seeds().filter(|seed| seed % 2 == parity).map(run).collect();
    assert!(grants.iter().sum::<usize>() >= 5 * grants.len(), "too little happened: {grants:?}");
}

#[test]
fn even_seeds_keep_every_promise() {
    keep_promises(0);
}

#[test]
fn odd_seeds_keep_every_promise() {
    keep_promises(1);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let trace = |seed| {
        let world = World::run(seed);
        let facts: Vec<_> = world.history.records().into_iter().map(|record| record.fact).collect();
        (world.replicas.log, facts)
    };
    for seed in 0..6 {
        assert!(trace(seed) == trace(seed), "seed {seed} gave two different runs");
    }
    assert!(trace(0) != trace(1));
}
