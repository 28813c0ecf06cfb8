//! Bad input gets an error that names the cause, and disturbs nothing else.

use std::fmt::Debug;
use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use tonic::{Code, Request, Status};
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role};
use triply_proto::limits::{DIAGNOSTICS_BYTES, LAUNCH_BYTES, MESSAGE_BYTES};
use triply_proto::v1::*;
use triply_testkit::{Api, Cluster, WAIT_TIMEOUT, wait_for, wait_until};

use crate::tasks::GatedJob;
use crate::{cluster, triply};

#[track_caller]
fn refused<T: Debug>(answer: Result<T, Status>, cause: &str) -> Code {
    let status = answer.unwrap_err();
    assert!(status.message().contains(cause), "expected {cause:?} in {status}");
    assert!(!triply_net::failover::is_retryable(&status), "a client would repeat this: {status}");
    status.code()
}

/// Runs `abuse` beside a job, and checks that neither the job nor any daemon noticed.
fn beside_a_job(abuse: impl FnOnce(&Cluster, &Api)) -> Cluster {
    // A starved test machine must not cause the election that this looks for.
    let cluster = cluster().nodes(1).set("rm.raft.election_timeout=3s").start();
    let (api, job) = (cluster.api(), GatedJob::start(&cluster, 2, &[]));
    let leader = cluster.daemon(&cluster.leader());
    let term = api.describe(&leader.api).unwrap().term;
    abuse(&cluster, &api);
    job.finish_undisturbed(&cluster);
    assert_eq!(api.describe(&leader.api).unwrap().term, term, "there was an election");
    for daemon in [cluster.replicas(), cluster.nodes()].concat() {
        assert!(cluster.is_alive(&daemon.id) && !cluster.log(&daemon.id).contains("panicked"));
    }
    cluster
}

#[test]
fn huge_diagnostics_are_cut_and_a_huge_launch_is_refused() {
    const HUGE: usize = 20 << 20;
    let mut verbose = ApplicationId::default();
    let cluster = beside_a_job(|cluster, api| {
        let token;
        (verbose, token) = api.become_master();
        let diagnostics = format!("first {} last", "x".repeat(HUGE));
        let final_status = FinalStatus::Failed.into();
        let finish = FinishMasterRequest { final_status, diagnostics, ..Default::default() };
        api.call_as(&token, finish).unwrap();

        let mut heavy = api.draft(Some("true"));
        heavy.launch.environment.insert("HEAVY".into(), "x".repeat(HUGE));
        refused(api.call(heavy.clone()), &LAUNCH_BYTES.to_string());
        heavy.launch.environment.insert("HEAVY".into(), "x".repeat(MESSAGE_BYTES));
        refused(api.call_at(&cluster.daemon("rm1").api, heavy), &MESSAGE_BYTES.to_string());
    });

    cluster.stop_dev().ok();
    cluster.start_dev();
    let report = cluster.api().details(verbose).application;
    assert_eq!(report.final_status(), FinalStatus::Failed);
    let text = report.diagnostics;
    assert!(text.len() <= DIAGNOSTICS_BYTES);
    assert!(text.starts_with("first") && text.contains("truncated") && text.ends_with("last"));
}

#[test]
fn impossible_and_malformed_requests_are_refused() {
    beside_a_job(|cluster, api| {
        cluster.run(&["run", "--memory", "900g", "--", "true"]).fails(1, "900 GiB");
        cluster.run(&["run", "--memory", "lots", "--", "true"]).fails(2, "is not a size");
        cluster.run(&["run", "--queue", "nowhere", "--", "true"]).fails(1, "nowhere");
        cluster.run(&["run", "--", "no-such-program"]).fails(1, "no-such-program");
        cluster.run(&["run", "--file", "no-such-file", "--", "true"]).fails(1, "no-such-file");
        cluster.run(&["app", "status", "app_1"]).fails(2, "app_1");
        cluster.run(&["app", "kill", "application_1_0001"]).fails(1, "is not known");

        let changed = |change: fn(&mut SubmitApplicationRequest)| {
            let mut request = api.draft(Some("true"));
            change(&mut request);
            api.call(request)
        };
        refused(changed(|request| request.id.sequence += 1000), "was not issued");
        refused(changed(|request| request.launch.commands.clear()), "command");
        refused(changed(|request| request.submission.name = "n".repeat(1 << 20)), "the limit is");
        refused(
            changed(|request| request.launch.commands.resize(2_000_000, String::new())),
            "fewer",
        );
        let vast = changed(|request| request.submission.master_size.memory_mb = u64::MAX);
        refused(vast, "can never be granted");

        let (_, token) = api.become_master();
        refused(
            api.call_as(&token, AllocateRequest { cursor: 99, ..Default::default() }),
            "cursor",
        );
        for daemon in [cluster.replicas(), cluster.nodes()].concat() {
            send_garbage(&daemon.api);
            send_garbage(&daemon.http);
        }
        refused(submit_undecodable(api), "decode");
    });
}

#[test]
fn a_crowd_of_connections_leaves_a_replica_its_files() {
    const LIMIT: usize = 160;
    beside_a_job(|cluster, api| {
        let leader = cluster.daemon(&cluster.leader());
        api.failover.servers().prefer(&leader.api);
        api.call(NewApplicationRequest {}).unwrap();
        let limit = [format!("--pid={}", leader.pid), format!("--nofile={LIMIT}")];
        assert!(Command::new("prlimit").args(limit).status().unwrap().success());

        let connect = |address| (0..LIMIT).map(move |_| TcpStream::connect(address).unwrap());
        let _crowd: Vec<_> = [&leader.api, &leader.http].into_iter().flat_map(connect).collect();
        wait_until("a refusal", || cluster.log(&leader.id).contains("raise `LimitNOFILE`"));
        // Enough to make the log open further files.
        for _ in 0..4 {
            let mut heavy = api.draft(None);
            heavy.launch.environment.insert("HEAVY".into(), "x".repeat(LAUNCH_BYTES / 2));
            api.call(heavy).unwrap();
        }
    });
}

#[test]
fn a_node_refuses_a_stranger_without_waiting_for_its_request() {
    beside_a_job(|cluster, api| {
        let _inside = api.runtime.enter();
        let channel = api.failover.tls().channel(&cluster.nodes()[0].api, Role::Node).unwrap();
        let mut grpc = tonic::client::Grpc::new(channel);
        let answer = api.runtime.block_on(tokio::time::timeout(WAIT_TIMEOUT, async {
            grpc.ready().await.unwrap();
            let path = "/triply.v1.Containers/StartContainer".parse().unwrap();
            let codec = tonic_prost::ProstCodec::<Bytes, ()>::default();
            grpc.client_streaming(Request::new(futures::stream::pending()), path, codec).await
        }));
        refused(answer.unwrap(), "needs a master's token");
    });
}

/// Sends bytes of no protocol, and waits for the server to hang up.
fn send_garbage(address: &str) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    // The server may hang up at any point.
    let _ = stream.write_all(&[0xff; 4096]).and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = stream.read_to_end(&mut Vec::new());
}

/// Sends a message whose first field should hold an id, and holds no protobuf at all.
fn submit_undecodable(api: &Api) -> Result<(), Status> {
    let path = "/triply.v1.Applications/SubmitApplication".parse().unwrap();
    let mut grpc = tonic::client::Grpc::new(api.failover.servers().channels().remove(0).1);
    api.runtime.block_on(async {
        grpc.ready().await.unwrap();
        let request = Request::new(Bytes::from_static(&[0xff; 16]));
        grpc.unary(request, path, tonic_prost::ProstCodec::default()).await.map(|r| r.into_inner())
    })
}

#[test]
fn forged_tokens_and_foreign_certificates_are_refused() {
    beside_a_job(|cluster, api| {
        let (_, token) = api.become_master();
        let code = refused(api.call_as(&forge(&token), AllocateRequest::default()), "token");
        assert_eq!(code, Code::Unauthenticated);
        refused(api.call_as(&Token::default(), AllocateRequest::default()), "token");
        forge_a_container_token(cluster, api, &token);

        let (dir, other) = (cluster.scratch("stranger"), cluster.scratch("other-authority"));
        let (own, other) =
            (Authority::load(&cluster.dir().join("authority")), Authority::create(&other));
        let config = dir.join("client.toml");
        let list_as = |authority: &Authority, validity| {
            let issued = authority.issue(&Identity::new("eve", Role::Admin), &[], validity);
            issued.unwrap().write(&dir, "client").unwrap();
            fs::copy(cluster.client_config(), &config).unwrap();
            || triply(&["app", "list", "--config", config.to_str().unwrap()])
        };
        let foreign = list_as(&other.unwrap(), DEFAULT_VALIDITY);
        foreign().fails(1, "belongs to another cluster");
        fs::copy(cluster.dir().join("ca.pem"), dir.join("ca.pem")).unwrap();
        foreign().fails(1, "client.pem was not issued by the authority");
        let expiring = list_as(&own.unwrap(), Duration::ZERO);
        wait_for("the expiry", || Some(expiring()).filter(|list| !list.succeeded()))
            .fails(1, "has expired");
    });
}

fn forge(token: &Token) -> Token {
    Token { password: token.password.iter().map(|byte| !byte).collect(), ..token.clone() }
}

fn forge_a_container_token(cluster: &Cluster, api: &Api, master: &Token) {
    let ask = Ask { size: Resources::new(256, 1), count: 1, ..Default::default() };
    let call =
        AllocateRequest { sequence: 1, asks: vec![ask], wait_ms: 1000, ..Default::default() };
    let mut answer = wait_for("a grant", || {
        Some(api.call_as(master, call.clone()).unwrap()).filter(|a| !a.granted.is_empty())
    });
    let (grant, node_token) = (answer.granted.remove(0), answer.node_tokens.remove(0).token);
    let container_token = forge(&grant.token);
    let marker = cluster.scratch("forged");
    let commands = vec![format!("touch {}", marker.display())];
    let launch = Launch { commands, ..Default::default() };
    let started = api.runtime.block_on(async {
        let node = triply_client::rpc::RpcClient::node(&grant.node.api, api.failover.tls().clone());
        node.unwrap().call_as(&node_token, StartContainerRequest { container_token, launch }).await
    });
    refused(started, "token");
    assert!(!marker.exists());
}

#[test]
fn a_daemon_that_cannot_start_names_the_cause() {
    let cluster = cluster().replicas(1).nodes(1).start();
    for (id, command, other) in [("nm1", "nm", "rm1/rm"), ("rm1", "rm", "nm1/nm")] {
        let daemon = cluster.daemon(id);
        let good = fs::read_to_string(&daemon.config).unwrap();
        let start_with = |text: &str| {
            let path = daemon.config.with_file_name("changed.toml");
            fs::write(&path, text).unwrap();
            triply(&[command, "--config", path.to_str().unwrap()])
        };
        start_with(&good).fails(1, "in use");
        cluster.kill(id);

        start_with(&format!("data_dri = 'x'\n{good}"))
            .fails(1, "changed.toml:1: unknown field `data_dri`");
        start_with(&good.replace("api_port = ", "api_port = 9")).fails(1, "api_port");
        start_with(&good.replace("\"data\"", "\"ca.pem/data\"")).fails(1, "ca.pem/data");
        start_with(&good.replace(&format!("\"{command}."), &format!("\"../{other}.")))
            .fails(1, "the role");
        let squatter = TcpListener::bind(&daemon.http).unwrap();
        start_with(&good).fails(1, &daemon.http).fails(1, "in use");
        drop(squatter);

        triply(&[command, "--config", "/no/such.toml"]).fails(1, "cannot read /no/such.toml");
        // TRIPLY_CONFIG names the client's file, and must not be taken for the daemon's.
        cluster.run(&[command]).fails(2, "--config");
        cluster.restart(id);
    }
    cluster.run(&["run", "--", "true"]).ok();
}
