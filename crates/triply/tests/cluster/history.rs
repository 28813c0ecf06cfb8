//! `triply events`, `triply usage`, and the summary line of each application.

use std::fs;

use serde_json::Value;
use triply_proto::v1::*;
use triply_testkit::{Api, Cluster, wait_for, wait_until};

use crate::callers::user;
use crate::cluster;

const QUEUES: &str =
    "[[queue]]\npath = 'root.default'\nweight = 1\n[[queue]]\npath = 'root.etl'\nweight = 1\n";

fn events(cluster: &Cluster, args: &[&str]) -> Vec<Value> {
    serde_json::from_value(cluster.json(&[&["events"], args].concat())).unwrap()
}

fn column(events: &[Value], key: &str) -> Vec<String> {
    events.iter().map(|event| event[key].as_str().unwrap().to_owned()).collect()
}

fn kill(api: &Api, id: ApplicationId, reason: &str) {
    api.call(KillApplicationRequest { id, reason: reason.into() }).unwrap();
}

#[test]
fn every_replica_tells_one_story_which_can_be_followed_through_failovers() {
    let cluster = cluster().nodes(1).queues("queues.toml", QUEUES).start();
    let (api, follower) = (cluster.api(), cluster.spawn(&["--json", "events", "--follow"]));
    let failing = api.submit(Some("echo out of luck >&2; exit 3")).to_string();
    cluster.wait_for_state(&failing, "FAILED");
    let story = events(&cluster, &["--app", &failing]);
    assert_eq!(
        column(&story, "kind"),
        ["application.submitted", "attempt.failed", "attempt.failed", "application.failed"]
    );
    assert!(
        column(&story, "text")[1..].iter().all(|text| text.contains("out of luck")),
        "{story:?}"
    );
    let admin = &column(&story, "actor")[0];

    let first = cluster.leader();
    cluster.kill(&first);
    let second = cluster.leader();
    cluster.restart(&first);
    let node = api.nodes()[0].addresses.id.to_string();
    cluster.run(&["node", "drain", &node]).ok();
    fs::write(cluster.scratch("stopped.toml"), format!("{QUEUES}stopped = true\n")).unwrap();
    cluster.run(&["queue", "apply", "stopped.toml"]).ok();
    fs::write(cluster.scratch("settings.toml"), "[cluster]\nmax_attempts = 7\n").unwrap();
    cluster.run(&["settings", "apply", "settings.toml"]).ok();
    wait_until("the transfer", || cluster.run(&["raft", "transfer", &first]).succeeded());
    wait_until("it to be recorded", || {
        let latest = events(&cluster, &["--kind", "leader.elected", "--last", "1"]);
        latest[0]["subject"] == *first
            && !events(&cluster, &["--kind", "leader.transferred"]).is_empty()
    });
    cluster.run(&["raft", "remove", &second]).ok();
    wait_until("the removal to be recorded", || events(&cluster, &["--kind", "member"]).len() >= 3);

    let all = events(&cluster, &[]);
    for (kind, subject, actor, words) in [
        ("cluster.created", "cluster", "", ""),
        ("node.joined", &node, "", "GiB"),
        ("leader.elected", &second, "", &format!("took the lead from {first}")),
        ("node.draining", &node, admin, ""),
        ("node.drained", &node, admin, ""),
        ("queue.applied", "cluster", admin, "Changed root.etl."),
        ("queue.stopped", "root.etl", admin, ""),
        ("settings.applied", "cluster", admin, "max_attempts"),
        ("leader.transferred", &first, admin, ""),
        ("member.removed", &second, admin, ""),
        ("member.changed", "cluster", "", "They were rm1, rm2, rm3."),
    ] {
        let is_it = |event: &Value| {
            event["kind"] == kind
                && event["subject"] == subject
                && event["actor"] == actor
                && event["text"].as_str().unwrap().contains(words)
        };
        assert!(all.iter().any(is_it), "no {kind} in {all:#?}");
    }
    wait_until("the follower to print them all", || follower.stdout().lines().count() >= all.len());
    let followed = follower.stdout();
    let followed =
        followed.lines().take(all.len()).map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(Vec::from_iter(followed), all);

    let request = ListEventsRequest { before: Some(all.len() as u64 + 1), ..Default::default() };
    let remaining = cluster.replicas().into_iter().filter(|replica| replica.id != second);
    let answers: Vec<_> =
        remaining.map(|each| api.call_at(&each.api, request.clone()).unwrap()).collect();
    assert!(answers[0].events.len() == all.len() && answers[0] == answers[1], "{answers:?}");

    assert_eq!(events(&cluster, &["--node", &node, "--search", "DRAINED:"]).len(), 1);
    assert!(events(&cluster, &["--until", "1h"]).is_empty());
    assert_eq!(events(&cluster, &["--since", "1h"])[..all.len()], all);
    cluster.run(&["events", "--kind", "nodes"]).fails(1, "is not a kind of event");
    cluster.run(&["events", "--since", "12"]).fails(2, "write a date");
}

#[test]
fn a_user_sees_no_event_of_anothers_application_even_once_it_is_forgotten() {
    let cluster = cluster().replicas(1).nodes(1).set("rm.cluster.finished_applications=1").start();
    let (admin, ann, bob) = (cluster.api(), user(&cluster, "ann"), user(&cluster, "bob"));
    let seen = |api: &Api, id| {
        let request = ListEventsRequest { application: Some(id), ..Default::default() };
        api.call(request).unwrap().events.len()
    };
    let private = ann.submit(None);
    kill(&ann, private, "a secret");
    assert_eq!([&admin, &ann, &bob].map(|api| seen(api, private)), [2, 2, 0]);

    let mut request = ann.draft(None);
    request.launch.view_acl.users.push("bob".into());
    let shared = request.id;
    ann.call(request).unwrap();
    kill(&ann, shared, "");
    assert_eq!(admin.applications().len(), 1);
    assert_eq!([&admin, &ann, &bob].map(|api| seen(api, private)), [2, 2, 0]);
    assert_eq!(seen(&bob, shared), 2);
    let search = ListEventsRequest { search: "secret".into(), ..Default::default() };
    assert!(bob.call(search).unwrap().events.is_empty());

    // Only administrators are told who is shut out.
    cluster.run(&["cert", "revoke", "ann"]).ok();
    let security = ListEventsRequest { kinds: vec!["security".into()], ..Default::default() };
    let [told, untold] = [&admin, &bob].map(|api| api.call(security.clone()).unwrap().events);
    assert!(told.len() == 1 && told[0].subject == "ann" && untold.is_empty(), "{told:?}");

    // Pages of one, in either direction, give the same as one large page.
    let whole = bob.call(ListEventsRequest::default()).unwrap().events;
    for newest_first in [false, true] {
        let mut request = ListEventsRequest { newest_first, page_size: 1, ..Default::default() };
        let mut paged = Vec::new();
        loop {
            let page = bob.call(request.clone()).unwrap();
            paged.extend(page.events.clone());
            if !triply_proto::Paged::turn_page(&mut request, &page) {
                break;
            }
        }
        if newest_first {
            paged.reverse();
        }
        assert_eq!(paged, whole);
    }
}

#[test]
fn usage_and_the_summary_line_agree_with_the_application_after_it_is_forgotten() {
    let cluster = cluster()
        .nodes(1)
        .queues("queues.toml", QUEUES)
        .set("rm.cluster.finished_applications=1")
        .start();
    let (admin, ann) = (cluster.api(), user(&cluster, "ann"));
    let mut request = ann.draft(Some("sleep 600"));
    request.submission.name = "a,user=bob\nb".into();
    let id = request.id;
    ann.call(request).unwrap();
    let used_in = |queue: &str| {
        let rows = cluster.json(&["usage", "--by", "queue", "--since", "1h", "--queue", queue]);
        rows[0]["vcore_seconds"].as_u64().unwrap_or(0)
    };
    wait_until("running work to count", || used_in("default") > 0);
    cluster.run(&["app", "move", &id.to_string(), "etl"]).ok();
    let before_the_move = used_in("default");
    let leader = cluster.leader();
    cluster.kill(&leader);
    wait_until("it to count in the other queue", || used_in("etl") > 0);
    cluster.restart(&leader);
    kill(&ann, id, "");
    let report = wait_for("its container to go", || {
        Some(admin.details(id).application).filter(|report| report.running_containers == 0)
    });

    let listed = cluster.json(&["app", "list", "--since", "1h"]);
    assert_eq!(listed[0]["memory_mb_seconds"], report.memory_mb_seconds);
    for outside in [["--since", "now"], ["--until", "1h"]] {
        assert_eq!(cluster.json(&[&["app", "list"], &outside[..]].concat()), Value::Array(vec![]));
    }
    kill(&admin, admin.submit(None), "");
    assert!(admin.applications().iter().all(|each| each.id != id));

    let (memory, vcores) = (report.memory_mb_seconds, report.vcore_seconds);
    let row = &cluster.json(&["usage", "--step", "day"])[0];
    assert_eq!((&row["name"], &row["applications"]), (&"ann".into(), &1.into()));
    assert_eq!(
        (&row["memory_mb_seconds"], &row["vcore_seconds"]),
        (&memory.into(), &vcores.into())
    );
    let points = row["points"].as_array().unwrap().iter();
    assert_eq!(points.map(|point| point["vcore_seconds"].as_u64().unwrap()).sum::<u64>(), vcores);
    assert_eq!(used_in("default"), before_the_move);
    assert_eq!(cluster.json(&["usage", "--queue", "root"])[0]["vcore_seconds"], vcores);
    assert_eq!(before_the_move + used_in("etl"), vcores);
    assert_eq!(
        cluster.run(&["usage", "--csv", "--user", "ann"]).ok(),
        format!("name,applications,memory_mb_seconds,vcore_seconds\nann,1,{memory},{vcores}\n")
    );
    assert!(cluster.run(&["usage"]).ok().starts_with("USER "));

    for replica in cluster.replicas() {
        let start =
            format!("appId={id},name=a\\,user\\=bob\\nb,user=ann,queue=root.etl,state=KILLED,");
        let log = wait_for("the summary", || {
            Some(cluster.log(&replica.id)).filter(|log| log.contains(&start))
        });
        let [line] = log.lines().filter(|line| line.contains(&start)).collect::<Vec<_>>()[..]
        else {
            panic!("not once in {log}")
        };
        for part in [
            format!(",finalStatus=KILLED,memorySeconds={memory},vcoreSeconds={vcores},"),
            format!(
                ",preemptedResources=<memory:0\\, vCores:0>,applicationType={},resourceSeconds={memory} MB-seconds\\, ",
                report.kind
            ),
            ",diagnostics=Killed by ann.,totalAllocatedContainers=1".to_owned(),
        ] {
            assert!(line.contains(&part), "{part} in {line}");
        }
        assert!(!line.contains("launchTime=0,"), "{line}");
    }
}

#[test]
fn why_and_the_events_show_an_exception_that_its_frames_and_later_output_have_buried() {
    let cluster = cluster().replicas(1).nodes(1).start();
    let script = "{ echo 'java.io.IOException: no such table'; \
        seq -f '  at org.example.Job.run(Job.java:%g)' 300; \
        seq -f 'INFO stopping service %g' 300; } >&2; exit 1";
    let id = cluster.api().submit(Some(script)).to_string();
    cluster.wait_for_state(&id, "FAILED");
    let told = cluster.run(&["events", "--app", &id, "--kind", "application.failed"]).ok();
    for text in [cluster.run(&["app", "why", &id]).ok(), told] {
        assert!(
            text.contains("IOException: no such table") && text.contains("service 300"),
            "{text}"
        );
    }
}
