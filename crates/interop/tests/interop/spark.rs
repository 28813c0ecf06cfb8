//! Spark, started with the commands in docs/spark.md.

use triply_interop::{
    JVM_TIMEOUT, Spark, cluster, documented, framework, kill_leader, wait_for_output,
};
use triply_testkit::{Cluster, Process};

use crate::job::{Job, OUT_OF_SYNC, applications, kill_jvm, wait_for_success};

pub fn submit(spark: Spark, job: &Job, source: &str, heading: &str) -> Process {
    spark
        .set("spark.test.folder", job.folder.to_str().unwrap())
        .spawn(source, &documented("spark.md", heading))
}

pub fn rides_through_two_failovers(cluster: &Cluster, spark: Spark, mode: &str) {
    let job = Job::new(cluster, "job");
    let submitter = submit(spark, &job, "sum.py", mode);
    // The client has its application id, and has yet to submit.
    wait_for_output(&submitter, "Verifying our application has not requested more");
    kill_leader(cluster);
    job.wait_for_containers(2, &submitter);
    kill_leader(cluster);
    job.finish(&submitter);

    let finished = submitter.wait_within(JVM_TIMEOUT);
    assert!(finished.succeeded(), "{finished}");
    let logs = wait_for_success(cluster, 1) + &finished.stderr;
    let count = |text| logs.matches(text).count();
    assert_eq!((count("Registering the ApplicationMaster"), count(OUT_OF_SYNC)), (1, 0), "{logs}");
    assert_eq!((count("Launching container"), count("Lost executor")), (2, 0), "{logs}");
}

#[test]
fn client_mode_rides_through_two_failovers() {
    let cluster = cluster().start();
    rides_through_two_failovers(&cluster, Spark::new(&cluster), "Client mode");
}

#[test]
fn cluster_mode_rides_through_two_failovers() {
    let cluster = cluster().start();
    rides_through_two_failovers(&cluster, Spark::new(&cluster), "Cluster mode");
}

#[test]
#[ignore = "scripts/test frameworks"]
fn spark_3_rides_through_two_failovers() {
    let cluster = cluster().start();
    rides_through_two_failovers(
        &cluster,
        Spark::from_home(&cluster, framework("spark3")),
        "Cluster mode",
    );
}

#[test]
#[ignore = "scripts/test frameworks"]
fn a_killed_executor_is_replaced_and_a_killed_master_gets_attempt_2() {
    let cluster = cluster().replicas(1).start();
    let job = Job::new(&cluster, "job");
    let submitter = submit(Spark::new(&cluster), &job, "sum.py", "Cluster mode");
    let executor = job.wait_for_containers(2, &submitter).pop_first().unwrap();

    kill_jvm(&cluster, &executor);
    let first_attempt = executor.rsplit_once('_').unwrap().0;
    let containers = job.wait_for_containers(3, &submitter);
    assert!(containers.iter().all(|id| id.starts_with(first_attempt)), "{containers:?}");

    kill_jvm(&cluster, &format!("{first_attempt}_000001"));
    job.wait_for_containers(5, &submitter);
    job.finish(&submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();
    wait_for_success(&cluster, 2);
}

#[test]
#[ignore = "scripts/test frameworks"]
fn dynamic_allocation_grows_and_shrinks() {
    let cluster = cluster().replicas(1).start();
    let job = Job::new(&cluster, "job");
    let spark = Spark::new(&cluster).set("spark.dynamicAllocation.executorIdleTimeout", "2s");
    let submitter = submit(spark, &job, "elastic.py", "Shuffle tracking");
    // The master and each executor have one vcore.
    let wait_for_executors = |count: u64| {
        let reached = || {
            applications(&cluster).first()?["allocated"]["vcores"]
                .as_u64()
                .filter(|all| *all == count + 1)
        };
        job.wait(&format!("{count} executors"), &submitter, reached);
    };
    wait_for_executors(3);
    job.signal("go");
    wait_for_executors(0);
    job.signal("stop");
    submitter.wait_within(JVM_TIMEOUT).ok();
    wait_for_success(&cluster, 1);
}

#[test]
#[ignore = "scripts/test frameworks"]
fn an_idle_shell_works_after_a_failover() {
    let cluster = cluster().start();
    let job = Job::new(&cluster, "job");
    let typed = format!("exec <job.py\n{}", documented("spark.md", "The shell"));
    let shell = Spark::new(&cluster).set("spark.test.folder", job.folder.to_str().unwrap());
    // The shell expects the package in site-packages, where the installer does not leave it.
    let package = r#"PYTHONPATH="$SPARK_HOME/python/lib/pyspark.zip""#;
    // With its input not a terminal, Python needs telling to behave as a shell.
    let shell = shell
        .spawn("twice.py", &format!("export PYSPARK_DRIVER_PYTHON_OPTS=-i {package}\n{typed}"));
    wait_for_output(&shell, "first 55");
    kill_leader(&cluster);
    job.signal("go");
    wait_for_output(&shell, "second 500500");
    shell.wait_within(JVM_TIMEOUT).ok();
    assert!(!wait_for_success(&cluster, 1).contains(OUT_OF_SYNC));
}

#[test]
#[ignore = "scripts/test frameworks"]
fn a_job_runs_on_while_its_replica_is_replaced() {
    let cluster = cluster().start();
    let job = Job::new(&cluster, "job");
    let submitter = submit(Spark::new(&cluster), &job, "sum.py", "Cluster mode");
    job.wait_for_containers(2, &submitter);

    // Hadoop's clients try rm1 first. Once rm2 is gone too, the quorum depends on the newcomer.
    cluster.kill("rm1");
    std::fs::remove_dir_all(cluster.daemon("rm1").data_dir).unwrap();
    cluster.restart("rm1");
    cluster.run(&["raft", "replace", "rm1"]).ok();
    cluster.kill("rm2");
    job.finish(&submitter);

    submitter.wait_within(JVM_TIMEOUT).ok();
    let logs = wait_for_success(&cluster, 1);
    assert!(!logs.contains(OUT_OF_SYNC) && !logs.contains("Lost executor"), "{logs}");
}
