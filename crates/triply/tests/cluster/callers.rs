//! Who makes a call: their groups, and the record of what they changed.

mod endpoints;

use std::time::Duration;

use triply_proto::Method;
use triply_proto::v1::*;
use triply_testkit::{Api, Cluster, wait_until};

use crate::cluster;

pub fn user(cluster: &Cluster, name: &str) -> Api {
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

/// How many audit lines of this replica hold every one of `parts`.
fn audit_lines(cluster: &Cluster, replica: &str, parts: &[&str]) -> usize {
    let log = cluster.log(replica);
    let audited = log.lines().filter(|line| line.contains("triply::audit"));
    audited.filter(|line| parts.iter().all(|part| line.contains(part))).count()
}

#[test]
fn each_replica_audits_exactly_the_changes_that_took_effect() {
    let cluster = cluster().nodes(1).start();
    let (api, leader) = (cluster.api(), cluster.daemon(&cluster.leader()));
    let ids: Vec<_> = (0..20).map(|_| api.submit(None)).collect();
    let kill = |id| KillApplicationRequest { id, reason: String::new() };
    // These callers hang up sooner or later, so some kills take effect unanswered.
    api.runtime.block_on(async {
        let channel =
            api.failover.tls().channel(&leader.api, triply_net::tls::Role::Replica).unwrap();
        Method::send(channel.clone(), tonic::Request::new(kill(ids[0]))).await.unwrap();
        for (timeout_ms, id) in (0..).zip(&ids[..18]) {
            let call = Method::send(channel.clone(), tonic::Request::new(kill(*id)));
            _ = tokio::time::timeout(Duration::from_millis(timeout_ms), call).await;
        }
    });
    let refusal = user(&cluster, "eve").call_at(&leader.api, kill(ids[19])).unwrap_err();
    assert_eq!(audit_lines(&cluster, &leader.id, &["eve", "refusal"]), 1, "{refusal}");

    // The old leader applies its log again, and catches up on what it missed.
    cluster.kill(&leader.id);
    api.call(kill(ids[18])).unwrap();
    cluster.restart(&leader.id);
    let node = api.nodes().remove(0).addresses.id;
    api.call(UpdateNodeRequest { id: node, partition: Some("last".into()), ..Default::default() })
        .unwrap();
    for replica in cluster.replicas() {
        let count = |parts: &[&str]| audit_lines(&cluster, &replica.id, parts);
        wait_until("the last change to be audited", || count(&["update node", "last"]) == 1);
        assert_eq!(count(&["user=\"\""]), 0);
        for id in &ids {
            let is_killed = api.details(*id).application.state() == ApplicationState::Killed;
            let kills = format!("kill {id}");
            let effective = count(&[&kills]) - count(&[&kills, "refusal"]);
            assert_eq!(effective, usize::from(is_killed), "{id} on {}", replica.id);
            assert_eq!(count(&[&format!("submit {id}")]), 1, "{id} on {}", replica.id);
        }
    }
}
