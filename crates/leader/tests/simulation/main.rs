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

use std::collections::BTreeMap;
use std::ops::Range;
use std::{env, panic};

use triply_jepsen::check::{self, Verdict};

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

fn run_and_check(seed: u64) -> Vec<Verdict> {
    let verdicts = check::work(&World::run(seed).history.records());
    for verdict in &verdicts {
        assert!(
            verdict.violations.is_empty(),
            "violated: {} (seed {seed})\n{:#?}",
            verdict.promise,
            verdict.violations
        );
    }
    verdicts
}

/// Two tests share the seeds, and so the processors.
fn keep_promises(parity: u64) {
    let run = |seed| {
        let verdicts = panic::catch_unwind(|| run_and_check(seed));
        verdicts
            .unwrap_or_else(|_| panic!("to repeat it: SEEDS={seed} cargo test -p triply-leader"))
    };
    let own = || seeds().filter(|seed| seed % 2 == parity);
    let mut examined = BTreeMap::<_, usize>::new();
    for verdict in own().flat_map(run) {
        *examined.entry(verdict.promise).or_default() += verdict.examined;
    }
    // One seed alone may have little to show for some promise.
    let least = own().count().saturating_sub(1);
    assert!(examined.values().all(|count| *count >= least), "too little happened: {examined:#?}");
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
