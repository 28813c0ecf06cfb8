//! Limits that a node enforces without privileges, by watching.

use triply_proto::exit_status::{EXCEEDED_PHYSICAL_MEMORY, EXCEEDED_VIRTUAL_MEMORY};
use triply_proto::v1::{ContainerState, Resources};
use triply_testkit::{Cluster, wait_until};

use super::{Stubborn, is_alive, lines, master_on, metric, one_node};

/// `dd` reserves a whole block, but touches only what it reads. It keeps that while its pipe is full.
pub fn use_memory(reserved: &str, touched: &str) -> String {
    let dd = format!("dd bs={reserved} count=1 iflag=fullblock status=none");
    format!(
        "head -c {touched} /dev/zero | {dd} | {{ head -c 1 > /dev/null; sleep ${{HOLD:-600}}; }}"
    )
}

/// A large address space is allowed. A container that outgrows its memory is ended, and no other.
pub fn only_resident_memory_counts(cluster: &Cluster) {
    let mut master = master_on(cluster);
    let neighbour = master.run(128, "echo $$; sleep 600");
    let modest = master.run(256, &format!("HOLD=3; {}", use_memory("2G", "50M")));
    let greedy = master.run(256, &use_memory("2G", "600M"));
    let exit = master.exit(&greedy);
    assert!(
        exit.status == EXCEEDED_PHYSICAL_MEMORY
            && exit.diagnostics.contains("B of 256 MB physical memory used"),
        "{exit:?}"
    );
    assert_eq!(master.exit(&modest).status, 0);
    assert!(is_alive(&lines(&master, &neighbour, 1)[0]));
}

#[test]
fn memory_is_watched_where_there_are_no_cgroups() {
    let cluster = one_node().set("nm.containers.cgroups=false").start();
    assert!(cluster.log("nm1").contains("no cgroups"));
    only_resident_memory_counts(&cluster);
}

#[test]
fn a_site_can_limit_address_space_and_logs() {
    let cluster =
        one_node().set("nm.containers.virtual_memory_ratio=2.1").set("nm.logs.max_size=1m").start();
    let mut master = master_on(&cluster);
    let sparse = master.run(256, &use_memory("2G", "50M"));
    let chatty = master.run(256, "head -c 2M /dev/zero; sleep 600");
    let exit = master.exit(&sparse);
    assert!(
        exit.status == EXCEEDED_VIRTUAL_MEMORY
            && exit.diagnostics.contains("B of 537 MB virtual memory used"),
        "{exit:?}"
    );
    assert!(master.exit(&chatty).diagnostics.contains("`logs.max_size` is 1 MiB"));
}

#[test]
fn no_process_outlives_its_container_however_it_detaches() {
    let cluster = one_node().set("nm.containers.cgroups=false").start();
    let mut master = master_on(&cluster);
    let brief = master.run(128, "(trap '' TERM; setsid sleep 600 & echo $!)");
    assert!(!is_alive(&master.output(&brief).trim().to_owned()));

    let stubborn = Stubborn::start(&mut master);
    wait_until("its use to be measured", || {
        master.api.nodes()[0].used.is_some_and(|used| used.memory_mb > 0)
    });
    stubborn.kill(&master);
}

/// A container may use its new size, though the node restarts, and is ended if it exceeds a smaller one.
pub fn the_limit_follows_a_resize(cluster: &Cluster) {
    let mut master = master_on(cluster);
    let gate = cluster.scratch("grown");
    let dd = "dd bs=300M count=1 iflag=fullblock status=none";
    let script = format!(
        "echo up; until [ -e {} ]; do sleep 0.05; done; sleep 2
        head -c 300M /dev/zero | {dd} | {{ head -c 1 > /dev/null; sleep 3; echo held; sleep 600; }}",
        gate.display()
    );
    let grant = master.run(128, &script);
    lines(&master, &grant, 1);
    wait_until("the ResourceManager to see it run", || {
        master
            .api
            .details(master.application)
            .containers
            .iter()
            .any(|it| it.state() == ContainerState::Running)
    });
    master.resize(&grant, 0, Resources::new(1024, 2));
    wait_until("the node to take the new size", || metric(cluster, "allocated_vcores") == 2);
    cluster.kill("nm1");
    cluster.restart("nm1");
    std::fs::write(gate, "").unwrap();
    assert_eq!(lines(&master, &grant, 2), ["up", "held"]);

    // A master must have heard of one change before it asks for the next, and events come in order.
    master.grant(128);
    master.resize(&grant, 1, Resources::new(128, 1));
    let exit = master.exit(&grant);
    assert!(
        exit.status == EXCEEDED_PHYSICAL_MEMORY && exit.diagnostics.contains("of 128 MB"),
        "{exit:?}"
    );
}

#[test]
fn a_resized_container_is_watched_against_its_new_size() {
    the_limit_follows_a_resize(&one_node().set("nm.containers.cgroups=false").start());
}
