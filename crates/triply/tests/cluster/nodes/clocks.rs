//! A wall clock that steps, on a node or on the leader, ends no work and removes no logs.

use std::fs;

use tonic::Code;
use triply_proto::v1::LogAggregation;
use triply_testkit::{Clock, Cluster, Process, RawMaster, wait_until};

use super::archive::{wait_for_status, with_archive};
use super::{master_on, one_node};

const DAY_S: i64 = 24 * 3600;

/// A daemon whose wall clock the test can move.
struct Stepped {
    _process: Process,
    clock: Clock,
}

impl Stepped {
    fn restart(cluster: &Cluster, id: &str) -> Self {
        let clock = Clock::create(&cluster.scratch(&format!("{id}-clock"))).unwrap();
        cluster.kill(id);
        let daemon = cluster.daemon(id);
        let mut command = cluster.command(&[if daemon.is_replica() { "rm" } else { "nm" }]);
        command.arg("--config").arg(daemon.config).envs(clock.environment());
        Self { _process: Process::spawn(command), clock }
    }

    fn set_offset(&self, seconds: i64) {
        self.clock.set_offset(seconds).unwrap();
    }

    fn wait_for_readings(&self, count: i64) {
        wait_until("the daemon to read its clock", || self.clock.readings().unwrap() >= count);
    }
}

#[test]
fn containers_start_whichever_clock_steps_and_whichever_way() {
    let cluster = one_node().start();
    let [node, leader] = ["nm1", "rm1"].map(|id| Stepped::restart(&cluster, id));
    let mut master = master_on(&cluster);
    for (node_s, leader_s) in [(DAY_S, 0), (-DAY_S, 0), (0, -DAY_S), (0, DAY_S)] {
        let granted_before = master.grant(128);
        node.set_offset(node_s);
        leader.set_offset(leader_s);
        master.start(&granted_before, RawMaster::script("echo before")).unwrap();
        let granted_after = master.run(128, "echo after");
        assert_eq!(master.output(&granted_before), "before\n");
        assert_eq!(master.output(&granted_after), "after\n");
        assert_eq!(cluster.run(&["run", "--", "echo", "job"]).ok(), "job\n");
        if node_s == 0 { &leader } else { &node }.wait_for_readings(1);
    }
}

#[test]
fn an_expired_grant_that_the_node_never_heard_of_is_refused() {
    let cluster = one_node().set("rm.cluster.node_expiry=3s").start();
    let mut master = master_on(&cluster);
    let given_up = [(); 2].map(|()| master.grant(128));
    cluster.freeze("nm1");
    given_up.iter().for_each(|grant| drop(master.exit(grant)));
    let node = Stepped::restart(&cluster, "nm1");
    node.set_offset(DAY_S);

    // The second is checked only after the pause that the first one causes.
    for grant in &given_up {
        let refusal = master.start(grant, RawMaster::script("true")).unwrap_err();
        assert_eq!(refusal.code(), Code::FailedPrecondition, "{refusal:?}");
        assert!(refusal.message().contains("given this container up"), "{refusal:?}");
    }
}

#[test]
fn a_step_forward_removes_no_logs() {
    let cluster = with_archive(one_node()).set("nm.disks.check_interval=100ms").start();
    let stray = cluster.daemon("nm1").data_dir.join("logs/application_1_0001");
    fs::create_dir(&stray).unwrap();
    let node = Stepped::restart(&cluster, "nm1");
    let mut master = master_on(&cluster);
    let grant = master.run(128, "echo kept");
    master.output(&grant);
    master.kill_application();
    wait_for_status(&master, LogAggregation::Succeeded);

    node.set_offset(DAY_S);
    // An idle node reads its clock at each check of its disks, and tidies as often.
    node.wait_for_readings(20);
    assert_eq!(master.log(&grant, "stdout").unwrap(), "kept\n");
    assert!(stray.exists());
}
