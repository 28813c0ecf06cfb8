//! The release believed every name. What it took on trust goes on, and new claims get no more.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use triply_proto::v1::{ApplicationId, RegisterMasterRequest};
use triply_testkit::{Cluster, RawMaster};

use super::{Installation, restart, wait_for_the_new_feature_level};
use crate::TRIPLY;
use crate::callers::user;
use crate::logins::{log_in, own_account};

const APPS: &str = "/ws/v1/cluster/apps";

fn submit_claiming(cluster: &Cluster, replica: &str, name: &str) -> ApplicationId {
    let (http, claim) = (cluster.http(replica), format!("?user.name={name}"));
    let issued = http.send("POST", &format!("{APPS}/new-application{claim}"), &Value::Null).json();
    let context = json!({ "application-id": issued["application-id"], "unmanaged-AM": true });
    assert_eq!(http.send("POST", &format!("{APPS}{claim}"), &context).status, 202);
    serde_json::from_value(issued["application-id"].clone()).unwrap()
}

fn kill_claiming(cluster: &Cluster, replica: &str, id: ApplicationId, name: &str) -> u16 {
    let path = format!("{APPS}/{id}/state?user.name={name}");
    cluster.http(replica).send("PUT", &path, &json!({ "state": "KILLED" })).status
}

#[test]
#[ignore = "scripts/test upgrade"]
fn an_earlier_application_keeps_its_account_and_its_owner() {
    let installation = Installation::of_the_release();
    let cluster = installation.cluster().nodes(1).set("nm.containers.run_as=submitter");
    let cluster =
        cluster.set("nm.containers.min_uid=1").set("nm.disks.check_interval=100ms").start();
    for folder in cluster.daemon("nm1").data_dir.ancestors().take(4) {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
    }
    // Every Linux has the account `bin`. Only root can switch to it.
    let account = if nix::unistd::geteuid().is_root() { "bin".to_owned() } else { own_account() };
    let (earlier, bin) = (submit_claiming(&cluster, "rm1", "bin"), user(&cluster, "bin"));
    let token = bin.details(earlier).master_token.unwrap();
    bin.call_as(&token, RegisterMasterRequest::default()).unwrap();
    let mut master = RawMaster::resume(bin, earlier, token);
    let mut check_account = || {
        let grant = master.run(128, "id -un");
        assert_eq!(master.output(&grant).trim(), account);
    };
    check_account();

    // Each version forwards a claimed name to a leader of the other.
    installation.install(Path::new(TRIPLY));
    restart(&cluster, "rm1");
    for (leader, follower) in [("rm1", "rm2"), ("rm2", "rm1")] {
        cluster.lead_with(leader);
        let id = submit_claiming(&cluster, follower, "bin");
        assert_eq!(kill_claiming(&cluster, follower, id, "eve"), 403);
        assert_eq!(kill_claiming(&cluster, follower, id, "bin"), 200);
    }

    ["rm2", "rm3"].into_iter().for_each(|id| restart(&cluster, id));
    wait_for_the_new_feature_level(&cluster);
    check_account();
    restart(&cluster, "nm1");
    check_account();

    log_in(&cluster, "bin", &[]);
    let (later, proven) = (submit_claiming(&cluster, "rm1", "bin"), master.api.submit(None));
    let is_unproven = |id| master.api.details(id).application.unproven;
    assert_eq!([earlier, later, proven].map(is_unproven), [false, true, false]);
    let kills = [earlier, later, proven].map(|id| kill_claiming(&cluster, "rm1", id, "bin"));
    assert_eq!(kills, [200, 200, 403]);
}
