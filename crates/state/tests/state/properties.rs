//! Seeded runs of commands, most of them plausible and some of them nonsense.

use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use triply_proto::store::Entry;
use triply_state::{Change, Cluster, FEATURE_LEVEL};

use crate::author;

const SEEDS: u64 = 40;
const STEPS: u32 = 500;

/// The seeds take turns at the feature levels.
fn next_entry(rng: &mut StdRng, cluster: &Cluster, seed: u64, step: u32) -> Entry {
    let command = author::next_command(rng, cluster, step, 1 + seed as u32 % FEATURE_LEVEL);
    triply_state::entry(author::time_ms(rng, step), vec![command])
}

#[test]
fn any_commands_keep_the_accounting_right_and_a_rejection_changes_nothing() {
    let (mut granted, mut rejected) = (0, 0);
    for seed in 0..SEEDS {
        let (mut rng, mut cluster) = (StdRng::seed_from_u64(seed), Cluster::default());
        for step in 0..STEPS {
            let (entry, before) = (next_entry(&mut rng, &cluster, seed, step), cluster.clone());
            let place = || format!("seed {seed}, step {step}: {entry:?}");
            let applied = cluster.apply(entry.clone()).unwrap();
            if applied.results[0].is_err() {
                assert!(cluster == before && applied.changes.is_empty(), "{}", place());
                rejected += 1;
                continue;
            }
            assert_eq!(cluster.audit(), Ok(()), "{}", place());
            let counts_vcores = cluster.queues().counts_vcores();
            assert!(
                cluster.nodes().all(|node| node.allocated.fits_in(node.capacity(), counts_vcores)),
                "{}",
                place()
            );
            granted += applied
                .changes
                .iter()
                .filter(|change| matches!(change, Change::Granted(_)))
                .count();
        }
    }
    assert!(granted > 500 && rejected > 500, "too tame: {granted} grants, {rejected} rejections");
}

#[test]
fn a_snapshot_and_the_rest_of_the_log_equal_the_whole_log() {
    for seed in 0..SEEDS {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut whole, mut resumed) = (Cluster::default(), Cluster::default());
        for step in 0..STEPS {
            if rng.random_ratio(1, 100) {
                resumed = Cluster::decode(&whole.encode()).unwrap();
            }
            let entry = next_entry(&mut rng, &whole, seed, step);
            let from_disk = Entry::decode(&entry.encode_to_vec()[..]).unwrap();
            let (expected, actual) =
                (whole.apply(entry).unwrap(), resumed.apply(from_disk).unwrap());
            assert_eq!(
                (expected.results, expected.changes),
                (actual.results, actual.changes),
                "seed {seed}, step {step}"
            );
        }
        assert!(whole == resumed && whole.encode() == resumed.encode(), "seed {seed}");
    }
}
