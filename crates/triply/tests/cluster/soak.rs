//! Work that never ends, with timers so short that minutes hold hundreds of key rolls, log rolls and
//! attempts. Whatever the daemons keep must level off.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use prost::Message;
use serde_json::json;
use triply_consensus::Keyring;
use triply_consensus::offline::SnapshotInfo;
use triply_proto::store::Snapshot;
use triply_proto::v1::local_resource::Source;
use triply_proto::v1::{ApplicationId, LocalResource, LogPatterns};
use triply_storage::tree;
use triply_testkit::{Api, Cluster, Daemon};

const SERVICES: usize = 12;
/// An application keeps its last 16 attempts, so it grows until it has had more.
const ATTEMPTS_TO_WARM_UP: u32 = 17;
const PERIOD: Duration = Duration::from_secs(110);
/// A node remembers a container for ten minutes, which no setting shortens.
const PERIODS_TO_WARM_UP: usize = 6;
/// From the first of these to the last, anything that has grown steadily from the start gains 30%.
const PERIODS_MEASURED: usize = 3;
const STATE_LEEWAY: f64 = 0.03;
const PROCESS_LEEWAY: f64 = 0.1;
const DISK_LEEWAY: f64 = 0.2;
const BETWEEN_SAMPLES: Duration = Duration::from_secs(2);
const MAX_LOG_BYTES: u64 = 2 << 20;

const SETTINGS: [&str; 10] = [
    "rm.cluster.key_roll=2s",
    "rm.cluster.finished_applications=10",
    "rm.raft.snapshot_entries=300",
    "rm.raft.snapshot_bytes=2MiB",
    "nm.disks.check_interval=500ms",
    "nm.logs.archive=../../archive",
    "nm.logs.max_size=2MiB",
    "nm.logs.retain=5s",
    "nm.logs.retain_archived=20s",
    "nm.logs.roll_interval=2s",
];

/// By name: an amount, and by what part of itself its median may rise after the warm-up.
type Sample = BTreeMap<String, (u64, f64)>;

#[test]
#[ignore = "scripts/test services"]
fn state_memory_and_disk_level_off() {
    let cluster = crate::cluster().nodes(1).node_resources("memory=16G,vcores=64");
    let cluster = &SETTINGS.into_iter().fold(cluster, |cluster, it| cluster.set(it)).start();
    let api = cluster.api();
    let first_key = state_of(cluster).keys.signing.id;
    fs::write(cluster.scratch("inline"), vec![7; 300_000]).unwrap();
    fs::write(cluster.scratch("uploaded.tar"), vec![0; 10_240]).unwrap();
    let began = Instant::now();
    let services = [(); SERVICES].map(|()| {
        // This spreads their attempts over time.
        sleep(BETWEEN_SAMPLES);
        submit_crashing_service(&api)
    });
    let attempts = || services.map(|id| api.details(id).application.attempt.id.number);
    // It names no patterns, and writes 64,000 bytes a second to `stdout`.
    let steady = "while :; do seq -f %063.0f 1000; sleep 1; done";
    let logger = cluster.submit(&["--memory", "128m", "--", "sh", "-c", steady]);

    let mut periods = Vec::from([(); PERIODS_TO_WARM_UP].map(|()| medians_of_period(cluster)));
    while attempts().iter().any(|count| *count < ATTEMPTS_TO_WARM_UP) {
        assert!(
            periods.len() < 2 * PERIODS_TO_WARM_UP,
            "the attempts are only at {:?}",
            attempts()
        );
        periods.push(medians_of_period(cluster));
    }
    let measured @ [first, .., last] = &[(); PERIODS_MEASURED].map(|()| medians_of_period(cluster));

    let key_rolls = state_of(cluster).keys.signing.id - first_key;
    let [log_rolls, containers] = ["log_rolls", "containers_launched"]
        .map(|name| cluster.http("nm1").metric(&format!("triply_nm_{name}_total")).unwrap());
    let attempts: u32 = attempts().iter().sum();
    let seconds = began.elapsed().as_secs();
    println!(
        "{seconds} s: {key_rolls} key rolls, {log_rolls} log rolls, {attempts} attempts, {containers} containers"
    );
    let mut growing = Vec::new();
    for (name, (_, leeway)) in first {
        let row = periods.iter().chain(measured).map(|it| format!("{:>10}", it[name].0));
        println!("{name:24}{}", row.collect::<String>());
        // Folders fill and empty in cycles, so the highest earlier period sets the level.
        let level = periods.iter().map(|it| it[name].0).fold(first[name].0, u64::max);
        if last[name].0 as f64 > level as f64 * (1.0 + leeway) {
            growing.push(name);
        }
    }
    assert!(growing.is_empty(), "these grow: {growing:?}");
    assert!(key_rolls >= 200 && log_rolls >= 200 && attempts >= 200);
    assert!(services.iter().all(|id| !api.details(*id).application.state().is_final()));

    // The logger is in its first container, which has written several times what a node allows.
    let logged = api.details(logger.parse().unwrap());
    assert_eq!(logged.application.attempt.id.number, 1);
    let task = logger.replace("application", "container") + "_01_000002";
    let files = walkdir::WalkDir::new(cluster.daemon("nm1").data_dir).into_iter().flatten();
    let mut stdout = files.filter(|file| file.path().ends_with(format!("{task}/stdout")));
    assert!(stdout.next().unwrap().metadata().unwrap().len() > 5 * MAX_LOG_BYTES);
    assert_eq!(cluster.application(&logger)["state"], "RUNNING");
}

/// Its master starts two tasks, and dies after a few seconds, in every attempt.
fn submit_crashing_service(api: &Api) -> ApplicationId {
    let command = ["sh", "-c", "echo started; sleep 600"].map(OsString::from);
    let size = json!({ "memory-mb": 128, "vcores": 1 });
    let job = json!({ "command": command, "tasks": 2, "size": size, "retries": 0, "gang": false, "files": [] });
    let job = LocalResource {
        source: Some(Source::Content(job.to_string().into())),
        ..LocalResource::default()
    };
    let mut request = api.draft(Some("timeout 3 $TRIPLY_BIN task-master"));
    request.launch.resources.insert("job.json".into(), job);
    request.submission.max_attempts = 10;
    request.submission.failure_window_ms = 10_000;
    request.submission.log_patterns =
        Some(LogPatterns { rolled_include: "stdout".into(), ..LogPatterns::default() });
    let id = request.id;
    api.call(request).unwrap();
    id
}

/// A short job that fills the Raft log and leaves an upload, and a login that soon expires.
fn come_and_go(cluster: &Cluster) {
    let inputs = ["--file", "inline", "--archive", "uploaded.tar"];
    cluster
        .run(&[&["run", "--memory", "128m"][..], &inputs, &["--", "echo", "done"]].concat())
        .ok();
    cluster.run(&["login", "--print", "--lifetime", "1s"]).ok();
    sleep(BETWEEN_SAMPLES);
}

fn medians_of_period(cluster: &Cluster) -> Sample {
    let (began, mut series) = (Instant::now(), BTreeMap::<_, Vec<_>>::new());
    while began.elapsed() < PERIOD {
        come_and_go(cluster);
        for (name, measure) in sample(cluster) {
            series.entry(name).or_default().push(measure);
        }
    }
    let median = |(name, mut all): (String, Vec<(u64, f64)>)| {
        all.sort_by_key(|(amount, _)| *amount);
        (name, all[all.len() / 2])
    };
    series.into_iter().map(median).collect()
}

fn sample(cluster: &Cluster) -> Sample {
    // Events and usage are kept for months, within limits of size that their own tests reach.
    let state = Snapshot { past: None, ..state_of(cluster) };
    let mut sample =
        Sample::from([("state, bytes".into(), (state.encoded_len() as u64, STATE_LEEWAY))]);
    let mut add_folder = |name: &str, folder: &Path, uncounted: u64| {
        let size = tree::measure(folder, u64::MAX);
        sample.insert(format!("{name} disk, bytes"), (size.stored_bytes, DISK_LEEWAY));
        sample.insert(
            format!("{name} disk, entries"),
            (size.entries.saturating_sub(uncounted), DISK_LEEWAY),
        );
    };
    // The buckets of Hadoop's layout stay when they are empty. A user has 10,000 at most.
    let archive = cluster.scratch("archive");
    let buckets = walkdir::WalkDir::new(&archive).min_depth(3).max_depth(3).into_iter().count();
    add_folder("archive", &archive, buckets as u64);
    let daemons = [cluster.replicas(), cluster.nodes()].concat();
    daemons.iter().for_each(|daemon| add_folder(&daemon.id, &daemon.data_dir, 0));
    for daemon @ Daemon { id, pid, .. } in &daemons {
        let open_files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64;
        sample.insert(format!("{id} open files"), (open_files, PROCESS_LEEWAY));
        sample.insert(format!("{id} memory, KiB"), (anonymous_kib(daemon), PROCESS_LEEWAY));
    }
    sample
}

/// The memory that is not the program's own file.
fn anonymous_kib(daemon: &Daemon) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid)).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

fn state_of(cluster: &Cluster) -> Snapshot {
    let file = cluster.scratch("backup");
    cluster.run(&["raft", "snapshot", "save", "backup"]).ok();
    let keyring = Keyring::open(cluster.dir().join("authority/state.key")).unwrap();
    let state = triply_rm::sealing::open_image(&SnapshotInfo::read(&file).unwrap().image, &keyring);
    fs::remove_file(file).unwrap();
    Snapshot::decode(&*state.unwrap().encode()).unwrap()
}
