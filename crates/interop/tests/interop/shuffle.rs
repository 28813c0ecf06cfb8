//! The nodes' external shuffle service, under Spark's own client and under a real job.

use std::fs;

use triply_interop::{JVM_TIMEOUT, Spark, cluster, framework, java, shuffle};
use triply_testkit::{Cluster, Process, SparkApplication};

use crate::job::{Job, applications, wait_for_success};
use crate::spark::submit;

/// The checks are in `ShuffleChecks.java`.
fn serves_the_client_of(spark: &str, major: &str) {
    // The masters do not call while the JVM runs.
    let cluster = cluster().replicas(1).nodes(1).set("rm.cluster.master_expiry=1h").start();
    let [open, closed] = ["", shuffle::SECRET].map(|it| SparkApplication::start(cluster.api(), it));
    let mut checks =
        shuffle::program(spark, &java::CHEAP_FLAGS, "ShuffleChecks", &cluster.scratch(""));
    checks.args([&cluster.spark_shuffle_port().to_string(), major]);
    checks
        .arg(open.id())
        .arg(&open.folder)
        .arg(closed.id())
        .arg(&closed.folder)
        .arg(shuffle::SECRET);
    Process::spawn(checks).wait_within(JVM_TIMEOUT).ok();
}

#[test]
fn spark_4s_client_is_served_under_every_form_of_authentication() {
    serves_the_client_of("spark", "4");
}

#[test]
#[ignore = "scripts/test shuffle"]
fn spark_3s_client_is_served_under_every_form_of_authentication() {
    serves_the_client_of("spark3", "3");
}

#[test]
#[ignore = "scripts/test shuffle"]
fn output_outlives_its_executors_and_a_restart_of_every_node() {
    let cluster = cluster().replicas(1).start();
    reads_output_after_a_restart_of_every_node(&cluster, Spark::new(&cluster));
}

#[test]
#[ignore = "scripts/test shuffle"]
fn spark_3s_output_outlives_its_executors_and_a_restart_of_every_node() {
    let cluster = cluster().replicas(1).start();
    let spark = Spark::from_home(&cluster, framework("spark3"));
    reads_output_after_a_restart_of_every_node(&cluster, spark);
}

pub fn reads_output_after_a_restart_of_every_node(cluster: &Cluster, spark: Spark) {
    let job = Job::new(cluster, "job");
    let spark = spark.set("spark.dynamicAllocation.executorIdleTimeout", "2s");
    let spark = spark.set("spark.network.crypto.enabled", "true");
    let submitter = submit(spark, &job, "shuffled.py", "Dynamic allocation");
    job.wait("the shuffle", &submitter, || job.folder.join("shuffled").exists().then_some(()));
    // The master and each executor have one vcore.
    let only_the_master = || (applications(cluster)[0]["allocated"]["vcores"] == 1).then_some(());
    job.wait("the executors to leave", &submitter, only_the_master);
    for node in ["nm1", "nm2"] {
        cluster.kill(node);
        cluster.restart(node);
    }

    job.finish(&submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();
    let logs = wait_for_success(cluster, 1);
    let names = fs::read_dir(&job.folder).unwrap().map(|file| file.unwrap().file_name());
    let maps_run = names.filter(|name| name.to_string_lossy().starts_with("map-")).count();
    assert!(maps_run == 2 && !logs.contains("FetchFailed"), "{maps_run} maps ran:\n{logs}");
}
