//! ApplicationMasters, and `triply-client` under them.

use std::path::Path;
use std::pin::pin;
use std::process::Command;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use triply_client::{
    Application, ApplicationId, Client, Completion, Config, Container, Demand, ErrorKind, Event,
    FinalStatus, Launch, Master, Registration, Resources, State, Upload,
};
use triply_proto::exit_status::STOPPED_BY_MASTER;
use triply_proto::v1::{
    AllocateRequest, Ask, ContainerState, FailAttemptRequest, GetQueuesRequest,
    ListContainersRequest,
};
use triply_testkit::{Cluster, Process, WAIT_TIMEOUT, wait_until};

use crate::jobs::{Gate, small_cluster, status, wait_until_idle};

fn small() -> Resources {
    Resources::new(128, 1)
}

fn config(cluster: &Cluster) -> Config {
    Config::load(cluster.client_config()).unwrap()
}

fn client(cluster: &Cluster) -> Client {
    Client::new(&config(cluster)).unwrap().with_patience(WAIT_TIMEOUT)
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(WAIT_TIMEOUT, work).await.expect("it ends in time")
}

async fn unmanaged(client: &Client) -> (ApplicationId, Master) {
    let id = client.submit(Application::unmanaged("test")).await.unwrap();
    (id, soon(client.registration(id).await.unwrap().register()).await.unwrap())
}

async fn granted(master: &mut Master) -> Container {
    match soon(master.next_event()).await.unwrap() {
        Event::Granted(container) => container,
        other => panic!("expected a grant, not {other:?}"),
    }
}

async fn completed(master: &mut Master) -> Completion {
    match soon(master.next_event()).await.unwrap() {
        Event::Completed(completion) => completion,
        other => panic!("expected a completion, not {other:?}"),
    }
}

#[test]
fn the_example_master_runs() {
    let example = Path::new(crate::TRIPLY).with_file_name("examples/countdown");
    assert!(example.exists(), "build it first: cargo build -p triply-client --examples");
    let cluster = small_cluster();
    let mut command = Command::new(example);
    command.env("TRIPLY_CONFIG", cluster.client_config());
    let id = Process::spawn(command).wait().ok();
    let logs = cluster.run(&["logs", id.trim(), "--file", "stdout"]).ok();
    assert!(["3...", "2...", "1..."].iter().all(|line| logs.contains(line)), "{logs}");
    assert_eq!(cluster.application(id.trim())["diagnostics"], "lift-off");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unmanaged_master_starts_stops_and_releases_containers() {
    let cluster = small_cluster();
    let (client, gate) = (client(&cluster), Gate::new(&cluster, "gate"));
    let (id, mut master) = unmanaged(&client).await;
    master.ask(&Demand::new(Resources::new(1 << 20, 1)), 1);
    assert_eq!(soon(master.next_event()).await.unwrap_err().kind(), ErrorKind::Rejected);

    master.ask(&Demand::new(small()).prefer("127.0.0.1"), 3);
    let [a, b, c] =
        [granted(&mut master).await, granted(&mut master).await, granted(&mut master).await];
    let exits =
        Launch::command(["sh", "-c", "exit $(($N + $(cat m)))"]).env("N", "2").file("m", "3");
    master.start(&a, exits).await.unwrap();
    assert_eq!(completed(&mut master).await.exit_status, 5);
    master.start(&b, Launch::command(["sh", "-c", &gate.script()])).await.unwrap();
    gate.wait_for_arrivals(1);
    master.stop(&b).await.unwrap();
    assert_eq!(completed(&mut master).await.exit_status, STOPPED_BY_MASTER);
    master.release(c.id());
    assert!(completed(&mut master).await.is_blameless());
    assert!(master.start(&c, Launch::shell("true")).await.is_err(), "it was given back");

    master.finish(FinalStatus::Succeeded, "done").await.unwrap();
    assert_eq!(soon(client.wait(id)).await.unwrap().final_status, Some(FinalStatus::Succeeded));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_that_is_always_interrupted_still_gets_each_grant_once() {
    let cluster = crate::cluster().nodes(1).node_resources("memory=8G,vcores=64").start();
    let client = client(&cluster);
    let (id, mut master) = unmanaged(&client).await;
    let (mut asked, mut held, mut deadline) = (0, Vec::new(), pin!(sleep(WAIT_TIMEOUT)));
    while held.len() < 20 {
        if asked < 20 {
            master.ask(&Demand::new(small()), 1);
            asked += 1;
            if asked == 10 {
                cluster.kill(&cluster.leader());
            }
        }
        tokio::select! {
            event = master.next_event() => held.push(event.unwrap()),
            () = sleep(Duration::from_millis(2)) => {}
            () = &mut deadline => panic!("only {} were granted", held.len()),
        }
    }
    let report = status(&cluster, &id.to_string());
    assert_eq!([&report["running_containers"], &report["pending_containers"]], [20, 0]);
}

/// Ten are granted but not collected when the master raises its total to fifteen.
#[test]
fn an_ask_that_crosses_with_grants_is_not_counted_twice() {
    let cluster = crate::cluster().node_resources("memory=8G,vcores=32").start();
    let api = cluster.api();
    for kill_the_leader in [false, true] {
        let (id, token) = api.become_master();
        let ask_in_all = |sequence, count: u32| {
            let asks = vec![Ask { size: small(), count, ..Default::default() }];
            api.call_as(&token, AllocateRequest { sequence, asks, ..Default::default() }).unwrap();
            wait_until("the grants", || api.details(id).application.pending_containers == 0);
            assert_eq!(api.details(id).application.allocated, small().times(count.into()));
        };
        ask_in_all(1, 10);
        if kill_the_leader {
            cluster.kill(&cluster.leader());
        }
        ask_in_all(2, 15);
        let collect = AllocateRequest { sequence: 3, ..Default::default() };
        assert_eq!(api.call_as(&token, collect).unwrap().granted.len(), 15);
    }
    let root = api.call(GetQueuesRequest::default()).unwrap().queues.remove(0);
    assert_eq!(root.allocated, small().times(30));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_reaches_a_live_master_and_one_whose_node_has_yet_to_hear_of_it() {
    let cluster = small_cluster();
    let (client, gate) = (client(&cluster), Gate::new(&cluster, "gate"));
    let launch = Launch::command(["sh", "-c", &gate.script()]);
    let (running, mut master) = unmanaged(&client).await;
    master.ask(&Demand::new(small()), 2);
    let (started, _unstarted) = (granted(&mut master).await, granted(&mut master).await);
    master.start(&started, launch.clone()).await.unwrap();
    gate.wait_for_arrivals(1);

    cluster.freeze("nm1");
    let allocated = client.submit(Application::new("test", launch, small())).await.unwrap();
    wait_until("a grant", || {
        status(&cluster, &allocated.to_string())["masters"][0]["state"] == "ALLOCATED"
    });
    for id in [running, allocated] {
        client.kill(id, "enough").await.unwrap();
        let report = client.report(id).await.unwrap();
        assert!(
            report.state == State::Killed && report.diagnostics.contains("enough"),
            "{report:?}"
        );
    }
    assert_eq!(soon(master.next_event()).await.unwrap_err().kind(), ErrorKind::NotFound);
    cluster.thaw("nm1");
    wait_until_idle(&cluster);
    gate.wait_until_all_are_dead();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_that_knows_one_replica_learns_the_others() {
    let cluster = crate::cluster().nodes(1).start();
    let mut config = config(&cluster);
    config.replicas = vec![cluster.daemon("rm1").api];
    let (_, mut master) = unmanaged(&Client::new(&config).unwrap()).await;
    master.ask(&Demand::new(small()), 1);
    granted(&mut master).await;
    cluster.kill("rm1");
    master.ask(&Demand::new(small()), 1);
    granted(&mut master).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_clusters_certificate_fails_without_waiting() {
    let [ours, theirs] = [(); 2].map(|()| crate::cluster().replicas(1).nodes(0).start());
    let mixed = Config::new(config(&ours).replicas, config(&theirs).tls);
    let client = Client::new(&mixed).unwrap().with_patience(Duration::MAX);
    let error = soon(client.submit(Application::unmanaged("test"))).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Denied && error.to_string().contains("another cluster"),
        "{error}"
    );
}

#[test]
fn a_node_on_which_masters_die_fails_no_application() {
    let cluster = crate::cluster().replicas(1).set("nm1.environment.BROKEN=yes").start();
    let (api, gate) = (cluster.api(), Gate::new(&cluster, "gate"));
    let script = format!("[ -z \"$BROKEN\" ] || exit 127; {}", gate.script());
    let attempts: Vec<_> = (1..=5)
        .map(|started| {
            let id = api.submit(Some(&script));
            gate.wait_for_arrivals(started);
            api.details(id).attempts.len()
        })
        .collect();
    // The broken node stays the emptiest. It is tried twice, and then no more.
    assert_eq!(attempts.iter().filter(|count| **count == 2).count(), 2, "{attempts:?}");
    assert_eq!(attempts[3..], [1, 1]);
}

#[test]
fn a_master_with_many_hopeless_asks_stops_nobody_even_after_a_failover() {
    let cluster = crate::cluster().nodes(1).set("rm.cluster.master_expiry=1h").start();
    let api = cluster.api();
    let (id, token) = api.become_master();
    let pair = |request_id| {
        let ask = Ask { request_id, size: small(), count: 1, ..Ask::default() };
        [
            Ask { location: format!("absent{request_id}"), ..ask.clone() },
            Ask { strict: true, ..ask },
        ]
    };
    let asks = (0..20_000).flat_map(pair).collect();
    api.call_as(&token, AllocateRequest { sequence: 1, asks, ..Default::default() }).unwrap();
    cluster.run(&["run", "--", "true"]).ok();

    cluster.kill(&cluster.leader());
    cluster.run(&["run", "--", "true"]).ok();
    let why = cluster.run(&["app", "why", &id.to_string()]).ok();
    assert!(why.contains("allow 0 of 1 nodes"), "{why}");
    cluster.run(&["app", "kill", &id.to_string()]).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blacklisted_rack_gets_no_container_until_it_is_taken_off() {
    let cluster = crate::cluster().replicas(1).node_resources("memory=1G,vcores=8");
    let cluster = cluster.set("nm1.rack=/a").set("nm2.rack=/b").start();
    let (_, mut master) = unmanaged(&client(&cluster)).await;
    master.blacklist("/a");
    master.ask(&Demand::new(Resources::new(512, 1)), 4);
    let [first, second] = [granted(&mut master).await, granted(&mut master).await];
    assert_eq!(first.node(), second.node());

    // The other node is empty, but the next container waits for room on this one.
    master.release(first.id());
    // The completion and the grant may share an answer, and then come in either order.
    let events = [soon(master.next_event()).await, soon(master.next_event()).await];
    let ([Event::Granted(third), Event::Completed(_)]
    | [Event::Completed(_), Event::Granted(third)]) = &events.map(Result::unwrap)
    else {
        panic!("expected one grant and one completion");
    };
    assert_eq!(third.node(), first.node());
    master.unblacklist("/a");
    assert_ne!(granted(&mut master).await.node(), first.node());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_next_master_inherits_the_running_containers_and_can_stop_them() {
    let cluster = small_cluster();
    let (client, gate) = (client(&cluster), Gate::new(&cluster, "gate"));
    // Each attempt's master only hands its token to the test.
    let script = format!(
        "cp $TRIPLY_MASTER_TOKEN_FILE {0}.new; mv {0}.new {0}; sleep 600",
        cluster.scratch("token").display()
    );
    let application = Application::new("test", Launch::command(["sh", "-c", &script]), small());
    let application = application.keep_containers().failure_window(Duration::from_secs(60));
    let id = client.submit(application).await.unwrap();
    let register = async || {
        let file = cluster.scratch("token");
        wait_until("a master to start", || file.exists());
        let registration = Registration::from_files(&config(&cluster), &file).unwrap();
        std::fs::remove_file(file).unwrap();
        soon(registration.register()).await.unwrap()
    };

    let mut first = register().await;
    assert!(first.inherited().is_empty());
    first.ask(&Demand::new(small()).priority(7), 1);
    let container = granted(&mut first).await;
    first.start(&container, Launch::command(["sh", "-c", &gate.script()])).await.unwrap();
    gate.wait_for_arrivals(1);
    let rpc = config(&cluster).connect().unwrap();
    let is_reported = async || {
        let listed =
            rpc.call(ListContainersRequest { application: Some(id), ..Default::default() }).await;
        listed.unwrap().containers.iter().all(|each| each.state() == ContainerState::Running)
    };
    soon(async { while !is_reported().await {} }).await;
    rpc.call(FailAttemptRequest { id: container.id().attempt }).await.unwrap();

    let mut second = register().await;
    let [kept] = <[_; 1]>::try_from(second.inherited().to_vec()).unwrap();
    assert_eq!((kept.id(), kept.demand()), (container.id(), container.demand()));
    second.stop(&kept).await.unwrap();
    let completion = loop {
        let completion = completed(&mut second).await;
        if completion.id == kept.id() {
            break completion;
        }
    };
    assert_eq!(completion.exit_status, STOPPED_BY_MASTER);
    gate.wait_until_all_are_dead();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_serves_its_own_application_and_no_other() {
    let cluster = small_cluster();
    let client = client(&cluster);
    std::fs::write(cluster.scratch("status"), "7").unwrap();
    let upload = Upload::open(cluster.scratch("status")).unwrap();
    let launch = Launch::shell("exit $(cat given)").download("given", upload.url());
    let mut exits = Vec::new();
    for application in
        [Application::unmanaged("own").upload(upload), Application::unmanaged("other")]
    {
        let id = client.submit(application).await.unwrap();
        let mut master = soon(client.registration(id).await.unwrap().register()).await.unwrap();
        master.ask(&Demand::new(small()), 1);
        let container = granted(&mut master).await;
        master.start(&container, launch.clone()).await.unwrap();
        exits.push(completed(&mut master).await);
    }
    assert_eq!(exits[0].exit_status, 7);
    assert!(exits[1].diagnostics.contains("does not have the file"), "{exits:?}");
}
