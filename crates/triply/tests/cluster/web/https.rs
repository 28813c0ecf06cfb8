//! HTTPS at replicas and nodes.

use std::fs;
use std::path::Path;

use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role};
use triply_testkit::{Cluster, Http, wait_for};

use super::application_with_page;

fn https(cluster: &Cluster, daemon: &str) -> Http {
    cluster.http(daemon).trusting(&cluster.dir().join("ca.pem"))
}

#[test]
fn every_link_and_the_folder_for_hadoop_follow_the_scheme() {
    let builder = crate::cluster().replicas(1).nodes(1);
    let cluster = builder.set("rm.https.enabled=true").set("nm.https.enabled=true").start();
    let (replica, node) = (cluster.daemon("rm1").http, cluster.daemon("nm1").http);
    let id = cluster.submit(&["--", "sh", "-c", "echo begun; sleep 600"]);
    cluster.wait_for_state(&id, "RUNNING");

    let app = https(&cluster, "rm1").get(&format!("/ws/v1/cluster/apps/{id}")).json()["app"].take();
    assert_eq!(app["trackingUrl"], format!("https://{replica}/proxy/{id}/"));
    let logs = app["amContainerLogs"].as_str().unwrap();
    let logs = logs.strip_prefix(&format!("https://{node}")).unwrap();
    assert_eq!(https(&cluster, "nm1").get(logs).status, 200);
    wait_for("the log", || cluster.run(&["logs", &id]).stdout.find("begun"));

    // Nothing but the shuffle is served in the clear.
    for (daemon, address, path) in
        [("rm1", &replica, "/jmx?a=b"), ("nm1", &node, "/ws/v1/node/info")]
    {
        let plain = cluster.http(daemon).get(path);
        assert_eq!(
            (plain.status, plain.header("location")),
            (307, &*format!("https://{address}{path}"))
        );
    }
    let shuffle =
        [cluster.http("nm1"), https(&cluster, "nm1")].map(|http| http.get("/mapOutput").status);
    assert!(shuffle[0] == shuffle[1] && shuffle[0] >= 400, "{shuffle:?}");

    cluster.run(&["config", "hadoop", "written"]).ok();
    for folder in [cluster.hadoop_conf(), cluster.scratch("written")] {
        let site = fs::read_to_string(folder.join("yarn-site.xml")).unwrap();
        assert!(site.contains("HTTPS_ONLY") && site.contains("webapp.https.address.rm1"), "{site}");
        assert!(folder.join("truststore.jks").exists() && folder.join("ssl-client.xml").exists());
    }
}

#[test]
fn a_sites_own_certificate_is_shown_and_replaced_without_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let issue = |authority: &str| {
        let authority = Authority::create(&folder.path().join(authority)).unwrap();
        let (identity, hosts) = (Identity::new("web", Role::User), ["127.0.0.1".to_owned()]);
        authority
            .issue(&identity, &hosts, DEFAULT_VALIDITY)
            .unwrap()
            .write(folder.path(), "web")
            .unwrap()
    };
    let files = issue("first");
    let setting = |key: &str, file: &Path| format!("rm.https.{key}={}", file.display());
    let cluster = crate::cluster()
        .replicas(1)
        .nodes(0)
        .set("rm.https.enabled=true")
        .set(&setting("cert", files.cert.as_ref().unwrap()))
        .set(&setting("key", files.key.as_ref().unwrap()))
        .start();
    let status_trusting = |authority: &str| {
        cluster
            .http("rm1")
            .trusting(&folder.path().join(authority).join("ca.pem"))
            .get("/livez")
            .status
    };
    assert_eq!(status_trusting("first"), 200);
    issue("second");
    assert_eq!(status_trusting("second"), 200);

    cluster.terminate("rm1");
    fs::copy(folder.path().join("first/ca.key"), files.key.unwrap()).unwrap();
    let config = cluster.daemon("rm1").config;
    cluster.run(&["rm", "--config", config.to_str().unwrap()]).fails(1, "this is not the key of");
}

#[test]
fn the_proxy_speaks_https_to_browsers_and_to_masters() {
    let cluster = crate::cluster()
        .replicas(1)
        .nodes(1)
        .set("rm.https.enabled=true")
        .set("nm.https.enabled=true")
        .start();
    // The node stands in for a master whose page has a certificate of this cluster.
    let page = cluster.daemon("nm1").http;
    let (id, _) = application_with_page(&cluster.api(), &format!("https://{page}"));
    let path = format!("/proxy/{id}/metrics");
    let moved = https(&cluster, "rm1").with_header("user-agent", "Mozilla/5.0").get(&path);
    let address =
        moved.header("location").strip_prefix("https://").unwrap().strip_suffix(&path).unwrap();
    let answer = Http::new(address.to_owned()).trusting(&cluster.dir().join("ca.pem")).get(&path);
    assert!(answer.body.contains("triply_nm_healthy"), "{answer:?}");

    let misnamed = page.replace("127.0.0.1", "localhost");
    let (id, _) = application_with_page(&cluster.api(), &format!("https://{misnamed}"));
    let answer = https(&cluster, "rm1").get(&format!("/proxy/{id}/metrics"));
    assert!(answer.status == 503 && answer.body.contains("certificate"), "{answer:?}");
}
