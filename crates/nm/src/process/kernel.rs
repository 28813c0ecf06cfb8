//! The system calls for which the crates that we build have no safe wrapper.

#![expect(unsafe_code, reason = "this module exists to contain it")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The kernel refuses a read lease on a file that anyone has open for writing. Where there are no
/// leases, this is false. `file` must be open only for reading.
pub fn is_open_for_writing(file: &File) -> bool {
    /// From Linux's `fcntl.h`. The crate `libc` lacks it.
    const F_SETSIG: i32 = 10;
    // SAFETY: these commands take no pointer, and `file` keeps the descriptor open.
    let set = |command, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // An open during the lease raises a signal. SIGURG is ignored, where SIGIO would end the process.
    set(F_SETSIG, libc::SIGURG);
    let lease = Errno::result(set(libc::F_SETLEASE, libc::F_RDLCK));
    set(libc::F_SETLEASE, libc::F_UNLCK);
    lease == Err(Errno::EAGAIN)
}

/// A descriptor that becomes readable when the process ends, even if it is not our child.
pub fn pidfd_open(pid: Pid) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the call takes no pointer.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let fd = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
    // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Waits until one of `sources` has something to read, or for `timeout`.
pub fn poll<const N: usize>(sources: [BorrowedFd; N], timeout: Duration) {
    let mut polled =
        sources.map(|fd| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    let timeout = TimeSpec::from(timeout);
    // SAFETY: the array has `N` entries, and both references outlive the call, which accepts null
    // for the signal mask. A failure only wakes the caller early.
    unsafe { libc::ppoll(polled.as_mut_ptr(), N as _, timeout.as_ref(), std::ptr::null()) };
}

/// A counter that the kernel can raise. Reading it resets it, and never blocks.
pub fn eventfd() -> io::Result<File> {
    // SAFETY: the call takes no pointer.
    let fd = Errno::result(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// Spawns `command`, running `setup` in the child before `exec`. The caller has one thread.
pub fn spawn_after(
    mut command: Command,
    setup: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<Child> {
    // SAFETY: with no other thread, the child inherits no lock that is held.
    unsafe { command.pre_exec(setup) }.spawn()
}

/// Undoes what `nohup` or a shell's `&` did to the node, as a shell cannot trap a signal that was
/// ignored when it started.
pub fn heed_signals() -> nix::Result<()> {
    for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
        // SAFETY: no handler is installed, and the one that is returned is not called.
        unsafe { signal(ignored, SigHandler::SigDfl) }?;
    }
    Ok(())
}

/// A child that has ended, with its code as a shell would give it. Fails when there is no child.
///
/// nix's `waitpid` would lose the status of one that a real-time signal ended.
pub fn reap_child() -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) })?;
    let code = if libc::WIFEXITED(status) {
        libc::WEXITSTATUS(status)
    } else {
        128 + libc::WTERMSIG(status)
    };
    Ok((pid != 0).then_some((Pid::from_raw(pid), code)))
}

/// When a cgroup's BPF program runs.
#[derive(Clone, Copy)]
pub enum BpfHook {
    Device,
    Egress,
}

/// A BPF map that holds one `u64`.
pub fn bpf_counter() -> nix::Result<OwnedFd> {
    const MAP_CREATE: i32 = 0;
    const ARRAY: u32 = 2;
    let (key_bytes, value_bytes, entries) = (4, 8, 1);
    // SAFETY: this command's attributes hold no pointer, and it returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(MAP_CREATE, &[ARRAY, key_bytes, value_bytes, entries])?)) }
}

/// Loads a program, and adds it to those of a v2 cgroup.
pub fn bpf_attach(cgroup: BorrowedFd, hook: BpfHook, program: &[[u8; 8]]) -> nix::Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const ALLOW_MULTI: u32 = 2;

    #[repr(C)]
    struct Load {
        program_type: u32,
        instruction_count: u32,
        instructions: u64,
        license: u64,
        /// The verifier's log, the kernel's version and the flags.
        unused: [u32; 6],
        name: [u8; 16],
        interface: u32,
        attach_type: u32,
    }

    let (program_type, attach_type) = match hook {
        BpfHook::Device => (15, 6),
        BpfHook::Egress => (8, 1),
    };
    let load = Load {
        program_type,
        instruction_count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        license: c"".as_ptr() as u64,
        unused: [0; 6],
        name: *b"triply\0\0\0\0\0\0\0\0\0\0",
        interface: 0,
        attach_type,
    };
    // SAFETY: both pointers outlive the call, which only reads them, and returns a new descriptor.
    let loaded = unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?) };
    let [target, loaded] = [cgroup.as_raw_fd(), loaded.as_raw_fd()].map(RawFd::cast_unsigned);
    // SAFETY: this command's attributes hold no pointer.
    unsafe { bpf(PROG_ATTACH, &[target, loaded, attach_type, ALLOW_MULTI]) }.map(drop)
}

/// # Safety
///
/// `attributes` must be laid out as the start of that command's part of `union bpf_attr`.
unsafe fn bpf<T>(command: i32, attributes: &T) -> nix::Result<RawFd> {
    let attributes = std::ptr::from_ref(attributes);
    // SAFETY: the kernel reads no more of them than their size, and the caller vouches for the rest.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    Errno::result(result).map(|fd| fd as RawFd)
}

/// Closes all but the standard three. A C library in the node, such as Kerberos's, may have had a
/// file open as this process was started, and no container must get that.
///
/// Call it first in a process, before anything owns a descriptor.
pub fn close_inherited() -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let numbers: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|number| *number > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns it. That of the listing is closed already.
        unsafe { libc::close(number) };
    }
    Ok(())
}
