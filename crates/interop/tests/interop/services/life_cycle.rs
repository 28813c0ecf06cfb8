//! The service in docs/services.md, from its launch to its removal.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;

use serde_json::Value;
use triply_interop::{JVM_TIMEOUT, documented, kill_leader, project};
use triply_testkit::{Cluster, Signal, wait_until, wait_within};

use super::site::{NODES, SERVICE_MASTER, Site};

const WEB: &str = "http.server";

/// The documented service file, at this version.
fn hello(version: u32) -> String {
    let page = fs::read_to_string(project("docs/services.md")).unwrap();
    let file = page.split_once("```json\n").unwrap().1.split_once("```").unwrap().0;
    file.replace(r#""version": "1""#, &format!(r#""version": "{version}""#))
        .replace("echo 1", &format!("echo {version}"))
}

#[track_caller]
fn follow(site: &Site, heading: &str) {
    site.run(&documented("services.md", heading)).ok();
}

/// Waits until the hosts serve these versions, which are sorted.
#[track_caller]
fn wait_for_versions(expected: &[u32]) {
    let version = |node: &str| {
        let address = format!("{}:8000", Cluster::host(node));
        let mut stream = TcpStream::connect(address).ok()?;
        stream.write_all(b"GET /version HTTP/1.0\r\n\r\n").ok()?;
        io::read_to_string(stream).ok()?.lines().last()?.parse::<u32>().ok()
    };
    wait_within(JVM_TIMEOUT, &format!("the versions {expected:?}"), || {
        let mut served: Vec<_> = NODES.into_iter().filter_map(version).collect();
        served.sort_unstable();
        (served == expected).then_some(())
    });
}

/// One field of each container in the answer of `yarn app -status`.
fn of_containers<'a>(status: &'a Value, field: &str) -> BTreeSet<&'a str> {
    let containers = status["components"][0]["containers"].as_array().into_iter().flatten();
    containers.filter_map(|container| container[field].as_str()).collect()
}

#[test]
#[ignore = "scripts/test services"]
fn a_service_is_launched_healed_flexed_upgraded_restarted_and_destroyed() {
    let site = Site::start();
    site.administer(&documented("services.md", "Upload Hadoop's jars"));
    fs::write(site.cluster.scratch("hello.json"), hello(1)).unwrap();
    follow(&site, "Launch it");
    wait_for_versions(&[1, 1]);
    site.wait_until_stable("hello");

    readiness_follows_the_check(&site);
    containers_that_die_together_all_return(&site);
    upgrades_keep_the_containers(&site);
    containers_outlive_the_leader_and_the_master(&site);
    flexing_keeps_to_the_placement_policy(&site);

    site.run("yarn app -stop hello").ok();
    wait_for_versions(&[]);
    // The command kills a master that takes over 10 s to stop.
    let stopped = site.application("hello");
    assert!(stopped["state"] == "FINISHED" || stopped["state"] == "KILLED", "{stopped:#}");
    site.run("yarn app -start hello").ok();
    wait_for_versions(&[3, 3]);
    site.run("yarn app -stop hello && yarn app -destroy hello").ok();
    wait_for_versions(&[]);
    let gone = site.run("yarn app -start hello");
    assert!(!gone.succeeded() && gone.stderr.contains("does not exist"), "{gone}");
}

fn readiness_follows_the_check(site: &Site) {
    let page = site.running(WEB)[0].folder().join("www/version");
    fs::remove_file(&page).unwrap();
    site.wait_for_status("hello", "half ready", |status| {
        of_containers(status, "state") == ["READY", "RUNNING_BUT_UNREADY"].into()
    });
    fs::write(page, "1").unwrap();
    site.wait_until_stable("hello");
}

fn containers_that_die_together_all_return(site: &Site) {
    // Frozen, the master hears of both in one answer.
    let master = site.running(SERVICE_MASTER).remove(0);
    master.signal(Signal::SIGSTOP);
    site.running(WEB).iter().for_each(|web| web.signal(Signal::SIGKILL));
    wait_until("only the master to be left", || {
        site.application("hello")["running_containers"] == 1
    });
    master.signal(Signal::SIGCONT);
    wait_for_versions(&[1, 1]);
}

fn containers_outlive_the_leader_and_the_master(site: &Site) {
    let (before, processes) = (site.wait_until_stable("hello"), site.running(WEB));
    kill_leader(&site.cluster);
    site.running(SERVICE_MASTER)[0].signal(Signal::SIGKILL);
    wait_within(JVM_TIMEOUT, "the second attempt", || {
        let entry = site.application("hello");
        (entry["attempts"] == 2 && entry["state"] == "RUNNING").then_some(())
    });
    let after = site.wait_until_stable("hello");
    assert_eq!(of_containers(&after, "id"), of_containers(&before, "id"));
    assert_eq!(site.running(WEB), processes);
    site.run(&documented("services.md", "All at once")).fails(1, "an earlier master started web-");
}

fn flexing_keeps_to_the_placement_policy(site: &Site) {
    site.run("yarn app -flex hello -component web -1").ok();
    wait_for_versions(&[3]);
    site.run("yarn app -flex hello -component web 3").ok();
    wait_for_versions(&[3, 3]);
    wait_until("the third to wait for a node", || {
        site.application("hello")["waiting"].to_string().contains("placement constraint")
    });
    assert_eq!(site.running(WEB).len(), 2);
    site.run("yarn app -flex hello -component web 2").ok();
}

fn upgrades_keep_the_containers(site: &Site) {
    let before = site.wait_until_stable("hello");
    let offer = |version| fs::write(site.cluster.scratch("new.json"), hello(version)).unwrap();
    let settles_at = |version: u32| {
        wait_for_versions(&[version; 2]);
        let after = site.wait_until_stable("hello");
        assert_eq!(after["version"], version.to_string());
        assert_eq!(of_containers(&after, "id"), of_containers(&before, "id"));
    };
    fs::copy(project("config/services/Upgrade.java"), site.cluster.scratch("Upgrade.java"))
        .unwrap();

    offer(9);
    follow(site, "One instance first");
    wait_for_versions(&[1, 9]);
    site.run(r#"java -cp "$(yarn classpath)" Upgrade.java hello -instances web-7"#)
        .fails(1, "not running an instance named web-7");
    site.run("yarn app -upgrade hello -cancel").ok();
    settles_at(1);

    offer(2);
    follow(site, "One instance first");
    wait_for_versions(&[1, 2]);
    follow(site, "Then the rest");
    site.wait_for_status("hello", "upgraded", |status| {
        status["components"][0]["state"] == "STABLE"
    });
    site.run("yarn app -upgrade hello -finalize").ok();
    settles_at(2);

    offer(3);
    follow(site, "All at once");
    settles_at(3);
}
