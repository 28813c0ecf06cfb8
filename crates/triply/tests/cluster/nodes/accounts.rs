//! Which account a name picks, and what a container can do through its host's loopback.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};
use triply_proto::v1::{ApplicationId, ApplicationState, LogAggregation};
use triply_testkit::{Cluster, RawMaster, wait_for, wait_until};

use super::isolation::start_with_accounts;
use super::one_node;
use crate::callers::user;

const APPS: &str = "/ws/v1/cluster/apps";
/// `ask ADDRESS METHOD PATH [BODY]` prints the answer's status.
const ASK: &str = r#"ask() {
  exec 3<>/dev/tcp/${1/://}
  printf '%s %s HTTP/1.0\r\nContent-Length: %s\r\n\r\n%s' $2 $3 ${#4} "$4" >&3
  read -r _ status _ <&3; printf '%s ' $status
}
"#;

/// Submits a master that runs `script`, under a name that nothing proves.
fn submit_claiming(cluster: &Cluster, name: &str, script: &str) -> ApplicationId {
    let (http, file) = (cluster.http("rm1"), cluster.scratch("script"));
    fs::write(&file, script).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    let issued =
        http.send("POST", &format!("{APPS}/new-application?user.name={name}"), &Value::Null);
    let id = issued.json()["application-id"].clone();
    let context = json!({
        "application-id": id,
        "max-app-attempts": 1,
        "resource": { "memory": 128, "vCores": 1 },
        "am-container-spec": { "commands": { "command": format!("bash {}", file.display()) } },
    });
    assert_eq!(http.send("POST", &format!("{APPS}?user.name={name}"), &context).status, 202);
    serde_json::from_value(id).unwrap()
}

#[test]
#[ignore = "scripts/test isolation"]
fn a_claimed_name_gets_the_shared_account_and_nothing_of_its_namesakes() {
    let cluster = super::archive::with_archive(one_node());
    let cluster = cluster.set("nm.containers.shared_account=sys").set("rm.shared_account=sys");
    let cluster = start_with_accounts(cluster.set(r#"rm.cluster.admin_users=["sys"]"#));
    let (replica, node) = (cluster.daemon("rm1").http, cluster.daemon("nm1").http);
    let mut victim = RawMaster::new(user(&cluster, "bin"));
    let (hers, container) = (victim.application, victim.run(128, "echo secret; sleep 600").id);
    let attempts = |names: &str| {
        format!(
            r#"{ASK} printf '%s ' $(id -un)
            for name in {names}; do
              ask {node} GET /node/containerlogs/{container}/bin/stdout?user.name=$name
              ask {replica} PUT {APPS}/{hers}/state?user.name=$name '{{"state":"KILLED"}}'
            done
            ask {node} GET /node/containerlogs/{container}/bin/stdout; echo"#
        )
    };
    let log = format!("/node/containerlogs/{container}/bin/stdout");
    wait_until("her log", || cluster.http("nm1").get(&log).body == "secret\n");

    let mut neighbour = RawMaster::new(user(&cluster, "daemon"));
    let grant = neighbour.run(128, &attempts("bin root daemon"));
    assert_eq!(neighbour.output(&grant), format!("daemon {}\n", "403 ".repeat(7)));

    // The shared account is even listed as an administrator, but its sockets prove nothing.
    let claimed = submit_claiming(&cluster, "bin", &attempts("bin root sys"));
    let api = cluster.api();
    let report = wait_for("its logs to be uploaded", || {
        let report = api.details(claimed).application;
        (report.log_aggregation() == LogAggregation::Succeeded).then_some(report)
    });
    assert!(report.unproven && report.diagnostics.contains("shared account"), "{report:?}");
    let output = cluster.run(&["logs", &claimed.to_string(), "--file", "stdout"]).ok();
    assert!(output.contains(&format!("sys {}\n", "403 ".repeat(7))), "{output}");
    assert_eq!(api.details(hers).application.state(), ApplicationState::Running);

    // Her own container proves her name by its socket. The impostor has not taken her archive folder.
    let grant = victim.run(128, &format!("{ASK} ask {node} GET {log}"));
    assert_eq!(victim.output(&grant), "200 ");
    victim.kill_application();
    super::archive::wait_for_status(&victim, LogAggregation::Succeeded);
    let owner_of = |name| fs::metadata(cluster.scratch("archive").join(name)).unwrap().uid();
    assert_ne!(owner_of("bin"), owner_of("triply-shared"));
    cluster.kill("nm1");
    assert_eq!(cluster.run(&["logs", &claimed.to_string(), "--file", "stdout"]).ok(), output);
}

#[test]
#[ignore = "scripts/test isolation"]
fn a_node_without_the_shared_account_runs_no_claimed_name() {
    let cluster =
        start_with_accounts(one_node().set("nm.containers.shared_account=no-such-account"));
    let id = submit_claiming(&cluster, "bin", "true");
    cluster.wait_for_state(&id.to_string(), "FAILED");
    let remedy = "useradd --system no-such-account";
    assert!(cluster.api().details(id).application.diagnostics.contains(remedy));
    assert!(cluster.log("nm1").contains(remedy));
}
