//! GPUs, with a stand-in for `nvidia-smi` and for the device files. No real GPU takes part.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tempfile::TempDir;
use triply_proto::v1::{Grant, Launch, RetryPolicy};
use triply_testkit::{Builder, Cluster, RawMaster, wait_until};

use super::{granted, lines, master_on, metric, offering, one_node, shell};

const GPU: &str = "yarn.io/gpu";
const MINORS: [u32; 4] = [2, 0, 1, 5];

/// A folder with an `nvidia-smi` that reports `GPU-N` for each of [`MINORS`].
struct Driver(TempDir);

impl Driver {
    fn install() -> Self {
        let driver = Self(TempDir::new().unwrap());
        driver.answer(&report());
        driver
    }

    fn answer(&self, script: &str) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&draft, Permissions::from_mode(0o755)).unwrap();
        // A node may run it at any moment, and a file that is open for writing cannot be run.
        shell(&format!("cp {draft:?} {draft:?}.copy && mv {draft:?}.copy {:?}", self.program()));
    }

    fn program(&self) -> PathBuf {
        self.0.path().join("nvidia-smi")
    }

    fn node(&self) -> Builder {
        one_node()
            .set("nm.gpus.discover=true")
            .set(&format!("nm.gpus.nvidia_smi={:?}", self.program()))
            .set("nm.health.interval=100ms")
    }
}

fn report() -> String {
    let gpu = |n| format!("<gpu><uuid>GPU-{n}</uuid><minor_number>{n}</minor_number></gpu>");
    format!("echo '<nvidia_smi_log>{}</nvidia_smi_log>'", MINORS.map(gpu).concat())
}

#[track_caller]
fn wait_for_gpus(master: &RawMaster, count: u64) {
    wait_until(&format!("the node to offer {count} GPUs"), || {
        master.api.nodes()[0].capacity.get(GPU) == count
    });
}

/// What `triply node status` says of the node's GPUs.
fn status(cluster: &Cluster) -> String {
    let id = cluster.api().nodes()[0].addresses.id.to_string();
    let status = cluster.run(&["node", "status", &id]).ok();
    status.lines().filter(|line| line.contains("yarn.io/gpu: ")).collect()
}

fn start(master: &mut RawMaster, gpus: u64, launch: Launch) -> Grant {
    let grant = granted(master, GPU, gpus);
    master.start(&grant, launch).unwrap();
    grant
}

#[test]
fn a_container_keeps_its_gpus_until_its_processes_are_gone() {
    let driver = Driver::install();
    let cluster = driver.node().set("nm.containers.cgroups=false").set("nm.gpus.minors=[0,1,2]");
    let cluster = cluster.start();
    let mut master = master_on(&cluster);
    wait_for_gpus(&master, 3);
    assert!(status(&cluster).contains("yarn.io/gpu: containers are told their GPUs, but"));

    let tell = "echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"";
    let mut hold = RawMaster::script(&format!("{tell}; sleep 600"));
    hold.environment.insert("CUDA_VISIBLE_DEVICES".into(), "0,1,2".into());
    let gate = cluster.scratch("fail");
    let fails_once =
        format!("{tell}; until rm {} 2> /dev/null; do sleep 0.05; done; exit 1", gate.display());
    let retried = Launch { retry: Some(RetryPolicy::default()), ..RawMaster::script(&fails_once) };
    let first = start(&mut master, 1, hold.clone());
    assert_eq!(lines(&master, &first, 1), ["[GPU-2]"]);
    let second = start(&mut master, 1, retried);
    assert_eq!(lines(&master, &second, 1), ["[GPU-0]"]);
    let plain = start(&mut master, 0, hold.clone());
    assert_eq!(lines(&master, &plain, 1), ["[]"]);

    cluster.kill("nm1");
    cluster.restart("nm1");
    master.release(&first);
    master.exit(&first);
    fs::write(gate, "").unwrap();
    assert_eq!(lines(&master, &second, 2), ["[GPU-0]", "[GPU-0]"]);
    let third = start(&mut master, 2, hold);
    assert_eq!(lines(&master, &third, 1), ["[GPU-2,GPU-1]"]);
}

#[test]
fn a_node_whose_driver_fails_grants_no_gpu_twice() {
    let driver = Driver::install();
    let cluster = offering(driver.node(), GPU, 6).set("nm.containers.cgroups=false").start();
    let mut master = master_on(&cluster);
    wait_for_gpus(&master, 4);
    let hold = || RawMaster::script("echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"; sleep 600");
    let holder = start(&mut master, 2, hold());
    assert_eq!(lines(&master, &holder, 1), ["[GPU-2,GPU-0]"]);
    let late = granted(&mut master, GPU, 1);

    // The node serves while the driver hangs, and offers what it did before.
    let gate = cluster.scratch("fail");
    driver.answer(&format!(
        "until [ -e {gate:?} -o ! -e $0 ]; do sleep 0.05; done; echo 'the driver is not loaded'; exit 9"
    ));
    cluster.kill("nm1");
    cluster.restart("nm1");
    master.start(&late, hold()).unwrap();
    let plain = start(&mut master, 0, hold());
    assert_eq!(lines(&master, &plain, 1), ["[]"]);
    assert_eq!(master.api.nodes()[0].capacity.get(GPU), 4);

    fs::write(gate, "").unwrap();
    assert!(master.exit(&late).diagnostics.contains("the driver is not loaded"));
    wait_for_gpus(&master, 0);
    wait_until("the node to say why", || status(&cluster).contains("none is offered, as"));

    driver.answer(&report());
    wait_for_gpus(&master, 4);
    let next = start(&mut master, 2, hold());
    assert_eq!(lines(&master, &next, 1), ["[GPU-1,GPU-5]"]);
}

#[test]
fn a_node_that_does_not_discover_says_that_it_only_counts() {
    let driver = Driver::install();
    let cluster = offering(driver.node(), GPU, 6).set("nm.gpus.discover=false").start();
    let mut master = master_on(&cluster);
    let counted = start(&mut master, 5, RawMaster::script("echo ${CUDA_VISIBLE_DEVICES-unset}"));
    assert_eq!(master.output(&counted), "unset\n");
    assert!(status(&cluster).contains("yarn.io/gpu: it is only counted"));
}

#[test]
#[ignore = "scripts/test isolation"]
fn a_container_can_open_only_its_own_gpus() {
    let driver = Driver::install();
    // Without NVIDIA's driver no open succeeds, but only a denied one fails with EPERM.
    let files = TempDir::new_in("/dev").unwrap();
    let files = files.path().display();
    shell(&format!("for n in 0 1 2 5 9 255; do mknod {files}/$n c 195 $n; done"));
    let script = format!(
        "for n in 0 1 2 5 9 255; do head -c 0 {files}/$n 2>&1 | grep -q 'not permitted' || can+=\" $n\"; done
        echo \"[$CUDA_VISIBLE_DEVICES]$can\"; sleep 600"
    );

    let cluster = offering(driver.node(), GPU, 3).start();
    assert_eq!(metric(&cluster, "cgroups"), 1, "this test needs cgroups");
    let mut master = master_on(&cluster);
    for (count, seen) in [(0, "[] 255"), (1, "[0] 2 255"), (2, "[0,1] 0 1 255")] {
        let grant = start(&mut master, count, RawMaster::script(&script));
        assert_eq!(lines(&master, &grant, 1), [seen]);
        cluster.kill("nm1");
        cluster.restart("nm1");
    }
    assert_eq!(status(&cluster), "");

    driver.answer("exit 9");
    cluster.kill("nm1");
    cluster.restart("nm1");
    wait_for_gpus(&master, 0);
    let grant = start(&mut master, 0, RawMaster::script(&script));
    assert_eq!(lines(&master, &grant, 1), ["[] 255"]);

    master.kill_application();
    wait_until("the node to be idle", || master.api.nodes()[0].allocated.is_zero());
    let name = master.application.to_string().replace("application", "triply-container*");
    assert_eq!(shell(&format!("find /sys/fs/cgroup -name '{name}_*' 2> /dev/null; true")), "");
}
