//! Disk and network bandwidth, on a loop device and in a network of the test's own.
//!
//! Each transfer must take at least as long as its limit implies, which no load can break.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use triply_testkit::{Network, RawMaster};

use super::{granted, lines, master_on, offering, one_node, shell};

const DISK: &str = "disk-bandwidth-mb";
const NETWORK: &str = "network-bandwidth-mbit";

struct LoopDisk(TempDir);

impl LoopDisk {
    fn mount() -> Self {
        let folder = TempDir::new().unwrap();
        shell(&format!(
            "cd {} && truncate -s 64M image && mkfs.ext4 -q image && mkdir disk && mount -o loop image disk",
            folder.path().display()
        ));
        Self(folder)
    }

    fn path(&self) -> String {
        self.0.path().join("disk").display().to_string()
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(self.path()).status().ok();
    }
}

#[test]
#[ignore = "scripts/test isolation"]
fn disk_bandwidth_is_divided_among_the_disks_and_limited() {
    let disks = [LoopDisk::mount(), LoopDisk::mount()];
    let dirs = [(0, "a"), (0, "b"), (1, "c")].map(|(n, dir)| format!("{}/{dir}", disks[n].path()));
    let cluster = offering(one_node(), DISK, 100);
    let cluster = cluster.set(&format!("nm.disks.local_dirs={dirs:?}")).start();
    let mut master = master_on(&cluster);

    let (grant, began) = (granted(&mut master, DISK, 4), Instant::now());
    let script = "dd if=/dev/zero of=file bs=64K count=80 oflag=direct && echo written &&
        dd if=file of=/dev/null bs=64K iflag=direct && echo read; sleep 600";
    master.start(&grant, RawMaster::script(script)).unwrap();
    assert_eq!(lines(&master, &grant, 2), ["written", "read"]);
    assert!(began.elapsed() > Duration::from_secs(4), "{:?}", began.elapsed());

    let told = shell(&format!(
        "find /sys/fs/cgroup -path '*/triply-{}/*' '(' -name io.max -o -name '*_bps_device' ')' \
         -exec cat {{}} + 2> /dev/null; true",
        grant.id
    ));
    assert_eq!(told.matches("2097152").count(), 4, "{told}");
    let is_v1 = !told.contains("rbps");
    let admission = format!("{DISK} is not enforced: only reads and direct writes are limited");
    assert_eq!(cluster.log("nm1").contains(&admission), is_v1);
}

#[test]
#[ignore = "scripts/test isolation"]
fn a_node_says_that_it_cannot_limit_a_folder_in_memory() {
    let folder = TempDir::new_in("/dev/shm").unwrap();
    let cluster = offering(one_node(), DISK, 100);
    let cluster = cluster.set(&format!("nm.disks.local_dirs=[{:?}]", folder.path())).start();
    let admission = format!("{DISK} is not enforced: {:?} is not on one block", folder.path());
    assert!(cluster.log("nm1").contains(&admission));
    let mut master = master_on(&cluster);
    let grant = granted(&mut master, DISK, 1);
    master.start(&grant, RawMaster::script("echo ran")).unwrap();
    assert_eq!(master.output(&grant), "ran\n");
}

/// Takes `bytes` from one connection, and then answers. Gives the script that does the sending.
fn sink(address: Ipv4Addr, bytes: u64) -> String {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let taken = io::copy(&mut (&stream).take(bytes), &mut io::sink()).unwrap();
        writeln!(stream, "{taken}").unwrap();
    });
    format!("exec 3<> /dev/tcp/{address}/{port}; head -c {bytes} /dev/zero >&3; cat <&3")
}

#[test]
#[ignore = "scripts/test isolation"]
fn outgoing_bandwidth_is_limited_but_not_within_the_machine() {
    let network = Network::create(1).unwrap();
    let cluster = offering(one_node(), NETWORK, 1000).start();
    assert!(!cluster.log("nm1").contains("is not enforced"));
    let mut master = master_on(&cluster);
    let elsewhere = network.command(0, "bash");
    let elsewhere: Vec<_> = elsewhere.get_args().map(|word| word.to_string_lossy()).collect();

    // All of a container's connections share its 2 MB a second, of which 0.73 MB may go at once.
    let send = || format!("nsenter {} -c '{}'", elsewhere.join(" "), sink(Network::HUB, 4_000_000));
    let script = format!("{} & {}; wait", send(), send());
    let (grant, began) = (granted(&mut master, NETWORK, 16), Instant::now());
    master.start(&grant, RawMaster::script(&script)).unwrap();
    assert_eq!(master.output(&grant), "4000000\n4000000\n");
    assert!(began.elapsed() > Duration::from_millis(3500), "{:?}", began.elapsed());

    // Under the limit, this would take a quarter of an hour.
    let grant = granted(&mut master, NETWORK, 1);
    master.start(&grant, RawMaster::script(&sink(Ipv4Addr::LOCALHOST, 120_000_000))).unwrap();
    assert_eq!(master.output(&grant), "120000000\n");
}
