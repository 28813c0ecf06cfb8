//! `triply init` and `triply cert`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use triply_client::rpc::RpcClient;
use triply_net::tls::{Role, Tls, TlsFiles};
use triply_proto::v1::{HeartbeatRequest, NodeId, NodeSpec, Resources};
use triply_testkit::{Daemon, Port, Process, wait_for, wait_until};

use crate::tasks::GatedJob;
use crate::{TRIPLY, cluster, triply};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn init_neither_overwrites_nor_removes_what_it_did_not_make() {
    let root = tempfile::tempdir().unwrap();
    let init = |dir: &str, more: &[&str]| {
        let (hosts, dir) =
            (["--replicas", "127.0.0.1", "--nodes", "127.0.0.1"], root.path().join(dir));
        triply(&[&["init", "--dir", text(&dir)], &hosts[..], more].concat())
    };
    init("site", &[]).ok();
    let key = || std::fs::read(root.path().join("site/admin/client.key")).unwrap();
    let before = key();
    init("absent/../site", &[]).fails(1, "is not empty");
    assert_eq!(key(), before);

    std::fs::create_dir(root.path().join("empty")).unwrap();
    init("empty", &["--from", "typo"]).fails(1, "typo");
    assert!(root.path().join("empty").exists());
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
    assert_eq!(mode("state.key") & 0o77, 0);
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

#[test]
fn a_node_may_claim_only_the_hosts_in_its_certificate() {
    let cluster = cluster().replicas(1).nodes(1).start();
    let options = ["--role", "node", "--hosts", "127.0.0.3", "--authority", "dev/authority"];
    cluster.run(&[&["cert", "issue", "127.0.0.2"][..], &options].concat()).ok();
    let (api, files) =
        (cluster.api(), TlsFiles::named("nm").relative_to(&cluster.scratch("127.0.0.2")));
    let claim = |host: &str| {
        api.runtime.block_on(async {
            let node = RpcClient::new(&[cluster.daemon("rm1").api], Tls::load(&files).unwrap());
            let heartbeat = HeartbeatRequest {
                node: NodeId { host: host.into(), port: 1 },
                spec: Some(NodeSpec { capacity: Resources::new(1, 1), ..Default::default() }),
                incarnation: 1,
                ..Default::default()
            };
            node.unwrap().call(heartbeat).await
        })
    };
    claim("127.0.0.2").unwrap();
    claim("127.0.0.3").unwrap();
    assert!(claim("127.0.0.4").unwrap_err().message().contains("is for 127.0.0.2, 127.0.0.3"));

    // A real node finds out before it calls.
    cluster.terminate("nm1");
    let config = cluster.daemon("nm1").config;
    for name in ["nm.pem", "nm.key"] {
        std::fs::copy(cluster.scratch("127.0.0.2").join(name), config.with_file_name(name))
            .unwrap();
    }
    cluster.run(&["nm", "--config", text(&config)]).fails(1, "correct `host`");
}

#[test]
fn a_certificate_near_its_end_is_warned_of_until_it_is_renewed() {
    let cluster = cluster().replicas(1).nodes(1).start();
    let files = ["dev/client.pem", "dev/rm1/rm.pem", "dev/nm1/nm.pem"];
    let renew = |time| {
        let command = ["cert", "renew", "--authority", "dev/authority", "--valid-for", time];
        cluster.run(&[&command[..], &files].concat()).ok();
    };
    let days_left = |daemon: &str| {
        let expiry = cluster.http(daemon).metric("triply_certificate_expiry_timestamp_seconds");
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        (expiry.unwrap() - now) / (24 * 3600)
    };
    renew("252h");
    for daemon in ["rm1", "nm1"] {
        assert_eq!(days_left(daemon), 10);
        cluster.terminate(daemon);
        cluster.restart(daemon);
        wait_until("a warning", || cluster.log(daemon).contains(".pem expires in 10 days"));
    }
    let members = cluster.run(&["raft", "members"]);
    assert!(members.stderr.contains("client.pem expires in 10 days"), "{members}");
    assert!(members.stdout.contains("rm1: its certificate expires in 10 days"), "{members}");

    renew("1year");
    let members = cluster.run(&["raft", "members"]);
    assert!(!members.to_string().contains("expires"), "{members}");
    assert!(days_left("rm1") > 360 && days_left("nm1") > 360);
}
