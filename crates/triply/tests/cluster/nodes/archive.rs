//! Log aggregation to a shared folder.

use std::fs;

use triply_proto::v1::{Grant, LogAggregation};
use triply_testkit::{Builder, Cluster, RawMaster, wait_until};

use super::{master_on, one_node};

/// A node's relative paths begin in its own folder, two below the scratch space.
pub fn with_archive(builder: Builder) -> Builder {
    builder.set("nm.logs.archive=../../archive")
}

fn status(master: &RawMaster) -> LogAggregation {
    master.api.details(master.application).application.log_aggregation()
}

#[track_caller]
pub fn wait_for_status(master: &RawMaster, expected: LogAggregation) {
    wait_until(&format!("log aggregation to be {expected:?}"), || status(master) == expected);
}

fn print_markers(master: &mut RawMaster, count: u32) -> Vec<Grant> {
    let grants = master.grants(count, 256);
    for grant in &grants {
        master.start(grant, RawMaster::script("echo first; echo marker of $CONTAINER_ID")).unwrap();
    }
    grants.iter().for_each(|grant| drop(master.output(grant)));
    grants
}

/// Makes every upload fail, until the file is removed.
fn block_archive(cluster: &Cluster) {
    fs::write(cluster.scratch("archive"), "").unwrap();
}

#[test]
fn succeeded_means_every_log_is_there_though_a_node_restarted_while_uploading() {
    let cluster = crate::cluster().replicas(1).nodes(3).node_resources("memory=1G,vcores=4");
    let cluster = with_archive(cluster).start();
    block_archive(&cluster);
    let mut master = master_on(&cluster);
    let id = master.application.to_string();
    let grants = print_markers(&mut master, 10);
    assert_eq!(status(&master), LogAggregation::NotStart);

    master.kill_application();
    wait_until("an upload to fail", || cluster.log("nm1").contains("cannot upload the logs"));
    cluster.kill("nm1");
    fs::remove_file(cluster.scratch("archive")).unwrap();
    let archive = cluster.scratch("archive");
    let from_archive = || crate::triply(&["logs", &id, "--archive", archive.to_str().unwrap()]);
    let markers = |logs: String| logs.matches("marker of").count();
    wait_until("the other nodes' uploads", || markers(from_archive().stdout) >= 6);
    assert_eq!(status(&master), LogAggregation::Running);

    cluster.restart("nm1");
    wait_for_status(&master, LogAggregation::Succeeded);
    let on_the_nodes = cluster.run(&["logs", &id]).ok();
    assert!(grants.iter().all(|grant| on_the_nodes.contains(&format!("marker of {}", grant.id))));
    assert_eq!(from_archive().ok(), on_the_nodes);
    cluster.kill("nm2");
    assert_eq!(cluster.run(&["logs", &id]).ok(), on_the_nodes);
}

#[test]
fn the_archive_serves_logs_that_the_node_has_dropped_until_their_time_is_up() {
    let cluster =
        with_archive(one_node()).set("nm.logs.retain=1s").set("nm.disks.check_interval=200ms");
    let cluster = cluster.start();
    let mut master = master_on(&cluster);
    let (id, grants) = (master.application.to_string(), print_markers(&mut master, 2));
    master.kill_application();
    wait_for_status(&master, LogAggregation::Succeeded);
    wait_until("the node to drop the logs", || master.log(&grants[0], "stdout").is_err());

    let container = grants[1].id.to_string();
    let last_line = ["logs", &id, "--container", &container, "--file", "stdout", "--tail", "1"];
    assert_eq!(cluster.run(&last_line).ok(), format!("marker of {container}\n"));

    cluster.kill("nm1");
    let config = cluster.daemon("nm1").config;
    let text = fs::read_to_string(&config).unwrap();
    fs::write(config, text.replace("[logs]\n", "[logs]\nretain_archived = '2s'\n")).unwrap();
    // Any user can make this, and it must not pass for the mark of a node that has swept.
    fs::create_dir(cluster.scratch("archive").join(".swept")).unwrap();
    cluster.restart("nm1");
    let from_archive = || cluster.run(&["logs", &id, "--archive", "archive"]);
    wait_until("the archive to drop the logs", || from_archive().stderr.contains("has no logs of"));
}

#[test]
fn an_upload_that_keeps_failing_is_reported() {
    let cluster = with_archive(one_node()).set("nm.logs.retain=1s").start();
    block_archive(&cluster);
    let mut master = master_on(&cluster);
    print_markers(&mut master, 1);
    master.kill_application();
    wait_for_status(&master, LogAggregation::Failed);
    assert!(cluster.log("nm1").contains("gave up uploading"));
}
