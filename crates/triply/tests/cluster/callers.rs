//! Who makes a call: their groups, and the record of what they changed.

use triply_proto::v1::*;
use triply_testkit::{Api, Cluster};

use crate::cluster;

fn user(cluster: &Cluster, name: &str) -> Api {
    cluster.run(&["cert", "issue", name, "--authority", "dev/authority"]).ok();
    Api::new(&cluster.scratch(name).join("client.toml"))
}

#[test]
fn a_user_in_thousands_of_groups_writes_through_every_replica() {
    let groups: Vec<_> =
        (0..2500).map(|index| format!("directory-group-number-{index:05}")).collect();
    let cluster = cluster()
        .nodes(1)
        .set(&format!("rm.groups.ada={groups:?}"))
        .set(&format!("rm.cluster.admin_groups={:?}", &groups[2499..]))
        .start();
    let (admin, ada) = (cluster.api(), user(&cluster, "ada"));
    for replica in cluster.replicas() {
        ada.call_at(&replica.api, ada.draft(None)).unwrap();
        // Only her last group allows this.
        let kill = KillApplicationRequest { id: admin.submit(None), reason: String::new() };
        ada.call_at(&replica.api, kill).unwrap();
    }
}
