//! Spark, Flink and MapReduce, each with the leader killed while its tasks run.

use std::process::Command;

use serde_json::Value;
use triply_interop::hadoop::{self, Hdfs, USER};
use triply_interop::{Flink, JVM_TIMEOUT, Spark, cluster, documented, kill_leader};
use triply_testkit::{Builder, Cluster, Kdc, Process, wait_within};

use super::{in_realm, start_beside};
use crate::job::{Job, OUT_OF_SYNC, applications};
use crate::mapreduce::WordCount;

const PROXY: &str = "livy";

/// A cluster whose leader renews tokens at `hdfs`, and whose nodes may make the archive there.
fn start(hdfs: &Hdfs, kdc: &Kdc, cluster: Builder) -> Cluster {
    let cluster = start_beside(hdfs, kdc, cluster.set("rm.tokens.hadoop_conf=../hadoop-conf"));
    let mut open_root = hadoop::program(&cluster.hadoop_conf(), "org.apache.hadoop.fs.FsShell");
    open_root.args(["-chmod", "1777", "/"]).env("KRB5CCNAME", kdc.kinit("nn/localhost"));
    Process::spawn(open_root).wait_within(JVM_TIMEOUT).ok();
    // They read the site's files when they start.
    for replica in cluster.replicas() {
        cluster.kill(&replica.id);
        cluster.restart(&replica.id);
    }
    cluster.leader();
    cluster
}

/// Waits for the newest application to succeed at its first attempt, as [`USER`], and for its logs
/// to be in HDFS. Returns its id.
fn succeeded(cluster: &Cluster) -> String {
    let id =
        applications(cluster).iter().filter_map(|it| it["id"].as_str()).max().unwrap().to_owned();
    let entry = cluster.wait_for_state(&id, "FINISHED");
    let logs = cluster.run(&["logs", &id]).ok();
    let outcome = [&entry["final_status"], &entry["attempts"], &entry["user"]];
    assert_eq!(outcome, [&Value::from("SUCCEEDED"), &1.into(), &USER.into()], "{logs}");
    assert!(!logs.contains(OUT_OF_SYNC), "{logs}");
    let api = cluster.api();
    let upload = wait_within(JVM_TIMEOUT, "the upload", || {
        let status = api.details(id.parse().unwrap()).application.log_aggregation().as_str_name();
        (status.ends_with("SUCCEEDED") || status.ends_with("FAILED")).then_some(status)
    });
    assert!(upload.ends_with("SUCCEEDED"));
    id
}

fn rides_through_a_failover(cluster: &Cluster, job: &Job, submitter: &Process) {
    job.wait_for_containers(1, submitter);
    kill_leader(cluster);
    job.finish(submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();
    succeeded(cluster);
}

/// Runs the example under `heading` in docs/kerberos.md.
fn run_spark(cluster: &Cluster, heading: &str, variables: &str) {
    let job = Job::new(cluster, &heading.replace(' ', "-"));
    let spark = Spark::new(cluster)
        .unset("spark.yarn.stagingDir")
        .set("spark.executor.instances", "1")
        .set("spark.test.folder", job.folder.to_str().unwrap());
    let script = format!("{variables}\n{}", documented("kerberos.md", heading));
    rides_through_a_failover(cluster, &job, &spark.spawn("sum.py", &script));
}

#[test]
#[ignore = "scripts/test kerberos"]
fn spark_runs_by_ticket_and_by_proxy() {
    in_realm(|kdc| {
        let proxy_rules = ["hosts", "users"].map(|list| format!("hadoop.proxyuser.{PROXY}.{list}"));
        let hdfs =
            Hdfs::start_secure(kdc, false, &[(&proxy_rules[0], "*"), (&proxy_rules[1], USER)]);
        let rule = format!(
            "rm.cluster.proxy_users.{PROXY}={{ hosts = ['localhost'], users = ['{USER}'] }}"
        );
        let cluster = start(&hdfs, kdc, cluster().set(&rule));
        run_spark(&cluster, "With a ticket", "");
        run_spark(&cluster, "As a proxy", &format!("export KRB5CCNAME={}", kdc.kinit(PROXY)));
    });
}

#[test]
#[ignore = "scripts/test kerberos"]
fn mapreduce_runs_and_yarn_reads_its_logs() {
    in_realm(|kdc| {
        let hdfs = Hdfs::start_secure(kdc, true, &[]);
        let cluster = start(&hdfs, kdc, cluster());
        let word_count = WordCount::submit(&cluster, &hdfs);
        let maps = word_count.wait_for_maps();
        let id = applications(&cluster)[0]["id"].as_str().unwrap().to_owned();
        let yarn_logs_has_every_map = || {
            let class = "org.apache.hadoop.yarn.client.cli.LogsCLI";
            let logs = hadoop::run(&cluster, class, &["-applicationId", &id]);
            assert!(maps.iter().all(|map| logs.contains(&format!("mapping in {map}"))), "{logs}");
        };
        // From the nodes, by SPNEGO.
        yarn_logs_has_every_map();
        kill_leader(&cluster);

        // The master's own page, through the proxy of a replica that has just restarted.
        let address = cluster.daemon("rm1").http;
        let mut curl = Command::new("curl");
        curl.args(["-q", "--silent", "--fail-with-body", "--location-trusted", "--noproxy", "*"]);
        curl.args(["--negotiate", "--user", ":"]);
        curl.arg(format!("http://{address}/proxy/{id}/ws/v1/mapreduce/info"));
        assert_eq!(Process::spawn(curl).wait().json()["info"]["appId"], id);

        // The client follows the job by calling its master, with a ClientToAM token.
        word_count.finish();
        let master_log = cluster.run(&["logs", &succeeded(&cluster)]).ok();
        let by_token =
            format!("Authorization successful for {} (auth:TOKEN)", Kdc::principal(USER));
        assert!(master_log.contains(&by_token), "{master_log}");
        // From HDFS.
        yarn_logs_has_every_map();
    });
}

#[test]
#[ignore = "scripts/test kerberos"]
fn spark_runs_by_keytab_and_flink_by_ticket() {
    in_realm(|kdc| {
        let hdfs = Hdfs::start_secure(kdc, false, &[]);
        let cluster = start(&hdfs, kdc, cluster());
        let (keytab, principal) = (kdc.keytab(&[USER]), Kdc::principal(USER));
        let login = format!("export KRB5CCNAME=FILE:none KEYTAB={keytab:?} PRINCIPAL={principal}");
        run_spark(&cluster, "With a keytab", &login);

        let (flink, job) = (Flink::new(&cluster), Job::new(&cluster, "flink"));
        let on_hdfs = "sed -i /yarn.staging-directory/d \"$FLINK_CONF_DIR/config.yaml\"";
        let submitter = crate::flink::submit(&flink, &job, "Application mode", on_hdfs);
        rides_through_a_failover(&cluster, &job, &submitter);
    });
}
