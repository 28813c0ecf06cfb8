//! Hadoop's own `YarnClient`, `AMRMClient` and `NMClient`. The checks are in `Scenarios.java`.

use triply_interop::{Scenario, cluster, hadoop_conf_with, kill_leader, yarn_site};

#[test]
fn asks_that_cross_with_grants_are_not_served_twice() {
    let cluster = cluster().nodes(1).node_resources("memory=30G,vcores=30").start();
    let scenario = Scenario::start(&cluster.hadoop_conf(), "crossedAsks");
    scenario.at("calm", || ());
    scenario.at("failover", || kill_leader(&cluster));
    scenario.finish();
}

#[test]
fn a_master_outlives_ten_key_rolls_and_a_failover_among_them() {
    // A token lasts for eight rolls, which must cover the start of a JVM on a busy machine.
    let cluster = cluster().nodes(1).set("rm.cluster.key_roll=6s").start();
    let scenario = Scenario::start(&cluster.hadoop_conf(), "keyRolls");
    scenario.at("failover", || kill_leader(&cluster));
    scenario.at("reconnect", || {
        for replica in ["rm2", "rm3"] {
            cluster.terminate(replica);
            cluster.restart(replica);
        }
    });
    scenario.finish();
}

#[test]
fn a_client_that_lists_two_replicas_works_whichever_leads() {
    let cluster = cluster().nodes(1).start();
    let mut site = yarn_site(&cluster);
    site.retain(|name, _| !name.ends_with(".rm3"));
    site.insert("yarn.resourcemanager.ha.rm-ids".into(), "rm1,rm2".into());
    let scenario = Scenario::start(&hadoop_conf_with(&cluster, site), "anyLeader");
    for leader in ["rm1", "rm2", "rm3"] {
        scenario.at(&format!("{leader}-leads"), || cluster.lead_with(leader));
    }
    scenario.at("rm3-without-rm1-leads", || cluster.kill("rm1"));
    scenario.finish();
}

#[test]
fn a_master_gets_blacklists_headroom_node_updates_and_refusals() {
    let cluster =
        cluster().replicas(1).node_resources("memory=4G,vcores=4").set("nm2.rack=/far").start();
    let scenario = Scenario::start(&cluster.hadoop_conf(), "masterProtocol");
    scenario.at("stop-the-far-node", || cluster.terminate("nm2"));
    scenario.finish();
}

#[test]
fn a_client_gets_filters_and_the_exceptions_that_it_expects() {
    let cluster = cluster().replicas(1).nodes(1).start();
    Scenario::start(&cluster.hadoop_conf(), "clientProtocol").finish();
}

#[test]
fn a_second_attempt_inherits_running_containers() {
    let cluster = cluster().replicas(1).nodes(1).start();
    Scenario::start(&cluster.hadoop_conf(), "keptContainers").finish();
}

#[test]
fn a_master_places_by_tags_and_attributes_and_resizes() {
    let queues = "reject_unplaceable = true\n[[queue]]\npath = 'default'";
    let builder = cluster().replicas(1).node_resources("memory=4G,vcores=4");
    let cluster = builder.set("nm2.attributes.os=arm").queues("queues.toml", queues).start();
    Scenario::start(&cluster.hadoop_conf(), "placement").finish();
}
