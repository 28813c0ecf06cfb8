//! What a node shows over HTTP, to Hadoop's monitors and to people.

use serde_json::json;
use triply_proto::v1::{Launch, RetryPolicy};
use triply_testkit::{RawMaster, wait_until};

use super::{get, lines, master_on, one_node};

#[test]
fn rest_and_jmx_follow_what_the_node_runs() {
    let cluster = one_node().set(r#"nm.resources.named={"yarn.io/gpu"=2}"#).start();
    let rest = |path: &str| cluster.http("nm1").get(&format!("/ws/v1/node/{path}")).json();
    assert_eq!(
        [rest("apps"), rest("containers")],
        [json!({ "apps": {} }), json!({ "containers": {} })]
    );
    assert_eq!(
        rest("info")["nodeInfo"]["resourceTypes"],
        "memory-mb (unit=Mi), vcores, yarn.io/gpu"
    );
    assert_eq!(rest("resources/yarn.io%2Fgpu")["nmResourceInfo"]["resourceValue"], 2);
    for query in ["apps?state=running", "apps?user=", "containers/x"] {
        assert_eq!(get(&cluster, &format!("/ws/v1/node/{query}")).0, 400, "{query}");
    }

    let mut master = master_on(&cluster);
    for script in ["true", "false", "false"] {
        let grant = master.run(128, script);
        master.exit(&grant);
    }
    let running = master.run(1500, "echo up; sleep 600");
    lines(&master, &running, 1);
    wait_until("it to run", || {
        rest("containers")["containers"]["container"][0]["state"] == "RUNNING"
    });
    let container = &rest(&format!("containers/{}", running.id))["container"];
    assert_eq!(container["containerLogFiles"], json!(["stderr", "stdout"]));
    assert_eq!(rest("apps?state=RUNNING")["apps"]["app"][0]["containerids"], json!([running.id]));
    assert_eq!(rest("apps?state=FINISHED"), json!({ "apps": {} }));

    let beans = cluster
        .http("nm1")
        .get("/jmx?qry=Hadoop:service=NodeManager,name=NodeManagerMetrics")
        .json();
    for (name, value) in [
        ("ContainersLaunched", 4),
        ("ContainersCompleted", 1),
        ("ContainersFailed", 2),
        ("ContainersRunning", 1),
        ("AllocatedGB", 2),
        ("AvailableGB", 2),
        ("AvailableVCores", 7),
    ] {
        assert_eq!(beans["beans"][0][name], value, "{name}");
    }
    assert_eq!(cluster.http("nm1").get("/jmx?qry=java.lang:*").json()["beans"], json!([]));
    let setting = get(&cluster, "/conf?name=yarn.nodemanager.resource.memory-mb").1;
    assert!(setting.contains("<value>4096</value>"), "{setting}");
}

#[test]
fn pages_link_to_each_other_and_show_a_containers_words_as_text() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let [failed, waiting] = master.grants(2, 128).try_into().unwrap();
    master.start(&failed, RawMaster::script("echo '<script>' >&2; exit 1")).unwrap();
    let retry = Some(RetryPolicy { interval_ms: 3_600_000, ..RetryPolicy::default() });
    master.start(&waiting, Launch { retry, ..RawMaster::script("exit 1") }).unwrap();
    master.exit(&failed);

    let page = get(&cluster, &format!("/node/container/{}", failed.id)).1;
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"), "{page}");
    let application = format!("/node/application/{}", master.application);
    let container = format!("/node/container/{}", waiting.id);
    for (path, link) in [
        ("/node", "/node/allApplications"),
        ("/node/allApplications", &application),
        (&application, &container),
        ("/node/allContainers", &container),
        (&container, "/node/containerlogs/"),
    ] {
        let (status, page) = get(&cluster, path);
        assert!(status == 200 && page.contains(link), "{path}: {page}");
    }
}
