use std::fs;
use std::process::Command;

use serde_json::Value;
use triply_testkit::{Process, wait_until};

#[test]
fn one_replica_shows_as_active_and_all_can_be_watched_without_a_leader() {
    let cluster = crate::cluster().start();
    let leader = cluster.leader();
    let beans = |id: &str, name: &str| {
        cluster.http(id).get(&format!("/jmx?qry=Hadoop:service=ResourceManager,name={name}")).json()
            ["beans"]
            .clone()
    };
    for replica in cluster.replicas() {
        let (http, leads) = (cluster.http(&replica.id), replica.id == leader);
        wait_until("each replica to show its role", || {
            let state = http.get("/ws/v1/cluster/info").json()["clusterInfo"]["haState"].clone();
            (state == "ACTIVE") == leads
                && (http.get("/isActive").status == 200) == leads
                && http.get("/readyz").status == 200
        });
        assert_eq!(beans(&replica.id, "RMInfo")[0]["State"] == "active", leads);
        assert!(beans(&replica.id, "JvmMetrics")[0]["MemHeapUsedM"].as_f64().unwrap() > 1.0);
    }
    let sum = |name: &str, figure: &str| -> u64 {
        cluster.replicas().iter().filter_map(|each| beans(&each.id, name)[0][figure].as_u64()).sum()
    };
    wait_until("the replicas to count each node once", || {
        sum("ClusterMetrics", "NumActiveNMs") == 2
    });
    assert_eq!(sum("QueueMetrics,q0=root", "AvailableMB"), 16384);
    for replica in cluster.replicas() {
        wait_until("each replica to give the cluster's beans on request", || {
            beans(&replica.id, "QueueMetrics,q0=root&stale=true")[0]["AvailableMB"] == 16384
        });
    }
    let live: Value =
        serde_json::from_str(beans(&leader, "RMNMInfo")[0]["LiveNodeManagers"].as_str().unwrap())
            .unwrap();
    assert_eq!(live[1]["State"], "RUNNING");

    cluster
        .replicas()
        .iter()
        .filter(|replica| replica.id != leader)
        .for_each(|replica| cluster.kill(&replica.id));
    let http = cluster.http(&leader);
    wait_until("it to stop being ready", || http.get("/readyz").status == 503);
    assert_eq!((http.get("/livez").status, &beans(&leader, "RMNMInfo")[0]), (200, &Value::Null));
    let metrics = http.get("/metrics").body;
    for line in [
        "triply_raft_has_leader 0",
        "triply_broken_invariants_total 0",
        "triply_scheduler_up 1",
        "triply_nodes{state=\"running\"} 2",
    ] {
        assert!(metrics.lines().any(|each| each.replace("{}", "") == line), "{line} in {metrics}");
    }

    let rules = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/alerts.yml"))
        .unwrap();
    let rules = rules + include_str!("../../../../../config/grafana-dashboard.json");
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let watched: Vec<_> = words.filter(|word| word.starts_with("triply_")).collect();
    // A family with no samples yet, such as that of jobs' tokens, is still declared.
    let is_declared = |name: &&str| {
        let family = name.trim_end_matches("_bucket").trim_end_matches("_count");
        metrics.contains(&format!("# TYPE {family} "))
    };
    assert!(watched.len() > 5 && watched.iter().all(is_declared), "{watched:?} in {metrics}");
}

#[test]
#[ignore = "scripts/test web"]
fn an_untrusted_host_is_shown_no_users_name() {
    // Loopback is always trusted, so another address is needed, in a network of the test's own.
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "python3", "-c", include_str!("untrusted_host.py")]);
    command.arg(crate::TRIPLY).current_dir(&folder);
    let answers = Process::spawn(command).wait().json();
    let text = |host: &str, path: &str| answers[host][path].as_str().unwrap();

    assert!(text("trusted", "/metrics").contains(r#"queue="root.annika""#), "{answers}");
    assert!(text("untrusted", "/metrics").contains(r#"queue="root""#), "{answers}");
    let withheld = "triply_queues_withheld 1";
    assert!(text("untrusted", "/metrics").replace("{}", "").contains(withheld), "{answers}");
    assert!(!answers["untrusted"].to_string().contains("annika"), "{answers}");
}
