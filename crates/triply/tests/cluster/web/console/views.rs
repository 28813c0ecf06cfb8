//! What each page shows.

use std::fs;

use serde_json::json;
use triply_testkit::wait_until;

use super::MARKUP;
use super::browser::{Browser, ENTER};
use crate::web::{TWO_QUEUES, a_follower};

#[test]
#[ignore = "scripts/test web"]
fn the_console_follows_the_cluster_through_a_failover() {
    let cluster = crate::cluster().nodes(3).queues("capacity-scheduler.xml", TWO_QUEUES).start();
    cluster.run(&["run", "--name", "hourly-rollup", "--", "true"]).ok();
    cluster.run(&["run", "--name", "schema-check", "--queue", "etl", "--", "false"]).fails(1, "");
    let task = ["--", "sh", "-c", "echo \"$0\"; [ $TRIPLY_TASK_INDEX -lt 6 ] || sleep 600", MARKUP];
    cluster
        .submit(&[&["--name", "nightly-load", "--queue", "etl", "-n", "10"], &task[..]].concat());
    let borrower = cluster
        .submit(&[&["--name", "model-training", "-n", "24", "--memory", "2G"], &task[..]].concat());

    let (leader, follower) = (cluster.leader(), a_follower(&cluster));
    let browser = Browser::start(&cluster, &follower);
    browser.sign_in(&cluster);
    browser.wait_for("Can lose 1 replica");
    cluster.kill(&leader);
    browser.wait_for("One more failure stops all writes");
    browser.wait_for(&format!("{} took the lead", cluster.leader()));
    cluster.restart(&leader);
    browser.wait_for("Can lose 1 replica");
    browser.wait_for("model-training");
    browser.photograph("overview");

    browser.click("model-training");
    browser.wait_for("Why it waits");
    browser.wait_for("application.submitted");
    browser.photograph("application");
    browser.click("attempt 1");
    browser.click(&format!("{}_01_000002", borrower.replace("application", "container")));
    browser.wait_for("Exit status");
    browser.click("stdout");
    browser.wait_for(MARKUP);
    let pages = [
        ("nodes", "of 8 GiB"),
        ("scheduler", "of the memory"),
        ("events", &format!("took the lead from {leader}")),
        ("usage", "root.etl"),
    ];
    for (view, text) in pages {
        browser.open(&format!("/cluster/{view}"));
        browser.wait_for(text);
        browser.photograph(view);
    }
    let drawn =
        "[...document.querySelectorAll('svg path')].map((path) => path.getBBox().height > 0)";
    assert_eq!(browser.eval(drawn), json!([true, true]));

    // A job whose task failed has finished, in YARN's words, and is listed as failed all the same.
    browser.open("/cluster/apps/FAILED?page=abc");
    browser.wait_for("schema-check");
    assert!(!browser.shows("hourly-rollup"));
    assert_eq!(browser.eval("document.querySelector('select').value"), "FAILED");
    browser.open("/cluster/apps?queue=root.etl&state=running");
    browser.wait_for("nightly-load");
    assert!(!browser.shows("model-training"));

    let api = cluster.api();
    for _ in 0..50 {
        let mut request = api.draft(None);
        request.submission.name = MARKUP.to_owned();
        api.call(request).unwrap();
    }
    browser.open("/cluster/apps");
    browser.wait_for(MARKUP);
    assert_eq!(
        browser.eval("[document.title, document.querySelectorAll('main img').length]"),
        json!(["Applications · Triply", 0])
    );
    browser.click("Next");
    browser.wait_for("51 to 54 of 54");
    browser.open("/cluster/apps?page=40");
    browser.wait_for("51 to 54 of 54");
    browser.press("/etl NIGHTLY");
    wait_until("the search to narrow the list", || {
        browser.shows("nightly-load") && !browser.shows("schema-check")
    });
    assert_eq!(browser.eval("location.search"), "?search=etl+NIGHTLY");
    let foreign = "performance.getEntriesByType('resource').filter((each) => !each.name.startsWith(location.origin))";
    assert_eq!(browser.eval(foreign), json!([]));
}

#[test]
#[ignore = "scripts/test web"]
fn an_early_failure_leads_to_all_of_its_log() {
    let cluster = crate::cluster().replicas(1).nodes(1).start();
    let go_on = cluster.scratch("go-on");
    let task = "case $TRIPLY_TASK_INDEX in \
                0) { echo 'The Cause'; seq 100000; } >&2; touch $LOG_DIRS/$(printf '\\377'); exit 3;; \
                39) echo waiting; until [ -e \"$0\" ]; do sleep 0.1; done; echo went on; sleep 600;; esac";
    let id = cluster.submit(&[
        "-n",
        "40",
        "--memory",
        "1G",
        "--",
        "sh",
        "-c",
        task,
        go_on.to_str().unwrap(),
    ]);
    let browser = Browser::start(&cluster, "rm1");
    browser.sign_in(&cluster);
    browser.open(&format!("/cluster/app/{id}"));
    let last = format!("{}_01_000041", id.replace("application", "container"));
    browser.wait_for(&last);
    browser.wait_for("Failed containers");
    browser.photograph("failed");

    browser.eval("document.querySelector('.optional a[href$=stderr]').click()");
    browser.wait_for("99999\n100000");
    browser.wait_for("This list is incomplete");
    assert!(!browser.shows("The Cause"));
    browser.press(&format!("/the cause{ENTER}"));
    browser.wait_for("Found 1 line.");
    browser.click("The Cause");
    browser.wait_for("The Cause\n1\n2\n");
    browser.photograph("logs");
    browser.click("Download");
    let whole: String = (1..=100_000).map(|line| format!("{line}\n")).collect();
    wait_until("the whole file to be saved", || {
        let mut saved = fs::read_dir(cluster.scratch("downloads")).into_iter().flatten().flatten();
        saved.any(|file| {
            fs::read_to_string(file.path()).is_ok_and(|text| text == format!("The Cause\n{whole}"))
        })
    });

    browser.click(&id);
    browser.click(&last);
    browser.wait_for("Exit status");
    browser.click("stdout");
    browser.wait_for("waiting");
    fs::write(go_on, "").unwrap();
    browser.wait_for("waiting\nwent on");
}
