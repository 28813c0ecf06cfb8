//! A node that is killed, stopped or upgraded, with its record and without.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::time::Instant;

use tonic::Code;
use triply_net::listener::RELEASE_TIMEOUT;
use triply_proto::exit_status::{ABORTED, INVALID};
use triply_proto::v1::local_resource::Source;
use triply_proto::v1::{LocalResource, NodeState};
use triply_testkit::{RawMaster, wait_for, wait_until};

use super::{Stubborn, is_alive, lines, master_on, one_node};

#[test]
fn a_restarted_node_adopts_its_containers_and_learns_how_others_ended() {
    let cluster = one_node().set("nm.on_stop=keep-containers").start();
    let mut master = master_on(&cluster);
    let stubborn = Stubborn::start(&mut master);
    let gate = |code: i32| cluster.scratch(&format!("exit{code}"));
    let [early, late] = [7, 8].map(|code| {
        let wait = format!("until [ -e {} ]; do sleep 0.05; done", gate(code).display());
        master.run(128, &format!("echo $$; {wait}; echo bye >&2; exit {code}"))
    });
    let early_pid = lines(&master, &early, 1).remove(0);
    lines(&master, &late, 1);

    cluster.kill("nm1");
    fs::write(gate(7), "").unwrap();
    wait_until("one container to end meanwhile", || !is_alive(&early_pid));
    cluster.restart("nm1");
    let exit = master.exit(&early);
    assert!(exit.status == 7 && exit.diagnostics.ends_with("bye"), "{exit:?}");

    cluster.terminate("nm1");
    cluster.restart("nm1");
    master.start(&late, RawMaster::script("echo again")).unwrap();
    fs::write(gate(8), "").unwrap();
    assert_eq!((master.exit(&late).status, lines(&master, &late, 1).len()), (8, 1));
    stubborn.kill(&master);
}

#[test]
fn a_spent_or_released_grant_stays_spent_across_a_restart() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let (done, released) = (master.run(128, "echo once"), master.grant(128));
    master.release(&released);
    assert_eq!((master.output(&done), master.exit(&released).status), ("once\n".into(), ABORTED));

    cluster.kill("nm1");
    cluster.restart("nm1");
    let refusal = master.start(&released, RawMaster::script("true")).unwrap_err();
    assert!(refusal.message().contains("stopped before it started"), "{refusal:?}");
    master.start(&done, RawMaster::script("echo twice")).unwrap();
    let fresh = master.run(128, "true");
    assert_eq!((master.output(&fresh), master.output(&done)), (String::new(), "once\n".into()));
    assert_eq!(super::metric(&cluster, "containers_launched_total"), 1);
}

#[test]
fn a_launch_that_a_restart_cut_short_is_carried_out() {
    use std::io::{BufRead, BufReader, Write};

    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let source = Some(Source::Url(format!("http://{}/data", server.local_addr().unwrap())));
    let (grant, mut launch) = (master.grant(128), RawMaster::script("cat data"));
    launch.resources.insert("data".into(), LocalResource { source, ..LocalResource::default() });
    master.start(&grant, launch).unwrap();

    let _unanswered = wait_for("the first download", || server.accept().ok());
    cluster.kill("nm1");
    cluster.restart("nm1");
    let (mut stream, _) = wait_for("the second download", || server.accept().ok());
    BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").unwrap();
    assert_eq!(master.output(&grant), "ok");
}

#[test]
fn a_node_without_its_record_kills_leftovers_and_refuses_earlier_tokens() {
    let cluster = one_node().start();
    let scramble = |data: &Path| {
        let file = data.join("private/record/db");
        let mut bytes = fs::read(&file).unwrap();
        bytes.iter_mut().skip(200).step_by(97).for_each(|byte| *byte ^= 0x55);
        fs::write(file, bytes).unwrap();
    };
    let wipe = |data: &Path| fs::remove_dir_all(data).unwrap();
    let mut master = master_on(&cluster);
    for damage in [scramble, wipe] {
        let (leftover, unused) = (Stubborn::start(&mut master), master.grant(128));
        cluster.kill("nm1");
        damage(&cluster.daemon("nm1").data_dir);
        cluster.restart("nm1");
        assert_eq!((master.exit(&leftover.grant).status, leftover.survivors()), (ABORTED, 0));
        assert_eq!(master.exit(&unused).status, ABORTED);

        let fresh = master.run(128, "echo works");
        assert_eq!(master.output(&fresh), "works\n");
        let refusal = master.start(&unused, RawMaster::script("true")).unwrap_err();
        assert_eq!(refusal.code(), Code::Unauthenticated);
    }
    assert!(cluster.log("nm1").contains("discarding the record"));
}

#[test]
fn a_passing_fault_at_a_start_does_not_cost_the_record() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let stubborn = Stubborn::start(&mut master);
    cluster.kill("nm1");

    let daemon = cluster.daemon("nm1");
    let database = fs::File::open(daemon.data_dir.join("private/record/db")).unwrap();
    database.lock().unwrap();
    let began = Instant::now();
    let start = cluster.run(&["nm", "--config", daemon.config.to_str().unwrap()]);
    start.fails(1, "another process has locked it");
    assert!(began.elapsed() >= RELEASE_TIMEOUT, "it did not wait for the lock");
    database.unlock().unwrap();

    cluster.restart("nm1");
    wait_until("the container to be adopted", || {
        cluster.log("nm1").contains("adopting 1 containers")
    });
    stubborn.kill(&master);
}

#[test]
fn an_application_that_ended_since_a_backup_runs_again_after_a_restore() {
    let cluster = one_node().start();
    let [gate, runs] = ["gate", "runs"].map(|name| cluster.scratch(name));
    let script =
        format!("echo >> {}; until [ -e {} ]; do sleep 0.05; done", runs.display(), gate.display());
    let id = cluster.submit(&["--", "sh", "-c", &script]);
    wait_until("the task to start", || runs.exists());
    cluster.run(&["raft", "snapshot", "save", "backup"]).ok();
    fs::write(gate, "").unwrap();
    cluster.wait_for_state(&id, "FINISHED");
    let on_the_node = || super::get(&cluster, &format!("/ws/v1/node/apps/{id}")).1;
    wait_until("the node to retire it", || on_the_node().contains("\"FINISHED\""));

    let replica = cluster.daemon("rm1");
    cluster.kill("rm1");
    fs::remove_dir_all(replica.data_dir).unwrap();
    cluster.run(&["raft", "snapshot", "restore", "backup", replica.config.to_str().unwrap()]).ok();
    cluster.restart("rm1");
    assert_eq!(cluster.wait_for_state(&id, "FINISHED")["final_status"], "SUCCEEDED");
    assert_eq!(fs::read_to_string(runs).unwrap().len(), 2);
    wait_until("the node to retire it again", || on_the_node().contains("\"FINISHED\""));
}

#[test]
fn a_container_that_kills_its_supervisor_is_still_ended() {
    let cluster = one_node().set("nm.containers.cgroups=false").start();
    let mut master = master_on(&cluster);
    let grant = master.run(128, "echo $$ >> $LOG_DIRS/stdout; kill -KILL $PPID; exec sleep 600");
    assert_eq!(master.exit(&grant).status, INVALID);
    assert!(!is_alive(&lines(&master, &grant, 1)[0]));
}

#[test]
fn a_container_that_is_stopped_from_outside_has_not_succeeded() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let grant = master.run(128, "trap 'exit 0' TERM; kill -TERM $PPID; sleep 600 & wait");
    let exit = master.exit(&grant);
    assert!(exit.status == ABORTED && exit.diagnostics.contains("by a signal"), "{exit:?}");
}

#[test]
fn a_node_that_is_set_to_end_its_containers_leaves_the_cluster() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let stubborn = Stubborn::start(&mut master);
    let mut twin = cluster.command(&["nm", "--config"]);
    twin.arg(cluster.daemon("nm1").config);
    triply_testkit::Process::spawn(twin).wait().fails(1, "cannot listen on");

    cluster.terminate("nm1");
    assert_eq!((stubborn.survivors(), master.exit(&stubborn.grant).status), (0, ABORTED));
    assert_eq!(master.api.nodes()[0].state(), NodeState::Shutdown);
}
