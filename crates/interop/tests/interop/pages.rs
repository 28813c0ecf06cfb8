//! Spark's and Flink's own pages, through a replica's proxy.

use std::fs;

use triply_interop::{Flink, JVM_TIMEOUT, Spark, cluster, hadoop, wait_for_output};
use triply_testkit::{Cluster, Http, HttpAnswer, Port, Process, wait_until, wait_within};

use crate::job::{Job, applications, wait_for_success};
use crate::{flink, spark};

fn proxy_path(cluster: &Cluster) -> String {
    format!("/proxy/{}", applications(cluster)[0]["id"].as_str().unwrap())
}

fn follow(http: &Http, path: &str) -> HttpAnswer {
    let answer = http.get(path);
    match answer.header("location") {
        "" => answer,
        // Spark's history server redirects to whole URLs.
        next => http.get(&next[next.find("/history/").unwrap_or(0)..]),
    }
}

#[test]
#[ignore = "scripts/test pages"]
fn sparks_page_is_served_and_then_its_history() {
    let (cluster, port) = (cluster().replicas(1).start(), Port::free().unwrap());
    let (job, events, history) =
        (Job::new(&cluster, "job"), cluster.scratch("events"), port.address().to_string());
    fs::create_dir(&events).unwrap();
    let events = format!("file://{}", events.display());
    let configured = || {
        let spark = Spark::new(&cluster)
            .set("spark.ui.enabled", "true")
            .set("spark.yarn.historyServer.address", &history);
        let spark = spark.set("spark.eventLog.enabled", "true").set("spark.eventLog.dir", &events);
        spark
            .set("spark.history.fs.logDirectory", &events)
            .set("spark.history.ui.port", &port.number().to_string())
    };
    let submitter = spark::submit(configured(), &job, "sum.py", "Client mode");
    job.wait_for_containers(2, &submitter);

    let (http, proxy) = (cluster.http("rm1"), proxy_path(&cluster));
    let page = follow(&http, &format!("{proxy}/"));
    assert!(
        page.body.contains("Spark Jobs") && page.body.contains(&format!("{proxy}/static/")),
        "{page:?}"
    );
    assert_eq!(http.get(&format!("{proxy}/static/webui.css")).status, 200);
    job.finish(&submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();
    wait_for_success(&cluster, 1);

    let server = configured().spawn(
        "sum.py",
        r#"exec "$SPARK_HOME/bin/spark-class" org.apache.spark.deploy.history.HistoryServer"#,
    );
    wait_for_output(&server, "Bound HistoryServer");
    let answer = http.get(&format!("{proxy}/jobs/"));
    let path = answer.header("location").strip_prefix(&format!("http://{history}")).unwrap();
    let shows_the_job =
        || follow(&Http::new(history.clone()), path).body.contains("Completed Jobs").then_some(());
    wait_within(JVM_TIMEOUT, "the history server to show the job", shows_the_job);
}

#[test]
#[ignore = "scripts/test pages"]
fn flinks_dashboard_is_served() {
    let cluster = cluster().replicas(1).start();
    let (flink, job) = (Flink::new(&cluster), Job::new(&cluster, "job"));
    let submitter = flink::submit(&flink, &job, "Application mode", "");
    job.wait_for_containers(1, &submitter);

    let (http, proxy) = (cluster.http("rm1"), proxy_path(&cluster));
    assert!(follow(&http, &proxy).body.contains("Apache Flink"));
    assert_eq!(http.get(&format!("{proxy}/overview")).json()["jobs-running"], 1);
    job.finish(&submitter);
    wait_for_success(&cluster, 1);
}

#[test]
#[ignore = "scripts/test pages"]
fn yarn_logs_trusts_https_with_nothing_but_the_generated_folder() {
    let secured = cluster().replicas(1).nodes(1).set("rm.https.enabled=true");
    let cluster = secured.set("nm.https.enabled=true").start();
    let id = cluster.submit(&["--", "sh", "-c", "echo $((6 * 7)) lines; sleep 600"]);
    wait_until("the task's output", || cluster.run(&["logs", &id]).stdout.contains("42 lines"));

    let conf = cluster.hadoop_conf();
    let mut logs = hadoop::program(&conf, "org.apache.hadoop.yarn.client.cli.LogsCLI");
    // With retries, it first probes the node in a way that ignores `ssl-client.xml`.
    logs.args(["-applicationId", &id, "-client_max_retries", "0"]).env("HADOOP_CONF_DIR", &conf);
    let printed = Process::spawn(logs).wait_within(JVM_TIMEOUT).ok();
    assert!(printed.contains("42 lines"), "{printed}");
}
