//! The metrics, the alert rules and the dashboard, under Prometheus's own programs.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use triply_proto::v1::{GetClusterRequest, KillApplicationRequest};
use triply_testkit::{Cluster, Http, Port, Process, wait_for, wait_until};

use crate::cluster;

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/alerts.yml");
const ALERT_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/alerts_test.yml");
const DASHBOARD: &str = include_str!("../../../../config/grafana-dashboard.json");
const RUNBOOK: &str = include_str!("../../../../docs/monitoring.md");

fn shell(script: &str, argument: &str) {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh", argument]);
    Process::spawn(command).wait().ok();
}

#[test]
fn each_alert_has_a_runbook_entry_and_a_case_in_which_it_fires() {
    let (rules, cases) =
        (fs::read_to_string(ALERTS).unwrap(), fs::read_to_string(ALERT_TESTS).unwrap());
    let mut names = Vec::new();
    for rule in rules.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert!(
            rule.contains(&format!("runbook: docs/monitoring.md#{}\n", name.to_lowercase())),
            "{rule}"
        );
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "{name}");
        names.push(name);
    }
    let entries: Vec<_> = RUNBOOK.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert!(names.len() > 10 && entries == names, "{entries:?} against {names:?}");
}

#[test]
#[ignore = "scripts/test monitoring"]
fn promtool_accepts_the_rules_and_sees_each_fire() {
    shell("promtool check rules --lint-fatal \"$1\"", ALERTS);
    shell("promtool test rules \"$1\"", ALERT_TESTS);
}

struct Prometheus {
    http: Http,
    _process: Process,
    _port: Port,
}

impl Prometheus {
    fn scraping(cluster: &Cluster) -> Self {
        let targets: Vec<_> = cluster.replicas().into_iter().map(|replica| replica.http).collect();
        // JSON is YAML too.
        let config = json!({
            "global": { "scrape_interval": "2s", "evaluation_interval": "2s" },
            "rule_files": [ALERTS],
            "scrape_configs": [{ "job_name": "triply", "static_configs": [{ "targets": targets }] }],
        });
        fs::write(cluster.scratch("prometheus.yml"), config.to_string()).unwrap();
        let (port, mut command) = (Port::free().unwrap(), Command::new("prometheus"));
        command.current_dir(cluster.scratch(""));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]);
        command.arg(format!("--web.listen-address={}", port.address()));
        let (process, http) = (Process::spawn(command), Http::new(port.address().to_string()));
        wait_until("Prometheus to be ready", || {
            assert!(process.is_running(), "{}", process.stderr());
            TcpStream::connect(port.address()).is_ok() && http.get("/-/ready").status == 200
        });
        Self { http, _process: process, _port: port }
    }

    /// Each series' labels and value, with Grafana's variables filled in.
    fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let query = query
            .replace("$job", "triply")
            .replace("$queue", ".*")
            .replace("$__rate_interval", "5m");
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer = self.http.get(&format!("/api/v1/query?query={encoded}"));
        assert_eq!(answer.status, 200, "{query}: {}", answer.body);
        let series = |each: &Value| {
            (each["metric"].clone(), each["value"][1].as_str().unwrap().parse().unwrap())
        };
        answer.json()["data"]["result"].as_array().unwrap().iter().map(series).collect()
    }

    #[track_caller]
    fn wait_for_value(&self, query: &str, expected: f64) {
        wait_until(
            &format!("{query} to be {expected}"),
            || matches!(self.query(query)[..], [(_, value)] if value == expected),
        );
    }
}

/// Each panel's queries, by its title.
fn panels(dashboard: &Value) -> BTreeMap<&str, Vec<&str>> {
    let mut panels = BTreeMap::new();
    for panel in dashboard["panels"].as_array().unwrap().iter().filter(|each| each["type"] != "row")
    {
        let targets = panel["targets"].as_array().unwrap().iter();
        let queries = targets.map(|target| target["expr"].as_str().unwrap()).collect();
        assert_eq!(panels.insert(panel["title"].as_str().unwrap(), queries), None, "{panel}");
    }
    panels
}

#[test]
#[ignore = "scripts/test monitoring"]
fn every_query_of_the_dashboard_answers_and_counts_the_cluster_once() {
    let cluster = cluster().node_resources("memory=4G,vcores=8").start();
    let (api, prometheus) = (cluster.api(), Prometheus::scraping(&cluster));
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = panels(&dashboard);
    // A rate needs a sample from before the work.
    prometheus.wait_for_value("sum(up)", 3.0);
    cluster.submit(&["-n", "3", "--memory", "256m", "--", "sleep", "600"]);
    api.call(KillApplicationRequest { id: api.submit(None), reason: String::new() }).unwrap();
    wait_until("the tasks", || api.call(GetClusterRequest::default()).unwrap().containers == 4);

    for (title, queries) in &panels {
        for query in queries {
            wait_until(&format!("{title} to show a number for {query}"), || {
                prometheus.query(query).iter().any(|(_, value)| value.is_finite())
            });
        }
    }
    for variable in dashboard["templating"]["list"].as_array().unwrap().iter().skip(1) {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        assert!(prometheus.query(series)[0].0[label].is_string(), "{variable}");
    }
    for daemon in [cluster.replicas(), cluster.nodes()].concat() {
        let path = cluster.scratch("metrics.txt");
        fs::write(&path, cluster.http(&daemon.id).get("/metrics").body).unwrap();
        shell("promtool check metrics <\"$1\"", path.to_str().unwrap());
    }
    for (query, expected) in [
        ("sum(triply_grant_wait_seconds_count{role='task'})", 3.0),
        ("sum(triply_grant_wait_seconds_count{role='master'})", 1.0),
        ("sum(triply_call_duration_seconds_count{method='KillApplication'})", 1.0),
        ("min(triply_queue_applications_ended_total{queue='root.default', state='killed'})", 1.0),
    ] {
        prometheus.wait_for_value(query, expected);
    }

    let check_figures = |replicas: f64| {
        for (title, expected) in [
            ("Leaders", 1.0),
            ("Replicas that answer", replicas),
            ("Running nodes", 2.0),
            ("Running applications", 1.0),
            ("Memory allocated", 0.125),
            ("Memory", 8192.0),
        ] {
            prometheus.wait_for_value(panels[title][0], expected);
        }
        let in_root = format!(
            "{} and on (queue) triply_queue_maximum{{queue='root'}}",
            panels["Memory allocated by queue"][0]
        );
        prometheus.wait_for_value(&in_root, 1024.0);
    };
    check_figures(3.0);
    assert_eq!(prometheus.query("ALERTS{alertstate='firing'}"), []);
    let leader = cluster.leader();
    cluster.kill(&leader);
    check_figures(2.0);
    let (labels, _) =
        wait_for("an alert", || prometheus.query("ALERTS{alertname='TriplyReplicaDown'}").pop());
    assert_eq!(labels["member"], leader);
}
