//! Logs that a release applied, with what came of them. Every later version must agree, because
//! replicas of two versions share a log during an upgrade, and a data folder outlives its version.
//!
//! Never record a released level again. A new level gets a folder of its own when it is released.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use triply_model::exit_status::PREEMPTED;
use triply_proto::store::command::Kind;
use triply_proto::store::{Entry, Finish, FinishMasterRequest, LogAggregation, Snapshot};
use triply_state::{Cluster, FEATURE_LEVEL};

use crate::author;
use crate::world::{World, user};

const RELEASED_LEVELS: [u32; 1] = [1];
const LOGS: [&str; 5] = ["mixed-1", "mixed-2", "mixed-3", "mixed-4", "attempts"];
const SNAPSHOTS_PER_LOG: usize = 12;

/// The contents of one file.
#[derive(Message)]
struct Recording {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<Step>,
}

#[derive(Message)]
struct Step {
    /// As the log held it.
    #[prost(bytes = "vec", tag = "1")]
    entry: Vec<u8>,
    /// One for each of its commands.
    #[prost(bool, repeated, tag = "2")]
    accepted: Vec<bool>,
    /// The state after it, as a snapshot held it.
    #[prost(bytes = "vec", optional, tag = "3")]
    snapshot: Option<Vec<u8>>,
}

fn path(level: u32, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/level-{level}/{name}.bin"))
}

fn read(level: u32, name: &str) -> Vec<Step> {
    Recording::decode(&fs::read(path(level, name)).unwrap()[..]).unwrap().steps
}

fn apply(cluster: &mut Cluster, entry: Entry) -> Vec<bool> {
    cluster.apply(entry).unwrap().results.iter().map(Result::is_ok).collect()
}

#[test]
fn released_logs_give_the_states_that_they_gave_then() {
    for (level, name) in RELEASED_LEVELS.into_iter().flat_map(|level| LOGS.map(|log| (level, log)))
    {
        let mut cluster = Cluster::default();
        for (index, step) in read(level, name).into_iter().enumerate() {
            let place = format!("level {level}, {name}, entry {index}");
            let entry = Entry::decode(&step.entry[..]).unwrap();
            assert_eq!(apply(&mut cluster, entry.clone()), step.accepted, "{place}: {entry:?}");
            if let Some(snapshot) = step.snapshot {
                // Replicas of two versions compare digests of these bytes.
                let (ours, released) = (cluster.encode(), Snapshot::decode(&snapshot[..]).unwrap());
                assert_eq!(Snapshot::decode(&ours[..]).unwrap(), released, "{place}");
                assert!(ours == snapshot, "{place}: the same facts, in other bytes");
                assert!(Cluster::decode(&snapshot).unwrap().encode() == snapshot, "{place}");
            }
        }
    }
}

#[test]
fn a_release_reads_all_of_its_own_entries_and_no_later_field() {
    let mut reports = 0;
    for step in LOGS.iter().flat_map(|name| read(1, name)) {
        let released = Entry::decode(&step.entry[..]).unwrap();
        let mut later = Entry { clock_ms: Some(7), ..released.clone() };
        for command in &mut later.commands {
            if let Some(Kind::NodeNews(news)) = &mut command.kind {
                news.addresses.push("192.0.2.1".into());
                reports += 1;
            }
        }
        let read = later.as_read_at(1).unwrap();
        assert_eq!((read.time_ms, read.clock_ms), (released.time_ms, None));
        assert_eq!(read.commands, released.commands);
    }
    assert!(reports > 0);
}

/// Guards the recorder: a log of rejections would agree with any version.
#[test]
fn the_logs_of_level_1_exercise_every_command() {
    let mut seen = BTreeSet::new();
    for name in LOGS {
        let mut cluster = Cluster::default();
        for step in read(1, name) {
            let entry = Entry::decode(&step.entry[..]).unwrap();
            let before = cluster.clone();
            apply(&mut cluster, entry.clone());
            for (command, _) in entry.commands.iter().zip(step.accepted).filter(|(_, ok)| *ok) {
                let debug = format!("{:?}", command.kind.as_ref().unwrap());
                seen.insert(debug.split('(').next().unwrap().to_owned());
            }
            for application in cluster.applications() {
                let earlier = before.application(application.id);
                let effects = [
                    ("a move", earlier.is_some_and(|earlier| earlier.queue != application.queue)),
                    ("a placement rule", application.queue.as_str() == "root.users.owner"),
                    ("a strict ask", application.demands().any(|(_, each)| each.anywhere.strict)),
                    (
                        "a log upload",
                        application.nodes.logs().any(|(_, logs)| logs == LogAggregation::Succeeded),
                    ),
                    ("a preemption", application.preempted > 0),
                ];
                seen.extend(effects.iter().filter(|each| each.1).map(|each| each.0.to_owned()));
            }
        }
    }
    // The 17 commands, and the 5 effects above.
    assert_eq!(seen.len(), 17 + 5, "{seen:?}");
}

/// Entries of several commands each, as a busy leader writes them.
fn mixed(seed: u64, level: u32) -> Vec<Entry> {
    let (mut rng, mut cluster) = (StdRng::seed_from_u64(seed), Cluster::default());
    let (mut log, mut step) = (Vec::new(), 0);
    while step < 900 {
        let (time_ms, mut commands) = (author::time_ms(&mut rng, step), Vec::new());
        for _ in 0..rng.random_range(1..=8) {
            let command = author::next_command(&mut rng, &cluster, step, level);
            apply(&mut cluster, triply_state::entry(time_ms, vec![command.clone()]));
            commands.push(command);
            step += 1;
        }
        log.push(triply_state::entry(time_ms, commands));
    }
    log
}

/// Long runs of failures and rare endings, which chance would not write.
fn attempts(level: u32) -> Vec<Entry> {
    let mut world = World::at_level(level);
    for (failure_window_ms, status) in [(0, PREEMPTED), (1, 1)] {
        let id = world.try_submit(|each| each.failure_window_ms = failure_window_ms).unwrap();
        while world.attempt(id).number < 120 && world.application(id).outcome.is_none() {
            let master = world.grant(id, None, 1)[0];
            world.exit(master, status);
        }
    }
    let (id, _) = world.running();
    let task = world.task(id);
    world.report(|news| news.started.push(task.into()));
    let request = FinishMasterRequest::default();
    world.ok(Kind::Finish(Finish { attempt: world.attempt(id).into(), request }));
    world.kill(id, user("owner")).unwrap();
    let (id, _) = world.running();
    world.task(id);
    world.report(|news| news.unhealthy = Some("disks".into()));
    world.log
}

#[test]
#[ignore = "run once, to release a feature level"]
fn record() {
    let level = FEATURE_LEVEL;
    let descriptors = format!("{}/../proto/released/level-{level}.bin", env!("CARGO_MANIFEST_DIR"));
    fs::write(descriptors, triply_proto::store::DESCRIPTORS).unwrap();
    for (seed, name) in (1..).zip(LOGS) {
        let log = if name == "attempts" { attempts(level) } else { mixed(seed, level) };
        let (mut cluster, mut steps) = (Cluster::default(), Vec::new());
        let every = log.len().div_ceil(SNAPSHOTS_PER_LOG);
        for (left, entry) in (0..log.len()).rev().zip(log) {
            let (bytes, accepted) = (entry.encode_to_vec(), apply(&mut cluster, entry));
            let snapshot = (left % every == 0).then(|| cluster.encode());
            steps.push(Step { entry: bytes, accepted, snapshot });
        }
        let path = path(level, name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, Recording { steps }.encode_to_vec()).unwrap();
    }
}
