//! Changes made from the console.

use serde_json::Value;
use triply_testkit::{Cluster, wait_until};

use super::browser::{BACKSPACE, Browser, ENTER, ESCAPE};
use super::sign_in_code;
use crate::web::{TWO_QUEUES, a_follower};

/// Who the events say made the changes of this kind.
fn actors(cluster: &Cluster, kind: &str) -> Vec<Value> {
    let events = cluster.json(&["events"]);
    let chosen = events.as_array().unwrap().iter().filter(|event| event["kind"] == kind);
    chosen.map(|event| event["actor"].clone()).collect()
}

#[test]
#[ignore = "scripts/test web"]
fn a_signed_in_user_acts_by_keyboard_and_through_a_failover() {
    let cluster = crate::cluster().nodes(1).queues("capacity-scheduler.xml", TWO_QUEUES).start();
    let id = cluster.submit(&["--name", "nightly-load", "--", "sleep", "600"]);
    let user = cluster.wait_for_state(&id, "RUNNING")["user"].clone();
    let (leader, follower) = (cluster.leader(), a_follower(&cluster));
    let browser = Browser::start(&cluster, &follower);
    let page = format!("/cluster/app/{id}");

    browser.open(&page);
    browser.click("Kill");
    browser.wait_for("Sign in first");
    let link = browser.sign_in(&cluster);
    assert_eq!(browser.eval("location.hash"), "");

    browser.open(&page);
    browser.wait_for("Sign out");
    browser.click("Kill");
    browser.wait_for("\"nightly-load\" for good");
    browser.photograph("confirmation");
    browser.press(ENTER);
    browser.click("Move");
    browser.press(&format!("nowhere{ENTER}"));
    wait_until("the refusal", || {
        browser.eval("document.querySelector('dialog .bad').innerText.includes('nowhere')") == true
    });
    browser.press(ESCAPE);
    browser.click("Move");
    cluster.kill(&leader);
    browser.press(&format!("etl{ENTER}"));
    browser.wait_for(&format!("Moved {id}"));
    cluster.restart(&leader);
    browser.click("Reprioritize");
    browser.press(&format!("{BACKSPACE}7{ENTER}"));
    browser.wait_for("Changed the priority");
    let report = cluster.application(&id);
    assert_eq!([&report["state"], &report["queue"]], ["RUNNING", "root.etl"]);
    assert_ne!(report["priority"], 0);

    let confirm = |verb: &str, subject: &str, effect: &str, done: &str| {
        browser.wait_for("Sign out");
        browser.click(&format!("{verb} {subject}"));
        browser.wait_for(effect);
        browser.click(verb);
        browser.wait_for(done);
    };
    browser.open("/cluster/nodes");
    browser.click("127.0.0.1:");
    browser.wait_for("Applications that have files here");
    confirm("Drain", "", "may finish", "is draining");
    browser.wait_for("It waits for 2 containers");
    browser.wait_for("nightly-load");
    browser.photograph("node");
    confirm("Restore", "", "takes new containers again", "is back in service");

    browser.open("/cluster/scheduler");
    confirm("Stop", "root.etl", "The 1 application there may finish", "Stopped root.etl");
    cluster.run(&["run", "--queue", "etl", "--", "true"]).fails(1, "stopped");
    confirm("Start", "root.etl", "takes applications again", "Started root.etl");

    browser.open("/cluster");
    browser.wait_for("Can lose 1 replica");
    confirm("Make leader", &leader, "Writes pause", &format!("{leader} leads."));
    assert_eq!(cluster.leader(), leader);
    browser.open(&page);
    confirm("Kill", &id, "stops its 2 containers", &format!("Killed {id}"));
    cluster.wait_for_state(&id, "KILLED");

    let kinds = "application.moved application.reprioritized application.killed node.draining node.restored \
                 queue.stopped queue.started leader.transferred";
    for kind in kinds.split_whitespace() {
        assert!(actors(&cluster, kind).contains(&user), "{kind}: {:?}", actors(&cluster, kind));
    }

    let session = browser.eval("localStorage['triply.session']");
    browser.open(&format!("/cluster/nodes#sign-in={}", sign_in_code(&cluster)));
    browser.wait_for("has a session already");
    assert_eq!(browser.eval("localStorage['triply.session']"), session);

    browser.click("Sign out");
    browser.wait_for("ot signed in");
    browser.open(&link);
    browser.wait_for("this link has been used");
}
