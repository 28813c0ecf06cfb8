//! Hadoop's own NodeManagers, with Triply as their ResourceManager.

use triply_interop::hadoop::{self, StockNode};
use triply_interop::{JVM_TIMEOUT, Spark, cluster, kill_leader, wait_for_output};
use triply_proto::v1::NodeState;
use triply_testkit::{Port, wait_until};

use crate::job::{Job, OUT_OF_SYNC, wait_for_success, wait_for_upload};
use crate::spark::submit;

#[test]
#[ignore = "scripts/test stock"]
fn spark_rides_through_a_failover_on_stock_nodes() {
    hadoop::leave_the_network();
    let trackers = [(); 3].map(|()| Port::free().unwrap());
    let archive = tempfile::tempdir().unwrap();
    let archive = format!("file://{}/logs", archive.path().display());
    let mut builder = cluster().nodes(0).set(&format!("rm.stock_log_archive={archive}"));
    for (number, port) in (1..).zip(&trackers) {
        builder = builder.set(&format!("rm{number}.listen.stock_node_port={}", port.number()));
    }
    let cluster = builder.start();
    let logs = [
        ("yarn.log-aggregation-enable", "true"),
        ("yarn.nodemanager.remote-app-log-dir", &archive),
    ];
    hadoop::extend_yarn_site(&cluster, &logs);
    let nodes = ["stock1", "stock2"].map(|name| StockNode::start(&cluster, name, &trackers));
    nodes.iter().for_each(|node| wait_for_output(&node.process, "Registered with ResourceManager"));

    let job = Job::new(&cluster, "job");
    let submitter = submit(Spark::new(&cluster), &job, "sum.py", "Cluster mode");
    job.wait_for_containers(2, &submitter);
    kill_leader(&cluster);
    job.finish(&submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();

    // A node uploads only once it is told that the application is over.
    wait_for_upload(&cluster);
    let logs = wait_for_success(&cluster, 1);
    let count = |text| logs.matches(text).count();
    assert_eq!(
        (count("YarnAllocator: Launching"), count("Lost executor"), count(OUT_OF_SYNC)),
        (2, 0, 0),
        "{logs}"
    );
    for node in &nodes {
        let log = node.process.stderr();
        assert_eq!(log.matches("Registered with ResourceManager").count(), 1, "{log}");
    }

    let api = cluster.api();
    let mut unknown_service = api.draft(Some("true"));
    unknown_service.launch.service_data.insert("absent".into(), "data".into());
    let id = unknown_service.id;
    api.call(unknown_service).unwrap();
    cluster.wait_for_state(&id.to_string(), "FAILED");
    let diagnostics = api.details(id).application.diagnostics;
    assert!(diagnostics.contains("auxService:absent does not exist"), "{diagnostics}");

    drop(nodes);
    wait_until("the nodes to leave", || {
        api.nodes().iter().all(|node| node.state() == NodeState::Shutdown)
    });
}
