//! `triply init` and `triply cert`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use triply_net::tls::Role;
use triply_testkit::{Daemon, Port, Process, wait_for, wait_until};

use crate::tasks::GatedJob;
use crate::{TRIPLY, cluster, triply};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn the_folders_from_init_make_a_working_cluster() {
    // The ports are the default ones, so a claimed number keeps this test's addresses its own.
    let claim = Port::free().unwrap();
    let [a, b] = claim.number().to_be_bytes();
    let hosts = [1, 2, 3].map(|n| format!("127.{a}.{b}.{n}"));
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("my site");
    let (replicas, node) = (hosts.join(", "), &hosts[2]);
    let init = ["init", "--replicas", &replicas, "--nodes", node, "--data-dir", "data", "--dir"];
    let init = [&init[..], &[text(&dir)]].concat();
    assert!(triply(&init).ok().contains("triply raft bootstrap"));
    triply(&init).fails(1, "is not empty");
    let mode = |file: &str| dir.join(node).join(file).metadata().unwrap().permissions().mode();
    assert_eq!((mode("rm.key") & 0o77, mode("nm.key") & 0o77), (0, 0));
    assert!(!dir.join(node).join("ca.key").exists());

    let start = |host: &str, daemon: &str| {
        let mut command = Command::new(TRIPLY);
        command.args([daemon, "--config"]).arg(dir.join(host).join(format!("{daemon}.toml")));
        Process::spawn(command)
    };
    let _replicas = hosts.each_ref().map(|host| start(host, "rm"));
    let _node = start(node, "nm");
    let config = dir.join("admin/client.toml");
    let admin = |args: &[&str]| triply(&[&["--config", text(&config)], args].concat());
    admin(&["raft", "bootstrap"]).ok();
    wait_until("the node to register", || admin(&["node", "list"]).ok().contains(node));
    assert_eq!(admin(&["--json", "raft", "members"]).json().as_array().unwrap().len(), 3);
}

#[test]
fn init_takes_only_hosts() {
    let dir = tempfile::tempdir().unwrap();
    let init =
        |hosts| triply(&["init", "--dir", text(dir.path()), "--nodes", "n", "--replicas", hosts]);
    init("a,../b,c").fails(2, "\"../b\" is not a host name");
    init("a:8032").fails(2, "ports are set in the files");
    init("a,b,A").fails(2, "listed twice");
    init(",").fails(2, "names no host");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_issued_certificate_gives_its_name_and_role() {
    let cluster = cluster().replicas(1).nodes(1).start();
    let issue = ["cert", "issue", "ana", "--authority", "dev/authority"];
    assert_eq!(cluster.json(&issue)[0]["role"], "user");
    cluster.run(&issue).fails(1, "cert renew");
    cluster.run(&["cert", "issue", "../x", "--authority", "dev/authority"]).fails(1, "cannot name");
    cluster.run(&["cert", "issue", "bo"]).fails(1, "--authority");

    let admins = cluster.api().submit(None).to_string();
    let as_ana = |args: &[&str]| cluster.run(&[&["--config", "ana/client.toml"], args].concat());
    as_ana(&["run", "--", "true"]).ok();
    assert_eq!(cluster.api().applications()[0].user, "ana");
    as_ana(&["app", "kill", &admins]).fails(1, "ana may not kill");
}

#[test]
fn daemons_take_renewed_certificates_without_a_restart() {
    let cluster = cluster().nodes(1).start();
    let (api, job) = (cluster.api(), GatedJob::start(&cluster, 2, &[]));
    let shown_by = |daemon: &Daemon| {
        let role = if daemon.is_replica() { Role::Replica } else { Role::Node };
        let connect = || api.runtime.block_on(api.failover.tls().connect(&daemon.api, role)).ok();
        wait_for("a handshake", connect).get_ref().1.peer_certificates().unwrap()[0].to_vec()
    };
    for daemon in [cluster.replicas(), cluster.nodes()].concat() {
        let (before, file) = (shown_by(&daemon), daemon.config.with_extension("pem"));
        cluster.run(&["cert", "renew", "--authority", "dev/authority", text(&file)]).ok();
        assert_ne!(shown_by(&daemon), before, "{} shows its old certificate", daemon.id);
    }

    // Now the replicas and the node must connect afresh, as clients too.
    let leader = cluster.leader();
    cluster.kill(&leader);
    cluster.restart(&leader);
    cluster.run(&["run", "--", "true"]).ok();
    job.finish_undisturbed(&cluster);
}
