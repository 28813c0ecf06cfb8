//! The classes behind the `yarn` command, configured by `triply config hadoop`.

use std::fs;
use std::path::PathBuf;

use triply_interop::{JVM_TIMEOUT, java};
use triply_testkit::{Builder, Cluster, Finished, Process};

fn cluster() -> Builder {
    triply_interop::cluster()
        .set("rm.cluster.admin_users=['operator']")
        .set("rm.unproven_names=believe")
}

struct Yarn(PathBuf);

impl Yarn {
    fn new(cluster: &Cluster) -> Self {
        cluster.run(&["config", "hadoop", "generated"]).ok();
        Self(cluster.scratch("generated"))
    }

    /// Runs what would follow `yarn` on a command line.
    #[track_caller]
    fn run(&self, line: &str) -> Finished {
        self.run_as("operator", line)
    }

    #[track_caller]
    fn run_as(&self, user: &str, line: &str) -> Finished {
        let words: Vec<_> = line.split(' ').collect();
        let (class, args) = match words[0] {
            "node" => ("NodeCLI", &words[1..]),
            "queue" => ("QueueCLI", &words[1..]),
            "rmadmin" => ("RMAdminCLI", &words[1..]),
            _ => ("ApplicationCLI", &words[..]),
        };
        let mut command =
            java::hadoop_program(&self.0, &format!("org.apache.hadoop.yarn.client.cli.{class}"));
        command.args(args).env("HADOOP_USER_NAME", user);
        Process::spawn(command).wait_within(JVM_TIMEOUT)
    }

    #[track_caller]
    fn shows(&self, line: &str, texts: &[&str]) {
        let output = self.run(line).ok();
        assert!(
            texts.iter().all(|text| output.contains(text)),
            "expected {texts:?} from `{line}`:\n{output}"
        );
    }
}

#[test]
fn applications_nodes_and_queues_are_shown_and_an_application_is_killed() {
    let cluster = cluster().replicas(1).nodes(1).node_resources("memory=8G,vcores=8").start();
    let yarn = Yarn::new(&cluster);
    let id = cluster.submit(&["--", "sleep", "600"]);
    cluster.wait_for_state(&id, "RUNNING");
    let number = id.strip_prefix("application_").unwrap();
    let (attempt, master) =
        (format!("appattempt_{number}_000001"), format!("container_{number}_01_000001"));
    let node = cluster.json(&["node", "list"])[0]["id"].as_str().unwrap().to_owned();

    yarn.shows("application -list", &[&id, "root.default", "RUNNING"]);
    yarn.shows(&format!("applicationattempt -list {id}"), &[&attempt, &master]);
    yarn.shows(&format!("container -list {attempt}"), &[&master, &node, "/node/containerlogs/"]);
    yarn.shows("node -list -showDetails", &[&node, "RUNNING", "<memory:8192, vCores:8>"]);
    yarn.shows(
        "queue -status default",
        &["Queue Path : root.default", "State : RUNNING", "Capacity : 100.00%"],
    );
    yarn.shows(&format!("application -kill {id}"), &["Killing application"]);
    yarn.shows(&format!("application -status {id}"), &["State : KILLED", "Final-State : KILLED"]);
}

#[test]
fn rmadmin_shows_exactly_one_active_replica_and_moves_it() {
    let cluster = cluster().nodes(1).start();
    let yarn = Yarn::new(&cluster);
    // A busy machine may hold an election at any moment, so a step may have to be taken again.
    let active_after = |transition: &str| {
        yarn.run(&format!(
            "rmadmin -Dyarn.resourcemanager.ha.automatic-failover.enabled=false {transition}"
        ));
        let listing = yarn.run("rmadmin -getAllServiceState").ok();
        let states: Vec<_> = listing.split_whitespace().skip(1).step_by(2).collect();
        let only_one = states.iter().filter(|state| **state == "standby").count() == 2;
        states.iter().position(|state| *state == "active" && only_one).map(|index| index + 1)
    };
    assert!((0..3).any(|_| active_after("-transitionToActive --forceactive rm2") == Some(2)));
    assert!((0..3).any(|_| matches!(active_after("-transitionToStandby rm2"), Some(1 | 3))));
}

#[test]
fn rmadmin_refreshes_queues_and_changes_nodes() {
    let files = tempfile::tempdir().unwrap();
    let (queues, excluded) =
        (files.path().join("fair-scheduler.xml"), files.path().join("exclude"));
    fs::write(&queues, "<allocations/>").unwrap();
    let cluster = (cluster().replicas(1).nodes(1))
        .set(&format!("rm.initial_queues={}", queues.display()))
        .set(&format!("rm.excluded_nodes={}", excluded.display()))
        .start();
    let yarn = Yarn::new(&cluster);
    let node = || cluster.json(&["node", "list"])[0].clone();
    let id = node()["id"].as_str().unwrap().to_owned();

    fs::write(&queues, r#"<allocations><queue name="etl"/></allocations>"#).unwrap();
    let refused = yarn.run_as("stranger", "rmadmin -refreshQueues");
    assert!(!refused.succeeded() && refused.stderr.contains("cluster.admin_users"), "{refused}");
    yarn.run("rmadmin -refreshQueues").ok();
    assert!(cluster.run(&["queue", "list"]).ok().contains("etl"));

    yarn.run("rmadmin -addToClusterNodeLabels fast").ok();
    yarn.run("rmadmin -replaceLabelsOnNode 127.0.0.1=fast").ok();
    yarn.run(&format!("rmadmin -updateNodeResource {id} 3072 3")).ok();
    yarn.shows(&format!("node -status {id}"), &["Node-Labels : fast", "Memory-Capacity : 3072MB"]);
    yarn.run("rmadmin -removeFromClusterNodeLabels fast").ok();
    assert!(!node().to_string().contains("fast"));

    for (listed, command, state) in [
        (id.as_str(), "-refreshNodes -g 9 -client", "DECOMMISSIONED"),
        ("", "-refreshNodes", "RUNNING"),
    ] {
        fs::write(&excluded, listed).unwrap();
        yarn.run(&format!("rmadmin {command}")).ok();
        assert_eq!(node()["state"], state);
    }
}
