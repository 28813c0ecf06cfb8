//! What a master does to a container that runs, through Hadoop's `ContainerManagementProtocol`.

use std::fs;
use std::path::Path;

use prost::Message;
use triply_hadoop::ipc::{Client, ConnectionError, Login, protocol};
use triply_hadoop::proto::yarn::{
    self, ContainerSubState, LocalizationState, SignalContainerCommand,
};
use triply_proto::exit_status::STOPPED_BY_MASTER;
use triply_proto::v1::local_resource::Visibility;
use triply_proto::v1::{
    Grant, Launch, RetryPolicy, Signal, SignalContainerRequest, StopContainerRequest, Token,
};
use triply_testkit::{RawMaster, wait_for, wait_until};

use super::{is_alive, lines, master_on, one_node, with_file};

/// One container, as a master calls it. A refusal is its class and its message.
struct Remote<'a> {
    master: &'a RawMaster,
    grant: &'a Grant,
}

impl Remote<'_> {
    fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T, String> {
        let Token { identifier, password, .. } = self.master.node_token(self.grant);
        let answer = self.master.api.runtime.block_on(async {
            let (address, login) =
                (self.grant.node.id.to_string(), Login::Token { identifier, password });
            Client::connect(address, protocol::CONTAINERS, login)
                .await?
                .call(method, &request)
                .await
        });
        answer.map_err(|error: ConnectionError| error.to_string())
    }

    fn id(&self) -> yarn::ContainerId {
        self.grant.id.into()
    }

    fn order(&self, method: &str) -> Result<(), String> {
        self.call(method, self.id())
    }

    fn status(&self) -> yarn::ContainerStatus {
        let request = yarn::GetContainerStatusesRequest { container_id: vec![self.id()] };
        let answer =
            self.call::<yarn::GetContainerStatusesResponse>("getContainerStatuses", request);
        answer.unwrap().status.remove(0)
    }

    /// Waits until it has printed these lines and no others, and the node knows that it runs.
    #[track_caller]
    fn runs_after(&self, printed: &[&str]) {
        assert_eq!(lines(self.master, self.grant, printed.len()), printed);
        wait_until("it to run", || {
            self.status().container_sub_state() == ContainerSubState::Running
        });
    }

    fn reinitialize(&self, launch: Launch, auto_commit: bool) -> Result<(), String> {
        let request = yarn::ReInitializeContainerRequest {
            container_id: self.id(),
            container_launch_context: Some(launch.try_into().unwrap()),
            auto_commit,
        };
        self.call("reInitializeContainer", request)
    }

    fn signal(&self, command: SignalContainerCommand) -> Result<(), String> {
        let request =
            yarn::SignalContainerRequest { container_id: self.id(), command: command.into() };
        self.call("signalToContainer", request)
    }

    fn localize(&self, name: &str, file: &Path) -> Result<(), String> {
        let context = yarn::ContainerLaunchContext::try_from(command_with("", file)).unwrap();
        let mut local_resources = context.local_resources;
        local_resources[0].key = name.into();
        let request =
            yarn::ResourceLocalizationRequest { container_id: self.id(), local_resources };
        self.call("localize", request)
    }

    fn localizations(&self) -> Vec<yarn::LocalizationStatus> {
        let request = yarn::GetLocalizationStatusesRequest { container_id: vec![self.id()] };
        let answer: yarn::GetLocalizationStatusesResponse =
            self.call("getLocalizationStatuses", request).unwrap();
        answer.cntn_localization_statuses[0].localization_statuses.clone()
    }
}

fn command(line: &str) -> Launch {
    Launch { commands: vec![line.into()], ..Launch::default() }
}

/// With `file` linked as `data`.
fn command_with(line: &str, file: &Path) -> Launch {
    let mut resources = with_file("", file, Visibility::Private).resources;
    resources.remove("script");
    Launch { resources, ..command(line) }
}

#[track_caller]
fn assert_refused(answer: Result<(), String>, words: &str) {
    let refusal = answer.unwrap_err();
    assert!(refusal.contains("YarnException") && refusal.contains(words), "{refusal}");
}

#[test]
fn a_failed_command_is_retried_in_its_folder_though_the_node_restarts() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let gate = cluster.scratch("gate");
    let script = format!(
        "echo run >> runs; wc -l < runs
        [ $(wc -l < runs) = 2 ] && until [ -e {} ]; do sleep 0.05; done
        exit 3",
        gate.display()
    );
    let retry = RetryPolicy { exit_codes: vec![3], max_retries: Some(2), ..Default::default() };
    let retried = |script| Launch { retry: Some(retry.clone()), ..RawMaster::script(script) };
    let [thrice, once] = master.grants(2, 128).try_into().unwrap();
    master.start(&thrice, retried(&script)).unwrap();
    master.start(&once, retried("echo only; exit 4")).unwrap();

    lines(&master, &thrice, 2);
    cluster.kill("nm1");
    fs::write(gate, "").unwrap();
    cluster.restart("nm1");
    let exit = master.exit(&thrice);
    assert_eq!((exit.status, exit.diagnostics.matches("is retried").count()), (3, 2), "{exit:?}");
    assert_eq!(master.log(&thrice, "stdout").unwrap(), "1\n2\n3\n");
    assert_eq!((master.exit(&once).status, lines(&master, &once, 1).len()), (4, 1));
}

#[test]
fn a_masters_own_container_is_retried_within_one_attempt() {
    let cluster = one_node().start();
    let (api, runs) = (cluster.api(), cluster.scratch("runs"));
    let mut request = api.draft(Some(&format!("echo $CONTAINER_ID >> {}; exit 1", runs.display())));
    request.submission.max_attempts = 1;
    request.launch.retry = Some(RetryPolicy { max_retries: Some(1), ..Default::default() });
    let id = request.id;
    api.call(request).unwrap();
    cluster.wait_for_state(&id.to_string(), "FAILED");
    let container = id.attempt(1).container(0, 1);
    assert_eq!(fs::read_to_string(runs).unwrap(), format!("{container}\n{container}\n"));
}

#[test]
fn a_stop_does_not_wait_for_the_next_retry() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let grant = master.grant(128);
    let retry = Some(RetryPolicy { interval_ms: 3_600_000, ..RetryPolicy::default() });
    master.start(&grant, Launch { retry, ..command("exit 1") }).unwrap();
    let remote = Remote { master: &master, grant: &grant };
    wait_until("the first run to fail", || remote.status().diagnostics.contains("is retried"));
    assert_eq!(remote.status().container_sub_state(), ContainerSubState::Scheduled);
    assert_refused(remote.order("restartContainer"), "Current state is [RELAUNCHING");
    let stop = StopContainerRequest { id: grant.id };
    master.call_node(&grant, master.node_token(&grant), stop).unwrap();
    assert_eq!(master.exit(&grant).status, STOPPED_BY_MASTER);
}

#[test]
fn an_upgrade_can_be_restarted_rolled_back_and_committed_across_restarts_of_the_node() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let [old, new] = ["old", "new"].map(|version| {
        fs::write(cluster.scratch(version), format!("{version}\n")).unwrap();
        command_with("cat data; exec sleep 600", &cluster.scratch(version))
    });
    let grant = master.grant(128);
    master.start(&grant, old).unwrap();
    let remote = Remote { master: &master, grant: &grant };
    let restart_node = || {
        cluster.kill("nm1");
        cluster.restart("nm1");
    };
    remote.runs_after(&["old"]);
    assert_refused(remote.order("rollbackLastReInitialization"), "Nothing to rollback to");

    remote.reinitialize(new.clone(), false).unwrap();
    restart_node();
    remote.runs_after(&["old", "new"]);
    remote.order("restartContainer").unwrap();
    remote.runs_after(&["old", "new", "new"]);
    restart_node();
    remote.order("rollbackLastReInitialization").unwrap();
    remote.runs_after(&["old", "new", "new", "old"]);
    assert_refused(remote.order("commitLastReInitialization"), "Nothing to Commit");

    remote.reinitialize(new, false).unwrap();
    remote.runs_after(&["old", "new", "new", "old", "new"]);
    remote.order("commitLastReInitialization").unwrap();
    assert_refused(remote.order("rollbackLastReInitialization"), "Nothing to rollback to");

    // It keeps the resources that the new launch does not name.
    remote.reinitialize(command("echo last $(cat data)"), true).unwrap();
    assert_eq!(master.exit(&grant).status, 0);
    assert!(master.log(&grant, "stdout").unwrap().ends_with("new\nlast new\n"));
}

#[test]
fn an_upgrade_that_fails_leaves_the_old_command_running() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let grant = master.run(128, "echo $$; exec sleep 600");
    let first = lines(&master, &grant, 1).remove(0);
    let remote = Remote { master: &master, grant: &grant };
    remote.runs_after(&[&first]);

    remote.reinitialize(command_with("true", &cluster.scratch("missing")), true).unwrap();
    wait_until("the upgrade to be given up", || remote.status().diagnostics.contains("missing"));
    assert!(is_alive(&first));
    let bad = Launch { environment: [("A;B".into(), "1".into())].into(), ..command("true") };
    assert_refused(remote.reinitialize(bad, true), "cannot name a variable");

    remote.reinitialize(command("exit 9"), false).unwrap();
    let second = lines(&master, &grant, 2).remove(1);
    assert!(is_alive(&second) && !is_alive(&first));
    let diagnostics = remote.status().diagnostics;
    assert!(
        diagnostics.contains("Auto Rolled-Back") && diagnostics.contains("code 9"),
        "{diagnostics}"
    );
}

#[test]
fn an_upgrade_that_fails_keeps_nothing_in_the_cache() {
    let cluster =
        one_node().set("nm.disks.cache_size=1B").set("nm.disks.check_interval=200ms").start();
    let mut master = master_on(&cluster);
    let file = cluster.scratch("shared");
    fs::write(&file, "content").unwrap();
    let mut launch = command_with("readlink data; exec sleep 600", &file);
    let (grant, neighbour) = (master.run(128, "echo up; exec sleep 600"), master.grant(128));
    master.start(&neighbour, launch.clone()).unwrap();
    let cached = lines(&master, &neighbour, 1).remove(0);

    let remote = Remote { master: &master, grant: &grant };
    remote.runs_after(&["up"]);
    let missing = command_with("", &cluster.scratch("missing")).resources;
    launch.resources.extend(missing.into_values().map(|resource| ("more".into(), resource)));
    remote.reinitialize(launch, true).unwrap();
    wait_until("the upgrade to be given up", || remote.status().diagnostics.contains("missing"));
    assert!(Path::new(&cached).exists());
    master.release(&neighbour);
    let remote = Remote { master: &master, grant: &grant };
    wait_until("the file to leave the cache", || !Path::new(&cached).exists());
    assert_eq!(remote.status().container_sub_state(), ContainerSubState::Running);
}

#[test]
fn a_resource_is_added_to_a_running_container() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let grant = master.run(
        128,
        "echo up; until [ -e lib/late ]; do sleep 0.05; done
        echo $(cat lib/late) $(stat -L -c %a . lib/late); exec sleep 600",
    );
    let remote = Remote { master: &master, grant: &grant };
    remote.runs_after(&["up"]);
    let file = cluster.scratch("late");
    fs::write(&file, "arrived").unwrap();
    assert_refused(remote.localize("../late", &file), "within the working folder");
    assert_refused(remote.localize("script/late", &file), "inside the resource");

    remote.localize("absent", &cluster.scratch("absent")).unwrap();
    remote.localize("lib/late", &file).unwrap();
    cluster.kill("nm1");
    cluster.restart("nm1");
    remote.runs_after(&["up", "arrived 710 500"]);
    let all = wait_for("the fetches to end", || {
        let all = remote.localizations();
        all.iter().all(|it| it.localization_state() != LocalizationState::Pending).then_some(all)
    });
    let states: Vec<_> =
        all.iter().map(|it| (&*it.resource_key, it.localization_state())).collect();
    let [failed, completed] = [LocalizationState::Failed, LocalizationState::Completed];
    assert_eq!(states, [("absent", failed), ("lib/late", completed), ("script", completed)]);
    assert!(all[0].diagnostics().contains("No such file"), "{all:?}");
}

#[test]
fn a_call_that_names_one_container_again_and_again_gets_no_endless_answer() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let grant = master.run(128, "echo up; exec sleep 600");
    let remote = Remote { master: &master, grant: &grant };
    remote.runs_after(&["up"]);
    for number in 0..20 {
        remote.localize(&format!("{number:01000}"), &cluster.scratch("absent")).unwrap();
    }
    let ask = |method, times| {
        let container_id = vec![remote.id(); times];
        remote.call::<()>(method, yarn::GetContainerStatusesRequest { container_id })
    };
    ask("getContainerStatuses", 1000).unwrap();
    assert_refused(ask("getContainerStatuses", 1001), "the limit is 1000");
    assert_refused(ask("getLocalizationStatuses", 1000), "their statuses take over");
}

#[test]
fn signals_reach_the_command_of_an_adopted_container_and_of_no_other_application() {
    let cluster = one_node().start();
    let (mut master, mut stranger) = (master_on(&cluster), master_on(&cluster));
    let script = "trap 'echo quit' QUIT; trap 'echo term' TERM; ulimit -c 0
        (setsid sleep 600 &); echo up; while :; do sleep 0.05; done";
    let grant = master.grant(128);
    master
        .start(&grant, Launch { retry: Some(RetryPolicy::default()), ..RawMaster::script(script) })
        .unwrap();
    lines(&master, &grant, 1);
    cluster.kill("nm1");
    cluster.restart("nm1");

    stranger.grant(128);
    let intruder = Remote { master: &stranger, grant: &grant };
    assert_refused(intruder.signal(SignalContainerCommand::ForcefulShutdown), "Unauthorized");
    assert_refused(intruder.order("restartContainer"), "Unauthorized");

    let remote = Remote { master: &master, grant: &grant };
    remote.signal(SignalContainerCommand::OutputThreadDump).unwrap();
    remote.runs_after(&["up", "quit"]);
    remote.signal(SignalContainerCommand::GracefulShutdown).unwrap();
    remote.runs_after(&["up", "quit", "term"]);
    remote.signal(SignalContainerCommand::ForcefulShutdown).unwrap();
    assert_eq!(master.exit(&grant).status, 137);
}

#[test]
fn the_resource_manager_passes_a_signal_on_once() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let script = "trap 'echo quit' QUIT; trap 'echo term' TERM; ulimit -c 0
        echo up; while :; do sleep 0.05; done";
    let grant = master.run(128, script);
    let remote = Remote { master: &master, grant: &grant };
    let send =
        |id, signal: Signal| master.api.call(SignalContainerRequest { id, signal: signal.into() });
    remote.runs_after(&["up"]);
    send(grant.id, Signal::ThreadDump).unwrap();
    remote.runs_after(&["up", "quit"]);

    // The new process has registered once it has started a container.
    cluster.kill("nm1");
    cluster.restart("nm1");
    let marker = cluster.scratch("registered");
    master.api.submit(Some(&format!("touch {}; sleep 600", marker.display())));
    wait_until("the node to register", || marker.exists());
    send(grant.id, Signal::Terminate).unwrap();
    remote.runs_after(&["up", "quit", "term"]);

    let refusal = send(grant.id.attempt.container(0, 999), Signal::Kill).unwrap_err();
    assert!(refusal.message().contains("Trying to signal an absent container"), "{refusal:?}");
    assert!(cluster.log("rm1").contains(&format!("signal {}: Terminate", grant.id)));
    let machine = master.api.nodes()[0].machine_used.unwrap();
    assert!(machine.memory_mb > 0 && machine.virtual_memory_mb >= machine.memory_mb, "{machine:?}");
}
