//! What a container is started with, who may start it, and how its end is told.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tonic::Code;
use triply_proto::exit_status::{DISKS_FAILED, INVALID};
use triply_proto::v1::local_resource::Visibility;
use triply_proto::v1::{Launch, StartContainerRequest, StopContainerRequest, Token};
use triply_testkit::{Cluster, Process, RawMaster, wait_until};

use super::{get, is_alive, lines, master_on, metric, one_node, with_file};

#[test]
fn a_container_gets_yarns_folders_and_variables_and_leaves_nothing_behind() {
    let cluster = one_node().set("nm.logs.retain=0s").set("nm.disks.check_interval=100ms").start();
    let mut master = master_on(&cluster);
    let script = r#"set -e; test -d tmp -a -f "$HADOOP_CONF_DIR/yarn-site.xml" -a $JVM_PID = $$
        "$TRIPLY_BIN" --version > /dev/null
        mkdir locked; touch locked/file; chmod 0 locked
        printf '%s\n' "$PWD" "$LOCAL_DIRS" "$LOG_DIRS" "$CONTAINER_ID $NM_HOST:$NM_PORT"
        head -c 4 "$HADOOP_TOKEN_FILE_LOCATION""#;
    let grant = master.run(256, script);
    let output = master.output(&grant);
    let [work, local, logs, names, tokens] = output.lines().collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    assert_eq!((work, tokens), (&*format!("{local}/{}", grant.id), "HDTS"));
    assert!(local.ends_with(&format!("/appcache/{}", master.application)), "{local}");
    assert_eq!(names, format!("{} {}", grant.id, grant.node.id));

    wait_until("the working folder to go", || !Path::new(work).exists());
    assert!(Path::new(local).exists() && Path::new(logs).exists());
    master.kill_application();
    let cache = cluster.daemon("nm1").data_dir.join("local/filecache");
    wait_until("the application's files to go", || {
        !Path::new(local).exists()
            && !Path::new(logs).exists()
            && cache.read_dir().unwrap().count() == 0
    });
}

#[test]
fn a_container_gets_no_file_that_its_node_has_open() {
    let cluster = one_node().start();
    cluster.kill("nm1");
    let (node, secret) = (cluster.daemon("nm1"), cluster.scratch("secret"));
    let mut command = Command::new("bash");
    command.args(["-c", r#"exec "$0" nm --config "$1" 7>"$2""#, env!("CARGO_BIN_EXE_triply")]);
    command.args([&node.config, &secret]);
    let _node = Process::spawn(command);
    wait_until("the node to listen", || TcpStream::connect(&node.api).is_ok());

    let mut master = master_on(&cluster);
    let grant = master.run(128, "ls -l /proc/$$/fd");
    let open_files = master.output(&grant);
    assert!(open_files.contains("1 -> ") && !open_files.contains("secret"), "{open_files}");
}

#[test]
fn a_failure_names_its_cause() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let missing = cluster.scratch("missing.jar");
    let with_variables = |variables: &[(&str, &str)]| Launch {
        environment: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..RawMaster::script("true")
    };
    let with_script_named = |name: &str| {
        let mut launch = RawMaster::script("true");
        launch.resources.insert(name.into(), launch.resources["script"].clone());
        launch
    };
    let failures = [
        (with_variables(&[("A", "5\" disk"), ("B", "3\" disk")]), 1, "variable A cannot be set"),
        (with_variables(&[("A", "${no such}")]), 1, "variable A cannot be set"),
        (with_variables(&[("UID", "7")]), 1, "variable UID cannot be set"),
        (with_variables(&[("A", "a\0b")]), INVALID, "variable A holds a NUL byte"),
        (with_variables(&[("A", &"x".repeat(128 << 10))]), INVALID, "variable A takes 131074"),
        (
            Launch { commands: vec!["tr\0ue".into()], ..Launch::default() },
            INVALID,
            "command holds a NUL byte",
        ),
        (with_script_named("tmp"), INVALID, "\"tmp\" clashes"),
        (with_script_named("launch_container.sh"), INVALID, "\"launch_container.sh\" clashes"),
        (with_script_named("container_tokens/a"), INVALID, "\"container_tokens/a\" clashes"),
        (with_script_named("lib/*"), INVALID, "\"lib/*\": Not a directory"),
        (
            Launch { commands: vec!["no-such-program".into()], ..Launch::default() },
            127,
            "no-such-program: command not found",
        ),
        (RawMaster::script("echo oops > $LOG_DIRS/task.err; exit 3"), 3, "task.err:\noops"),
        (RawMaster::script("kill -KILL $$"), 137, "SIGKILL"),
        (with_file("true", &missing, Visibility::Private), INVALID, "missing.jar: No such file"),
    ];
    for (launch, status, cause) in failures {
        let grant = master.grant(128);
        master.start(&grant, launch).unwrap();
        let exit = master.exit(&grant);
        assert!(exit.status == status && exit.diagnostics.contains(cause), "{exit:?}");
    }

    let (grant, script) = (master.grant(128), RawMaster::script("true"));
    let refusals = [
        (
            Launch { environment: [("A;B".into(), "1".into())].into(), ..script.clone() },
            "cannot name a variable",
        ),
        (
            Launch { service_data: [("other_shuffle".into(), "".into())].into(), ..script.clone() },
            "other_shuffle",
        ),
        (Launch { credentials: "HDTS\x07".into(), ..script.clone() }, "credentials"),
        (RawMaster::script(&"#".repeat(5 << 20)), "the limit is 4194304"),
    ];
    for (launch, cause) in refusals {
        let refusal = master.start(&grant, launch).unwrap_err();
        assert!(
            refusal.code() == Code::InvalidArgument && refusal.message().contains(cause),
            "{refusal:?}"
        );
    }
    let long = Launch { commands: vec![format!("echo {} | wc -c", "x".repeat(200_000))], ..script };
    master.start(&grant, long).unwrap();
    assert_eq!(master.output(&grant), "200001\n");
}

#[test]
fn a_container_whose_outcome_was_removed_is_not_blamed() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let run_dir = cluster.daemon("nm1").data_dir.join("private/run");
    let grant = master.run(128, &format!("rm -r {}/$CONTAINER_ID", run_dir.display()));
    let exit = master.exit(&grant);
    assert!(exit.status == DISKS_FAILED && exit.diagnostics.contains("was removed"), "{exit:?}");
}

/// Opening `/dev/stdout` with `>` truncates what is behind it.
pub fn output_is_whole_across_a_restart(cluster: &Cluster, master: &mut RawMaster) {
    let script = r#"echo $$; echo "$PWD" > /dev/stdout; echo one >&2
        until [ -e go ]; do sleep 0.05; done
        seq 100000 > /dev/stdout; echo two > /dev/stderr; echo three | tee /dev/stderr"#;
    let grant = master.run(128, script);
    let [pid, folder] = lines(master, &grant, 2).try_into().unwrap();
    cluster.kill("nm1");
    fs::write(Path::new(&folder).join("go"), "").unwrap();
    wait_until("it to write more than a pipe holds, and end", || !is_alive(&pid));
    cluster.restart("nm1");

    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(master.output(&grant) == format!("{pid}\n{folder}\n{numbers}three\n"));
    assert_eq!(master.log(&grant, "stderr").unwrap(), "one\ntwo\nthree\n");
}

#[test]
fn output_is_whole_however_it_is_written() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    output_is_whole_across_a_restart(&cluster, &mut master);

    let (grant, mut launch) = (master.grant(128), RawMaster::script("echo out; echo err >&2"));
    launch.commands.push("1><LOG_DIR>/stdout 2><LOG_DIR>/stderr".into());
    master.start(&grant, launch).unwrap();
    assert_eq!(master.output(&grant), "out\n");
    assert_eq!(master.log(&grant, "stderr").unwrap(), "err\n");

    let endless = master.run(128, "echo started; trap '' TERM; while :; do echo more >&2; done");
    lines(&master, &endless, 1);
    master.kill_application();
    wait_until("the node to be idle", || master.api.nodes()[0].allocated.is_zero());
}

#[test]
fn each_entry_of_a_wildcard_resource_gets_a_link() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let libjars = cluster.scratch("libjars");
    fs::create_dir_all(libjars.join("classes")).unwrap();
    for (name, content) in [("a.jar", "a"), ("b c.jar", "b"), ("classes/C", "c"), ("../x", "x")] {
        fs::write(libjars.join(name), content).unwrap();
    }
    let resource =
        |path: &Path| with_file("", path, Visibility::Application).resources["data"].clone();
    let mut run_beside = |name: &str, file: &str| {
        let mut launch = RawMaster::script("test ! -e libjars && cat *.jar classes/C");
        launch.resources.insert("libjars/*".into(), resource(&libjars));
        launch.resources.insert(name.into(), resource(&libjars.join(file)));
        let grant = master.grant(128);
        master.start(&grant, launch).unwrap();
        let exit = master.exit(&grant);
        if exit.status == 0 { master.output(&grant) } else { exit.diagnostics }
    };
    assert_eq!(run_beside("./x.jar/", "../x"), "abxc");
    assert_eq!(run_beside("a.jar", "a.jar"), "abc");
    assert!(run_beside("a.jar", "../x").contains(r#""libjars/*": "a.jar" clashes"#));
    assert!(run_beside("classes/D", "../x").contains(r#""libjars/*": "classes" clashes"#));
}

#[test]
fn a_pipe_in_a_cached_resource_does_not_hang_the_next_launch() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let libjars = cluster.scratch("libjars");
    fs::create_dir(&libjars).unwrap();
    fs::write(libjars.join("a.jar"), "a").unwrap();
    let resource = with_file("", &libjars, Visibility::Application).resources["data"].clone();
    let mut run = |script| {
        let mut launch = RawMaster::script(script);
        launch.resources.insert("libjars/*".into(), resource.clone());
        let grant = master.grant(128);
        master.start(&grant, launch).unwrap();
        master.exit(&grant)
    };
    // Each working folder has a `tmp` of its own.
    let first = run("readlink a.jar | xargs dirname | xargs -I@ sh -c 'chmod u+w @; mkfifo @/tmp'");
    assert_eq!(first.status, 0, "{first:?}");
    assert!(run("true").diagnostics.contains(r#""tmp" clashes"#));
}

#[test]
fn a_container_gets_few_malloc_arenas_and_the_administrators_variables() {
    let cluster = one_node()
        .set(r#"nm.containers.inherit=["PATH"]"#)
        .set("nm.admin_environment.LIBS=/site/$NM_HOST")
        .start();
    let mut master = master_on(&cluster);
    let mut print = |environment| {
        let grant = master.grant(128);
        let launch = Launch { environment, ..RawMaster::script("echo $MALLOC_ARENA_MAX $LIBS") };
        master.start(&grant, launch).unwrap();
        master.output(&grant).replace(&grant.node.id.host, "HOST")
    };
    let arenas = std::env::var("MALLOC_ARENA_MAX").unwrap_or("4".into());
    assert_eq!(print([].into()), format!("{arenas} /site/HOST\n"));
    let own = [("MALLOC_ARENA_MAX".into(), "2".into()), ("LIBS".into(), "/own".into())];
    assert_eq!(print(own.into()), "2 /own:/site/HOST\n");
}

#[test]
fn a_file_is_fetched_once_for_many_containers_and_again_when_it_changes() {
    let cluster = one_node().start();
    let source = cluster.scratch("data.txt");
    let read_thrice = || {
        let mut master = master_on(&cluster);
        let grants = master.grants(3, 128);
        let mut launch = Launch {
            commands: vec!["cat data".into()],
            ..with_file("", &source, Visibility::Private)
        };
        launch.resources.remove("script");
        grants.iter().for_each(|grant| master.start(grant, launch.clone()).unwrap());
        let read: String = grants.iter().map(|grant| master.output(grant)).collect();
        (read, metric(&cluster, "fetches_total"))
    };
    fs::write(&source, "a").unwrap();
    assert_eq!([read_thrice(), read_thrice()], [("aaa".into(), 1), ("aaa".into(), 1)]);
    fs::write(&source, "b").unwrap();
    assert_eq!(read_thrice(), ("bbb".into(), 2));
}

#[test]
fn only_genuine_tokens_of_the_same_application_start_or_stop_a_container() {
    let cluster = one_node().start();
    let (mut master, mut other) = (master_on(&cluster), master_on(&cluster));
    let (grant, others_grant) = (master.grant(128), other.grant(256));
    let (own, others) = (master.node_token(&grant), other.node_token(&others_grant));
    let start = |node_token: &Token, container_token: Token| {
        let request = StartContainerRequest { container_token, launch: RawMaster::script("true") };
        master.call_node(&grant, node_token, request).unwrap_err().code()
    };
    let guessed = |token: &Token| Token { password: vec![0; 20].into(), ..token.clone() };
    let larger = Token { identifier: others_grant.token.identifier.clone(), ..grant.token.clone() };
    assert_eq!(start(&guessed(own), grant.token.clone()), Code::Unauthenticated);
    assert_eq!(start(&grant.token, grant.token.clone()), Code::Unauthenticated);
    assert_eq!(start(own, guessed(&grant.token)), Code::Unauthenticated);
    assert_eq!(start(own, larger), Code::Unauthenticated);
    assert_eq!(start(others, grant.token.clone()), Code::PermissionDenied);
    assert_eq!(metric(&cluster, "containers_launched_total"), 0);

    master.start(&grant, RawMaster::script("sleep 600")).unwrap();
    let stop = other.call_node(&grant, others, StopContainerRequest { id: grant.id });
    assert_eq!(stop.unwrap_err().code(), Code::PermissionDenied);
}

#[test]
fn http_shows_containers_and_their_logs_in_hadoops_shapes() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let grant = master.run(128, "touch \"$LOG_DIRS/<b>\"; echo 0123456789; sleep 600");
    lines(&master, &grant, 1);
    let json = |path: &str| serde_json::from_str::<Value>(&get(&cluster, path).1).unwrap();
    let (id, container) = (grant.id.to_string(), format!("/ws/v1/node/containers/{}", grant.id));
    assert_eq!(json("/ws/v1/node/info")["nodeInfo"]["totalPmemAllocatedContainersMB"], 4096);
    assert_eq!(json("/ws/v1/node/apps?state=RUNNING")["apps"]["app"][0]["containerids"][0], id);
    assert_eq!(json(&container)["container"]["totalMemoryNeededMB"], 128);
    let listed = &json(&format!("{container}/logs"))["containerLogsInfo"]["containerLogInfo"][2];
    assert_eq!([&listed["fileName"], &listed["fileSize"]], ["stdout", "11"]);

    let tail = get(&cluster, &format!("{container}/logs/stdout?size=-3")).1;
    assert!(tail.contains("LogLength:11\nLogContents:\n89\n\nEnd of LogType:stdout."), "{tail}");
    let page = format!("/node/containerlogs/{id}/anyone");
    assert!(get(&cluster, &page).1.contains("/%3Cb%3E\">&lt;b></a>"));
    assert_eq!(get(&cluster, &format!("{page}{}", "-".repeat(1000))).0, 400);
    assert_eq!(get(&cluster, &format!("{page}/stdout?start=-4")), (200, "789\n".into()));
    assert_eq!(get(&cluster, &format!("{page}/stdout?user.name=stranger")).0, 403);
    assert_eq!(get(&cluster, &format!("{page}/..%2F..%2F..%2Fprivate%2Flock")).0, 404);
    assert_eq!(get(&cluster, "/ws/v1/node/containers/nonsense").0, 400);
}
