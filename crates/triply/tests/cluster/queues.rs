//! Queue files, and the policies on a real cluster.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use triply_proto::v1::{ApplyQueuesRequest, GetQueuesRequest, LabelAccess};
use triply_testkit::{Cluster, Finished, Process, wait_until};

use crate::tasks::GatedJob;

/// One node with room for eight containers: vcores count, and each container takes one.
fn cluster_with(queues: &str) -> Cluster {
    let builder = crate::cluster().replicas(1).nodes(1).node_resources("memory=8G,vcores=8");
    builder.queues("queues.toml", queues).start()
}

fn capacity_xml(settings: &[(&str, &str)]) -> String {
    let property = |(key, value): &(&str, &str)| {
        format!(
            "<property><name>yarn.scheduler.capacity.{key}</name><value>{value}</value></property>\n"
        )
    };
    format!(
        "<configuration>\n{}</configuration>",
        settings.iter().map(property).collect::<String>()
    )
}

fn write(cluster: &Cluster, name: &str, text: &str) -> String {
    fs::write(cluster.scratch(name), text).unwrap();
    cluster.scratch(name).display().to_string()
}

fn sleeper(cluster: &Cluster, options: &[&str]) -> String {
    cluster.submit(&[options, &["--memory", "256m", "--", "sleep", "600"]].concat())
}

#[track_caller]
fn wait_for_containers(cluster: &Cluster, id: &str, count: u64) {
    let holds = || cluster.application(id)["allocated"]["vcores"] == count;
    wait_until(&format!("{id} to hold {count} containers"), holds);
}

#[track_caller]
fn wait_for_reason(cluster: &Cluster, id: &str, reason: &str) {
    wait_until(reason, || cluster.run(&["app", "why", id]).ok().contains(reason));
}

fn paths(cluster: &Cluster) -> Vec<String> {
    let queues = cluster.json(&["queue", "list"])["queues"].as_array().unwrap().clone();
    queues.iter().map(|queue| queue["path"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn under_fifo_a_small_job_waits_for_a_large_one() {
    let cluster = cluster_with("policy = 'fifo'");
    let large = GatedJob::start(&cluster, 10, &[]);
    large.wait_for_starts(7);
    let small = sleeper(&cluster, &[]);
    wait_for_reason(&cluster, &small, "8 of 8 vcores");

    large.release(large.starts().iter().take(3).map(|(index, _)| *index));
    large.wait_for_starts(10);
    assert_eq!(cluster.application(&small)["state"], "ACCEPTED");
    large.finish();
    wait_for_containers(&cluster, &small, 2);
}

#[test]
fn under_capacity_a_small_job_starts_in_its_own_queue() {
    let cluster = cluster_with(
        "[[queue]]\npath = 'etl'\nguaranteed = '62.5%'\nuser_limit_factor = 1\n\
         [[queue]]\npath = 'adhoc'\nguaranteed = '37.5%'",
    );
    let large = sleeper(&cluster, &["-n", "20", "--queue", "etl"]);
    wait_for_containers(&cluster, &large, 6);
    wait_for_reason(&cluster, &large, "user-limit-factor: 1");
    wait_for_containers(&cluster, &sleeper(&cluster, &["--queue", "adhoc"]), 2);
}

#[test]
fn under_fair_each_job_soon_holds_half_and_the_large_one_regains_the_rest() {
    let cluster = cluster_with("policy = 'fair'\n[[queue]]\npath = 'default'\nordering = 'drf'");
    let large = GatedJob::start(&cluster, 30, &[]);
    large.wait_for_starts(7);
    let small = sleeper(&cluster, &["-n", "10"]);
    for (ended, (index, _)) in (1..).zip(large.starts().into_iter().take(4)) {
        // The small job's master must have asked for its tasks before more room comes free.
        wait_for_reason(
            &cluster,
            &small,
            if ended == 1 { "ApplicationMaster" } else { "containers" },
        );
        large.release([index]);
        wait_for_containers(&cluster, &small, ended);
    }
    cluster.run(&["app", "kill", &small]).ok();
    large.wait_for_starts(11);
}

#[test]
fn preemption_restores_a_guarantee_across_a_failover() {
    let queues = "preemption.grace = '3s'\n[[queue]]\npath = 'a'\n[[queue]]\npath = 'b'";
    let builder = crate::cluster().nodes(1).node_resources("memory=8G,vcores=8");
    let cluster = builder.queues("queues.toml", queues).start();
    let lender = sleeper(&cluster, &["-n", "20", "--queue", "a"]);
    wait_for_containers(&cluster, &lender, 8);
    let owner = sleeper(&cluster, &["-n", "20", "--queue", "b"]);
    wait_for_reason(&cluster, &owner, "containers");
    cluster.kill(&cluster.leader());
    wait_for_containers(&cluster, &owner, 4);
    wait_for_containers(&cluster, &lender, 4);
    assert_eq!(cluster.application(&lender)["attempts"], 1);
}

#[test]
fn two_gangs_that_each_need_the_whole_cluster_both_finish() {
    let cluster = cluster_with("policy = 'fair'");
    let gang = ["run", "--gang", "-n", "7", "--memory", "256m", "--", "sleep", "1"];
    for run in [cluster.spawn(&gang), cluster.spawn(&gang)] {
        run.wait().ok();
    }
}

#[test]
fn a_queue_change_is_atomic_and_outlives_the_leader() {
    let file = |second: &str, state: &str| {
        let (names, key) =
            (format!("default,{second}"), |key: &str| format!("root.{second}.{key}"));
        let default = ("root.default.capacity", "50");
        capacity_xml(&[
            ("root.queues", &names),
            default,
            (&key("capacity"), "50"),
            (&key("state"), state),
        ])
    };
    let cluster = crate::cluster().queues("old.xml", &file("old", "RUNNING")).start();
    let running = sleeper(&cluster, &["--queue", "old"]);
    let new = write(&cluster, "new.xml", &file("new", "RUNNING"));
    cluster.run(&["queue", "apply", &new]).fails(1, "root.old still has 1");

    cluster.run(&["queue", "apply", &write(&cluster, "stop.xml", &file("old", "STOPPED"))]).ok();
    cluster.run(&["run", "--queue", "old", "--", "true"]).fails(1, "root.old is stopped");
    cluster.run(&["app", "kill", &running]).ok();
    wait_until("root.old to drain", || cluster.run(&["queue", "list"]).ok().contains("STOPPED"));
    let preview = cluster.run(&["queue", "apply", "--dry-run", &new]).ok();
    assert!(preview.contains("+ root.new") && preview.contains("- root.old"), "{preview}");
    assert_eq!(paths(&cluster), ["root", "root.default", "root.old"]);

    cluster.run(&["queue", "apply", &new]).ok();
    cluster.kill(&cluster.leader());
    assert_eq!(paths(&cluster), ["root", "root.default", "root.new"]);
    cluster.run(&["run", "--queue", "new", "--", "true"]).ok();
    let exported = write(&cluster, "exported.toml", &cluster.run(&["queue", "export"]).ok());
    assert!(cluster.run(&["queue", "apply", &exported]).ok().starts_with("No difference"));
}

#[test]
fn raising_the_master_share_starts_those_that_wait_for_it() {
    let file = |share| {
        let queues = [("root.queues", "default"), ("root.default.capacity", "100")];
        capacity_xml(&[queues[0], queues[1], ("maximum-am-resource-percent", share)])
    };
    let cluster = crate::cluster().replicas(1).nodes(1).queues("low.xml", &file("0.001")).start();
    let [first, second] = [(); 2].map(|()| sleeper(&cluster, &[]));
    cluster.wait_for_state(&first, "RUNNING");
    wait_for_reason(&cluster, &second, "maximum-am-resource-percent: 0.1%");

    let high = write(&cluster, "high.xml", &file("0.9"));
    assert!(cluster.run(&["queue", "check", &high]).ok().contains("Vcores are not counted"));
    cluster.run(&["queue", "apply", &high]).ok();
    cluster.wait_for_state(&second, "RUNNING");
}

/// `queue check`, which aborts if it takes more than 512 MiB. `part.xml` is beside the file.
fn check_in_little_memory(text: &str, part: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("queues"), text).unwrap();
    fs::write(folder.path().join("part.xml"), part).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -d 524288 && exec "$0" --json queue check queues"#]);
    // Threads' stacks count against the limit, so their number must not depend on the machine.
    command.arg(crate::TRIPLY).current_dir(folder.path()).env("TOKIO_WORKER_THREADS", "2");
    Process::spawn(command).wait()
}

/// `text` once for each number below `count`, which takes the place of `#`.
fn numbered(count: usize, text: &str) -> String {
    (0..count).map(|number| text.replace('#', &number.to_string())).collect()
}

fn configuration(properties: &str) -> String {
    let properties = properties.replace('~', "yarn.scheduler.capacity.");
    format!("<configuration>{properties}</configuration>")
}

/// The same flat tree as a Capacity file, a Fair file and TOML.
fn flat_files(leaves: usize) -> [String; 3] {
    let list = format!("<property name='~root.queues' value='{}'/>", numbered(leaves, "q#,"));
    let weights = numbered(leaves, "<property name='~root.q#.capacity' value='1w'/>\n");
    [
        configuration(&(list + &weights)),
        format!("<allocations>{}</allocations>", numbered(leaves, "<queue name='q#'/>\n")),
        numbered(leaves, "[[queue]]\npath = 'q#'\n"),
    ]
}

#[test]
fn the_most_queues_are_read_in_little_memory() {
    for file in flat_files(9_999) {
        let checked = check_in_little_memory(&file, "").json();
        assert_eq!(checked["queues"].as_array().unwrap().len(), 10_000);
    }
}

#[test]
fn a_toml_file_past_a_limit_is_refused_in_little_memory() {
    let root = |setting: String| format!("[[queue]]\npath = 'root'\n{setting}\n");
    let labels = |count| root(format!("labels = [{}]", numbered(count, "'l#',")));
    let leaves = |count| numbered(count, "[[queue]]\npath = 'q#'\n");
    for (file, cause) in [
        (leaves(30_000), "too many queues"),
        (numbered(9_000, "[[queue]]\npath = 'q#.a.b.c.d.e.f.g.h'\n"), "too many queues"),
        (format!("[[queue]]\npath = '{}a'", "a.".repeat(50_000)), "at most 16 levels"),
        (labels(1_001), "too many labels"),
        (labels(1_000) + &leaves(9_999), "too many inherited labels"),
        (numbered(5_000, "[[queue]]\npath = 'q#'\nlabel.l#.weight = 1\n"), "too many labels"),
        (root(format!("submit = [{}]", numbered(10_001, "'u#',"))), "too many names in one ACL"),
        (root(format!("maximum = '{}'", numbered(101, "r#=1,"))), "too many kinds of resource"),
        (leaves(1) + &numbered(10_001, "[[rule]]\nqueue = 'q0'\n"), "too many placement rules"),
        (format!("a = [{}]", "1,".repeat(4_000_000)), "too many keys, values and signs"),
        (numbered(200_000, "k#.a.b.c.d = 1\n"), "too many opening brackets and dots"),
    ] {
        check_in_little_memory(&file, "").fails(1, cause);
    }
}

#[test]
fn an_xml_file_past_a_limit_is_refused_in_little_memory() {
    let [capacity, fair, _] = flat_files(30_000);
    let large = "x".repeat(100_000);
    let with_entities = |declared: String, uses: String| {
        format!("<!DOCTYPE a [{declared}]><allocations>{uses}</allocations>")
    };
    let entity = format!("<!ENTITY e '{large}'>");
    let nested = format!("{entity}<!ENTITY f '{}'>", "&e;".repeat(100));
    let variable = format!("<property name='large' value='{large}'/>");
    let uses = numbered(50_000, "<property name='p#' value='${large}'/>");
    let allocations = |body: String| format!("<allocations>{body}</allocations>");
    let default = format!("{}=1,", "r#".repeat(50));
    let default =
        format!("<queueMaxResourcesDefault>{}</queueMaxResourcesDefault>", numbered(100, &default));
    let mappings =
        format!("<property name='~queue-mappings' value='{}'/>", "u:a:b,".repeat(20_000));
    for (file, cause) in [
        (capacity, "too many items in one list"),
        (fair, "too many queues"),
        (with_entities(entity, "&e;".repeat(50_000)), "too much text with entities"),
        (with_entities(nested, "&f;".repeat(500)), "too much text with entities"),
        (configuration(&(variable + &uses)), "too much text from variables"),
        (configuration(&"<include href='part.xml'/>".repeat(250)), "entities and includes"),
        (configuration(&mappings), "too many items in one list"),
        (allocations("<a/>".repeat(2_000_000)), "too many elements"),
        (allocations(format!("<a {}/>", numbered(60_000, "a#='' "))), "more than 1000 attributes"),
        (allocations("<queue name='q'>".repeat(30) + &"</queue>".repeat(30)), "at most 16 levels"),
        (allocations(default + &numbered(9_000, "<queue name='q#'/>")), "too many bytes"),
    ] {
        let part = configuration(&format!("<property name='p' value='{}'/>", large.repeat(40)));
        check_in_little_memory(&file, &part).fails(1, cause);
    }
}

#[test]
fn the_leader_refuses_a_configuration_past_the_limits() {
    let cluster = crate::cluster().replicas(1).nodes(1).start();
    let api = cluster.api();
    let before = api.call(GetQueuesRequest::default()).unwrap();
    let mut config = before.config.clone();
    let names = (0..1_001).map(|number| format!("label{number}")).collect();
    config.queues[0].settings.labels = Some(LabelAccess { all: false, names });
    let refusal = api.call(ApplyQueuesRequest { config, ..Default::default() }).unwrap_err();
    assert!(refusal.message().contains("too many labels: the limit is 1000"), "{refusal}");
    assert_eq!(api.call(GetQueuesRequest::default()).unwrap().revision, before.revision);
}

#[test]
#[ignore = "scripts/test configs"]
fn every_shared_queue_file_is_read_as_expected() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/configs");
    let expected = fs::read_to_string(folder.join("expected.json")).unwrap();
    let expected: serde_json::Map<String, Value> = serde_json::from_str(&expected).unwrap();
    assert!(!expected.is_empty());
    let scratch = tempfile::tempdir().unwrap();
    let copy = scratch.path().join("queues.xml");
    for (name, expected) in expected {
        let text = fs::read_to_string(folder.join(&name)).unwrap();
        let windows = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"));
        let padded = ["value", "name", "weight"].iter().fold(text.clone(), |text, tag| {
            let text = text.replace(&format!("<{tag}>"), &format!("<{tag}>\n    "));
            text.replace(&format!("</{tag}>"), &format!("\n  </{tag}>"))
        });
        for variant in [text, windows, padded] {
            println!("{name}");
            fs::write(&copy, variant).unwrap();
            let check = crate::triply(&["--json", "queue", "check", copy.to_str().unwrap()]);
            if expected["valid"] == true {
                assert_leaves(&check.json(), &expected["leaves"]);
            } else {
                check.fails(1, "queues.xml");
            }
        }
    }
}

fn assert_leaves(check: &Value, expected: &Value) {
    let leaves = check["queues"].as_array().unwrap().iter().filter(|queue| queue["leaf"] == true);
    assert_eq!(leaves.clone().count(), expected.as_object().unwrap().len());
    for leaf in leaves {
        for (key, figure) in expected[leaf["path"].as_str().unwrap()].as_object().unwrap() {
            assert!(
                (leaf[key].as_f64().unwrap() - figure.as_f64().unwrap()).abs() <= 0.001,
                "{leaf}"
            );
        }
    }
}
