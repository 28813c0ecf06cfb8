//! Two small BPF programs for a v2 cgroup, which has no files for devices or for the network.
//!
//! A program belongs to its cgroup: it outlasts the node, goes when the cgroup does, and runs beside
//! any that systemd or the site has attached. No interface or queueing discipline is touched.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use self::Register::{R0, R1, R2, R6};
use super::kernel::{BpfHook, bpf_attach, bpf_counter};

/// A program's verdicts. `DROP` tells the sender of congestion, where `DENY` would be an error.
const DENY: i32 = 0;
const ALLOW: i32 = 1;
const DROP: i32 = 2;

/// TCP may wait 200 ms before it tries again after a drop. A shorter burst would waste that time.
const BURST_NS: u64 = 300_000_000;
/// The kernel hands over up to 64 KiB as one packet, which must fit at the lowest rate too.
const BURST_BYTES: u64 = 128 << 10;
const NS_PER_BYTE_AT_ONE_MBIT: i32 = 8000;

/// Character devices of one driver, by their numbers.
#[derive(Serialize, Deserialize)]
pub struct DeviceFiles {
    pub major: u32,
    pub minors: Vec<u32>,
}

pub fn deny_devices(cgroup: &Path, denied: &DeviceFiles) -> Result<()> {
    /// Offsets in `struct bpf_cgroup_dev_ctx`. The type is the lower half of its field.
    const TYPE: i16 = 0;
    const MAJOR: i16 = 4;
    const MINOR: i16 = 8;
    const CHARACTER_DEVICE: i32 = 2;

    let mut program = vec![
        with_number(MOVE, R0, ALLOW),
        load_u32(R2, R1, TYPE),
        with_number(AND, R2, 0xffff),
        skip_if(EQUAL, R2, CHARACTER_DEVICE, 1),
        EXIT,
        load_u32(R2, R1, MAJOR),
        skip_if(EQUAL, R2, denied.major.cast_signed(), 1),
        EXIT,
        with_number(MOVE, R0, DENY),
        load_u32(R2, R1, MINOR),
    ];
    for minor in &denied.minors {
        program.extend([skip_if(NOT_EQUAL, R2, minor.cast_signed(), 1), EXIT]);
    }
    program.extend([with_number(MOVE, R0, ALLOW), EXIT]);
    let cgroup = File::open(cgroup)?;
    with_locked_memory(|| bpf_attach(cgroup.as_fd(), BpfHook::Device, &program))
        .context("cannot attach a BPF program for devices, which needs root and Linux 4.15")
}

/// Drops the packets that exceed the rate, other than those to the machine itself.
pub fn limit_egress(cgroup: &Path, mbit: u64) -> Result<()> {
    let cgroup = File::open(cgroup)?;
    with_locked_memory(|| {
        let counter = bpf_counter()?;
        let mbit = mbit.try_into().unwrap_or(i32::MAX);
        bpf_attach(cgroup.as_fd(), BpfHook::Egress, &token_bucket(counter.as_fd(), mbit))
    })
    .context("cannot attach a BPF program for the network, which needs root and Linux 5.8")
}

/// `busy_until` holds the time at which a link of that rate would have sent all that has passed.
fn token_bucket(busy_until: BorrowedFd, mbit: i32) -> Vec<Instruction> {
    /// Offsets in `struct __sk_buff`.
    const LENGTH: i16 = 0;
    const INTERFACE: i16 = 40;
    const LOOPBACK: i32 = 1;

    let burst_ns = BURST_NS + BURST_BYTES * NS_PER_BYTE_AT_ONE_MBIT as u64 / mbit as u64;
    let [address_low, address_high] = address_of(R1, busy_until);
    vec![
        load_u32(R2, R1, INTERFACE),
        skip_if(NOT_EQUAL, R2, LOOPBACK, 2),
        with_number(MOVE, R0, ALLOW),
        EXIT,
        // R6 is how long this packet takes, and R0 is the time.
        load_u32(R6, R1, LENGTH),
        with_number(MULTIPLY, R6, NS_PER_BYTE_AT_ONE_MBIT),
        with_number(DIVIDE, R6, mbit),
        READ_CLOCK,
        // R2 is how long the link is still busy. An idle one saves nothing up.
        address_low,
        address_high,
        load_u64(R2, R1),
        with_register(SUBTRACT, R2, R0),
        skip_if(ABOVE_SIGNED, R2, 0, 2),
        store_u64(R1, R0),
        with_number(MOVE, R2, 0),
        // The packet passes if it would be sent within the burst.
        with_register(ADD, R2, R6),
        skip_if(ABOVE_SIGNED, R2, burst_ns as i32, 3),
        add_atomically(R1, R6),
        with_number(MOVE, R0, ALLOW),
        EXIT,
        with_number(MOVE, R0, DROP),
        EXIT,
    ]
}

/// Before Linux 5.11, all of root's programs count against this limit, which is often 64 KiB.
fn with_locked_memory(work: impl FnOnce() -> nix::Result<()>) -> nix::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY).ok();
    let done = work();
    setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard).and(done)
}

// The encoding, from RFC 9669.

type Instruction = [u8; 8];

/// A program gets its argument in `R1`, and gives its verdict in `R0`. A call preserves `R6`.
#[derive(Clone, Copy)]
enum Register {
    R0 = 0,
    R1 = 1,
    R2 = 2,
    R6 = 6,
}

const ADD: u8 = 0x07;
const SUBTRACT: u8 = 0x17;
const MULTIPLY: u8 = 0x27;
const DIVIDE: u8 = 0x37;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const EQUAL: u8 = 0x15;
const NOT_EQUAL: u8 = 0x55;
const ABOVE_SIGNED: u8 = 0x65;
const EXIT: Instruction = encode(0x95, R0, R0, 0, 0);
/// Calls `bpf_ktime_get_ns`.
const READ_CLOCK: Instruction = encode(0x85, R0, R0, 0, 5);

const fn encode(code: u8, to: Register, from: Register, offset: i16, number: i32) -> Instruction {
    let (low, high) = if cfg!(target_endian = "little") { (to, from) } else { (from, to) };
    let ([o0, o1], [n0, n1, n2, n3]) = (offset.to_ne_bytes(), number.to_ne_bytes());
    [code, (high as u8) << 4 | low as u8, o0, o1, n0, n1, n2, n3]
}

fn with_number(operation: u8, to: Register, number: i32) -> Instruction {
    encode(operation, to, R0, 0, number)
}

fn with_register(operation: u8, to: Register, from: Register) -> Instruction {
    encode(operation | 0x08, to, from, 0, 0)
}

fn skip_if(comparison: u8, register: Register, number: i32, skipped: i16) -> Instruction {
    encode(comparison, register, R0, skipped, number)
}

fn load_u32(to: Register, address: Register, offset: i16) -> Instruction {
    encode(0x61, to, address, offset, 0)
}

fn load_u64(to: Register, address: Register) -> Instruction {
    encode(0x79, to, address, 0, 0)
}

fn store_u64(address: Register, from: Register) -> Instruction {
    encode(0x7b, address, from, 0, 0)
}

fn add_atomically(address: Register, from: Register) -> Instruction {
    encode(0xdb, address, from, 0, 0)
}

/// A source of 2 asks for the address of the map's value.
fn address_of(to: Register, map: BorrowedFd) -> [Instruction; 2] {
    [encode(0x18, to, R2, 0, map.as_raw_fd()), [0; 8]]
}
