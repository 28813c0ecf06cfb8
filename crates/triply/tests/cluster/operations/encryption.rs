//! The key that encrypts the log, snapshots and backups.

use std::path::{Path, PathBuf};

use super::*;

const SECRETS: [&str; 3] = ["a-delegation-token", "a-shuffle-secret", "a-password-variable"];

fn submit_secrets(cluster: &Cluster) -> String {
    let api = cluster.api();
    let mut request = api.draft(Some("true"));
    request.launch.credentials = SECRETS[0].into();
    request.launch.service_data.insert("mapreduce_shuffle".into(), SECRETS[1].into());
    request.launch.environment.insert("PASSWORD".into(), SECRETS[2].into());
    let id = request.id.to_string();
    api.call(request).unwrap();
    id
}

/// The files at or under `path` in which one of `secrets` can be read.
fn files_revealing(path: &Path, secrets: &[&str]) -> Vec<PathBuf> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flatten().flat_map(|each| files_revealing(&each.path(), secrets)).collect();
    }
    // A running replica may have deleted it meanwhile.
    let bytes = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    Vec::from_iter(secrets.iter().any(|secret| text.contains(secret)).then(|| path.to_owned()))
}

pub fn leaks(cluster: &Cluster, secrets: &[&str]) -> Vec<PathBuf> {
    cluster.replicas().iter().flat_map(|each| files_revealing(&each.data_dir, secrets)).collect()
}

fn key_file(cluster: &Cluster, id: &str) -> PathBuf {
    cluster.daemon(id).config.with_file_name("state.key")
}

/// Runs `cert state-key`, and returns the file and its newest key.
fn write_key(cluster: &Cluster, options: &[&str]) -> (PathBuf, String) {
    let command = [&["cert", "state-key", "--authority", "dev/authority"], options].concat();
    let written = cluster.json(&command);
    let newest = written["keys"].as_array().unwrap().last().unwrap().as_str().unwrap();
    (cluster.scratch(written["file"].as_str().unwrap()), newest.to_owned())
}

#[test]
fn no_secret_can_be_read_in_a_data_folder_or_a_backup() {
    let cluster = crate::cluster().nodes(0).start();
    submit_secrets(&cluster);
    let (_, key) = write_key(&cluster, &[]);
    assert_eq!(cluster.json(&["raft", "snapshot", "save", "backup"])["key"], key);
    cluster.run(&["raft", "verify"]).ok();
    let id = submit_secrets(&cluster);
    assert_eq!(leaks(&cluster, &SECRETS), [] as [PathBuf; 0]);
    assert_eq!(files_revealing(&cluster.scratch("backup"), &SECRETS), [] as [PathBuf; 0]);

    let leader = cluster.leader();
    cluster.terminate(&leader);
    let data_dir = cluster.daemon(&leader).data_dir;
    let without_key = cluster.run(&["raft", "log", data_dir.to_str().unwrap()]).ok();
    assert!(without_key.contains("(encrypted") && !without_key.contains("Submit"), "{without_key}");
    assert!(cluster.run(&["raft", "log", &config_of(&cluster, &leader)]).ok().contains(&id));
}

#[test]
fn a_missing_or_wrong_key_is_named_and_loses_nothing() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let id = submit_secrets(&cluster);
    let (file, data_dir) = (key_file(&cluster, "rm1"), cluster.daemon("rm1").data_dir);
    // Even the first entry, which holds the first signing key, cannot be read without the key.
    cluster.terminate("rm1");
    let log = cluster.run(&["raft", "log", data_dir.to_str().unwrap()]).ok();
    assert!(log.contains("(encrypted") && !log.contains("CreateCluster"), "{log}");
    cluster.restart("rm1");
    cluster.application(&id);

    let right = fs::read(&file).unwrap();
    // First with only a log, and then with a snapshot.
    for _ in 0..2 {
        fs::remove_file(&file).unwrap();
        let member = wait_for_member(&cluster, "rm1", "health", "warning");
        assert!(member["problem"].as_str().unwrap().contains("would not start again"));
        cluster.terminate("rm1");
        run_replica(&cluster, "rm1").fails(1, "state.key does not exist").fails(1, "copy");
        fs::write(&file, "ab".repeat(32)).unwrap();
        run_replica(&cluster, "rm1").fails(1, "state.key does not hold it");
        fs::write(&file, "nonsense").unwrap();
        run_replica(&cluster, "rm1").fails(1, "state.key:1: expected");

        fs::write(&file, &right).unwrap();
        cluster.restart("rm1");
        cluster.application(&id);
        cluster.run(&["raft", "snapshot", "save", "backup"]).ok();
    }

    // Every copy of the key is lost, but the authority makes it again.
    destroy(&cluster, "rm1");
    fs::remove_file(&file).unwrap();
    fs::remove_file(cluster.dir().join("authority/state.key")).unwrap();
    assert_eq!(cluster.json(&["raft", "snapshot", "inspect", "backup"])["applications"], 1);
    let config = config_of(&cluster, "rm1");
    let restore = ["raft", "snapshot", "restore", "backup", &config];
    cluster.run(&restore).fails(1, "state.key does not exist");
    assert!(!data_dir.exists());
    fs::copy(write_key(&cluster, &[]).0, &file).unwrap();
    cluster.run(&restore).ok();
    cluster.restart("rm1");
    cluster.application(&id);
}

#[test]
fn a_replica_without_the_key_is_not_added() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let newcomer = cluster.start_newcomer("rm2");
    let (file, aside) = (key_file(&cluster, "rm2"), cluster.scratch("aside"));
    fs::rename(&file, &aside).unwrap();
    cluster.run(&["raft", "add", &newcomer.api]).fails(1, "rm2 lacks key");
    fs::rename(&aside, &file).unwrap();
    cluster.run(&["raft", "add", &newcomer.api]).ok();
    cluster.run(&["raft", "verify"]).ok();
}

#[test]
fn a_cluster_without_a_key_takes_one_up_while_it_runs_and_then_another() {
    let cluster = crate::cluster().nodes(0).start();
    let ids = ["rm1", "rm2", "rm3"];
    for id in ids {
        destroy(&cluster, id);
        fs::remove_file(key_file(&cluster, id)).unwrap();
    }
    ids.into_iter().for_each(|id| cluster.restart(id));
    cluster.run(&["raft", "bootstrap"]).ok();
    let application = submit_secrets(&cluster);
    cluster.run(&["raft", "verify"]).ok();
    assert_eq!(leaks(&cluster, &SECRETS).len(), 6, "each replica has a log and a snapshot");

    for (options, waiting) in [(&[][..], "not encrypted"), (&["--rotate"], "A new key waits")] {
        let (file, key) = write_key(&cluster, options);
        for id in ["rm1", "rm2"] {
            fs::copy(&file, key_file(&cluster, id)).unwrap();
        }
        let members = cluster.run(&["raft", "members"]).ok();
        assert!(members.contains(waiting) && members.contains("state-key` to rm3."), "{members}");
        fs::copy(&file, key_file(&cluster, "rm3")).unwrap();
        for id in ids {
            wait_for_member(&cluster, id, "key", &*key);
        }
        wait_until("the old files to go", || leaks(&cluster, &SECRETS).is_empty());
    }

    // The first key is needed no more.
    cluster.run(&["raft", "verify"]).ok();
    for id in ids {
        cluster.kill(id);
        let keys = fs::read_to_string(key_file(&cluster, id)).unwrap();
        fs::write(key_file(&cluster, id), keys.lines().last().unwrap()).unwrap();
    }
    ids.into_iter().for_each(|id| cluster.restart(id));
    cluster.application(&application);
    cluster.run(&["raft", "verify"]).ok();
}
