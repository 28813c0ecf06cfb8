//! `triply node add` and `triply node forget`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use triply_testkit::Network;

use super::*;

fn files_under(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read(path).unwrap())].into(),
    }
}

#[test]
fn adding_a_node_writes_its_folder_and_changes_no_other() {
    let root = tempfile::tempdir().unwrap();
    let (site, dir) = (root.path(), root.path().to_str().unwrap());
    crate::triply(&["init", "--dir", dir, "--replicas", "a.test", "--nodes", "b.test"]).ok();
    let model = site.join("b.test/nm.toml");
    fs::write(&model, format!("rack = '/one'\n{}", fs::read_to_string(&model).unwrap())).unwrap();
    let before = files_under(site);
    let add = |args: &[&str]| crate::triply(&[&["node", "add", "--dir", dir], args].concat());
    let config = |host: &str| triply_nm::Config::load(site.join(host).join("nm.toml")).unwrap();

    add(&[" C.test"]).ok();
    assert_eq!((config("c.test").host, config("c.test").rack), (Some("c.test".into()), None));
    assert_eq!(config("c.test").replicas, config("b.test").replicas);
    assert!(site.join("c.test/hadoop-conf/yarn-site.xml").exists());
    assert!(!site.join("c.test/state.key").exists());
    // A replica's host may become a node too.
    add(&["a.test", "--like", "b.test"]).ok();
    assert_eq!(config("a.test").rack.as_deref(), Some("/one"));
    add(&["c.test"]).fails(1, "has a node already");
    add(&["../c"]).fails(2, "is not a host name");
    add(&["d.test", "--like", "e.test"]).fails(1, "e.test/nm.toml");

    let after = files_under(site);
    assert!(before.iter().all(|(path, bytes)| after[path] == *bytes));
}

#[test]
fn an_added_node_works_and_is_forgotten_only_once_it_is_gone() {
    let cluster = crate::cluster().replicas(1).nodes(1).start();
    cluster.run(&["node", "add", "127.0.0.2", "--dir", "dev"]).ok();
    let added = cluster.spawn(&["nm", "--config", "dev/127.0.0.2/nm.toml"]);
    wait_until("it to join", || cluster.run(&["node", "status", "127.0.0.2"]).succeeded());
    cluster.run(&["node", "drain", "127.0.0.1"]).ok();
    cluster.run(&["run", "--", "true"]).ok();

    cluster.run(&["node", "forget", "127.0.0.2"]).fails(1, "still in touch");
    added.stop();
    wait_until("it to be forgotten", || cluster.run(&["node", "forget", "127.0.0.2"]).succeeded());
    assert_eq!(cluster.json(&["node", "list"]).as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "scripts/test operations"]
fn an_added_host_is_trusted_by_every_daemon_until_it_is_revoked() {
    // The hosts of a fourth and a fifth replica are free.
    const TRUSTED: usize = 3;
    const UNTRUSTED: usize = 4;
    let cluster = crate::cluster().start_on_hosts();
    let verdicts = |host: usize| {
        let daemons = [cluster.replicas(), cluster.nodes()].concat();
        let verdict = |daemon: &triply_testkit::Daemon| {
            let path = if daemon.is_replica() { "cluster/apps" } else { "node/info" };
            let mut curl = cluster.network().command(host, "curl");
            curl.args(["--silent", "--noproxy", "*", "--output", "/dev/null", "--write-out"]);
            curl.args(["%{http_code}", &format!("http://{}/ws/v1/{path}", daemon.http)]);
            Process::spawn(curl).wait().ok()
        };
        daemons.iter().map(verdict).collect::<Vec<_>>()
    };
    let add = |host: usize, options: &[&str]| {
        let address = Network::address(host).to_string();
        cluster.run(&[&["node", "add", &address, "--dir", "dev"], options].concat()).ok();
        let mut node = cluster.network().command(host, crate::TRIPLY);
        node.args(["nm", "--config"]).arg(cluster.dir().join(&address).join("nm.toml"));
        let node = Process::spawn(node);
        wait_until("it to join", || cluster.run(&["node", "status", &address]).succeeded());
        node
    };
    assert_eq!(verdicts(TRUSTED), ["403"; 5]);

    let _nodes = [add(UNTRUSTED, &["--untrusted"]), add(TRUSTED, &[])];
    wait_until("the new host to be trusted", || verdicts(TRUSTED) == ["200"; 5]);
    assert_eq!(verdicts(UNTRUSTED), ["403"; 5]);
    cluster.run(&["cert", "revoke", &Network::address(TRUSTED).to_string()]).ok();
    wait_until("the trust to end", || verdicts(TRUSTED) == ["403"; 5]);
}
