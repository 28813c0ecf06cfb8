//! Flink, started with the commands in docs/flink.md.

use triply_interop::{
    Flink, JVM_TIMEOUT, Spark, cluster, documented, kill_leader, wait_for_output,
};
use triply_testkit::Process;

use crate::job::{Job, OUT_OF_SYNC, applications, wait_for_success};

/// Runs the documented command with the job's folder as its argument.
pub fn submit(flink: &Flink, job: &Job, heading: &str, variables: &str) -> Process {
    let command = documented("flink.md", heading);
    flink.spawn(&format!("{variables}\n{} {}", command.trim_end(), job.folder.display()))
}

#[test]
fn application_mode_rides_through_two_failovers() {
    let cluster = cluster().start();
    let (flink, job) = (Flink::new(&cluster), Job::new(&cluster, "job"));
    let submitter = submit(&flink, &job, "Application mode", "");
    // The client has its application id, and has yet to copy its jars and submit.
    wait_for_output(&submitter, "Cluster specification");
    kill_leader(&cluster);
    job.wait_for_containers(1, &submitter);
    kill_leader(&cluster);
    job.finish(&submitter);

    submitter.wait_within(JVM_TIMEOUT).ok();
    let logs = wait_for_success(&cluster, 1);
    let count = |text| logs.matches(text).count();
    assert_eq!((count("containers from previous attempts"), count(OUT_OF_SYNC)), (1, 0), "{logs}");
    assert_eq!((count("will be started on"), count("to FAILED")), (1, 0), "{logs}");
}

#[test]
#[ignore = "scripts/test frameworks"]
fn a_session_takes_two_jobs() {
    let cluster = cluster().replicas(1).start();
    let flink = Flink::new(&cluster);
    flink.spawn(&documented("flink.md", "Start a session")).wait_within(JVM_TIMEOUT).ok();
    let session = format!("SESSION={}", applications(&cluster)[0]["id"]);
    for name in ["first", "second"] {
        let job = Job::new(&cluster, name);
        let submitter = submit(&flink, &job, "Run a job in it", &session);
        job.finish(&submitter);
        submitter.wait_within(JVM_TIMEOUT).ok();
    }
    flink
        .spawn(&format!("{session}\n{}", documented("flink.md", "End it")))
        .wait_within(JVM_TIMEOUT)
        .ok();
    wait_for_success(&cluster, 1);
}

#[test]
#[ignore = "scripts/test frameworks"]
fn spark_and_two_flink_applications_run_side_by_side() {
    let cluster = cluster().replicas(1).start();
    let flink = Flink::new(&cluster);
    let jobs = ["spark", "flink-1", "flink-2"].map(|name| Job::new(&cluster, name));
    let submitters = [
        crate::spark::submit(Spark::new(&cluster), &jobs[0], "sum.py", "Cluster mode"),
        submit(&flink, &jobs[1], "Application mode", ""),
        submit(&flink, &jobs[2], "Application mode", ""),
    ];
    // No job is let go until all three are in the middle of their work.
    jobs.iter()
        .zip(&submitters)
        .for_each(|(job, submitter)| drop(job.wait_for_containers(1, submitter)));
    jobs.iter().zip(&submitters).for_each(|(job, submitter)| job.finish(submitter));
    for entry in applications(&cluster) {
        let entry = cluster.wait_for_state(entry["id"].as_str().unwrap(), "FINISHED");
        assert!(entry["final_status"] == "SUCCEEDED" && entry["attempts"] == 1, "{entry:#}");
    }
}
