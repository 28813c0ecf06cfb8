//! Containers are held to their `disk-mb`, and to nobody else's files.

use triply_proto::v1::Grant;
use triply_testkit::{Cluster, RawMaster};

use super::{granted, is_alive, lines, master_on, offering, one_node};

const DISK: &str = "disk-mb";

fn node() -> Cluster {
    offering(one_node(), DISK, 100).start()
}

/// Starts a container that stays once it has run `script`. `fill MIB FILE` writes a file.
fn start(master: &mut RawMaster, granted_mb: u64, script: &str) -> Grant {
    let grant = granted(master, DISK, granted_mb);
    let script = format!(
        "set -e; fill() {{ head -c $1M /dev/urandom > $2; }}\n{script}\necho $$; sleep 600"
    );
    master.start(&grant, RawMaster::script(&script)).unwrap();
    grant
}

/// The same, but waits for the script, and gives the container's process too.
#[track_caller]
fn run(master: &mut RawMaster, granted_mb: u64, script: &str) -> (Grant, String) {
    let grant = start(master, granted_mb, script);
    let pid = lines(master, &grant, 1).remove(0);
    (grant, pid)
}

#[track_caller]
fn assert_ended(master: &mut RawMaster, grant: &Grant, cause: &str) {
    let exit = master.exit(grant);
    assert!(exit.status == -109 && exit.diagnostics.contains(cause), "{exit:?}");
}

/// Returns once the node has checked all that is on its disks now. It checks applications in turn,
/// so a whole round lies between the ends of two containers of another.
fn await_checks(cluster: &Cluster) {
    let mut other = master_on(cluster);
    for _ in 0..2 {
        let greedy = start(&mut other, 2, "fill 3 tmp/file");
        assert_ended(&mut other, &greedy, "its files take 3 MiB, and its `disk-mb` is 2 MiB");
    }
    other.kill_application();
}

fn end(master: &mut RawMaster, grant: &Grant) {
    master.release(grant);
    master.exit(grant);
}

#[test]
fn only_the_space_that_a_container_takes_counts() {
    let cluster = node();
    let mut master = master_on(&cluster);
    let elsewhere = cluster.scratch("packages");
    let scripts = [
        "fill 4 exactly".to_owned(),
        "truncate -s 1G sparse".to_owned(),
        "fill 3 file; for name in a b c $LOCAL_DIRS/checkpoint; do ln file $name; done".to_owned(),
        format!("fill 30 {elsewhere:?}; ln {elsewhere:?} hard; ln -s {elsewhere:?} soft"),
    ];
    let pids = scripts.map(|script| run(&mut master, 4, &script).1);
    await_checks(&cluster);
    assert_eq!(pids.each_ref().map(is_alive), [true; 4]);

    let linked = start(&mut master, 2, "fill 3 file; ln file again");
    assert_ended(&mut master, &linked, "its files take 3 MiB");
    assert_eq!(pids.each_ref().map(is_alive), [true; 4]);
}

#[test]
fn shared_files_are_held_only_against_those_who_may_have_written_them() {
    let cluster = node();
    let mut master = master_on(&cluster);
    let (limited, _) = run(&mut master, 10, "fill 8 $LOCAL_DIRS/shuffle");
    end(&mut master, &limited);
    let (kept, pid) = run(&mut master, 4, "fill 2 file");
    await_checks(&cluster);
    assert!(is_alive(&pid));

    let (unlimited, _) = run(&mut master, 0, "fill 5 file; fill 20 $LOCAL_DIRS/blocks");
    await_checks(&cluster);
    end(&mut master, &unlimited);
    cluster.kill("nm1");
    cluster.restart("nm1");
    await_checks(&cluster);
    assert!(is_alive(&pid));

    let sly = start(&mut master, 2, "fill 12 $LOCAL_DIRS/more");
    for grant in [&sly, &kept] {
        assert_ended(&mut master, grant, "its application's files in LOCAL_DIRS take");
    }
    let (_, successor) = run(&mut master, 2, "fill 1 $LOCAL_DIRS/little");
    await_checks(&cluster);
    assert!(is_alive(&successor));
}
