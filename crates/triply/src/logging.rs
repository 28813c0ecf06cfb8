//! The log on standard error. A reader that stalls, such as journald, must not stall a daemon.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use nix::libc::PIPE_BUF;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing_subscriber::EnvFilter;

/// Past this, lines are dropped.
const BACKLOG_BYTES: usize = 64 << 20;
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Writes each line at once if the reader has room, so that a crash loses none. Otherwise the line
/// waits in memory for a thread that may block.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    output: File,
    backlog: Mutex<Backlog>,
    emptied: Condvar,
}

#[derive(Default)]
struct Backlog {
    lines: VecDeque<Vec<u8>>,
    /// Of `lines`, and of the one that is being written. The thread runs while this is above zero.
    bytes: usize,
    /// Those that were dropped or could not be written, and have yet to be reported.
    lost_lines: usize,
}

pub fn start(default_filter: &str, json: bool) -> io::Result<Log> {
    let log = Log::new(io::stderr().as_fd().try_clone_to_owned()?.into());
    let (filter, writer) = (EnvFilter::try_from_env("TRIPLY_LOG"), log.clone());
    let format = tracing_subscriber::fmt()
        .with_env_filter(filter.unwrap_or_else(|_| default_filter.into()))
        .with_writer(move || writer.clone())
        .log_internal_errors(false);
    if json {
        format.json().flatten_event(true).init();
    } else {
        format.with_ansi(io::stderr().is_terminal()).init();
    }
    Ok(log)
}

impl Log {
    fn new(output: File) -> Self {
        Self(Arc::new(Shared { output, backlog: Mutex::default(), emptied: Condvar::new() }))
    }

    /// Waits for the reader to take the backlog, unless it has stalled.
    pub fn finish(&self) {
        let Shared { backlog, emptied, .. } = &*self.0;
        let (mut backlog, mut bytes_before) = (backlog.lock(), usize::MAX);
        while (1..bytes_before).contains(&backlog.bytes) {
            bytes_before = backlog.bytes;
            emptied.wait_for(&mut backlog, STALL_TIMEOUT);
        }
    }
}

impl Shared {
    /// Whether `PIPE_BUF` bytes can be written, or refused, without a wait.
    fn is_ready(&self) -> bool {
        let mut output = [PollFd::new(self.output.as_fd(), PollFlags::POLLOUT)];
        poll(&mut output, PollTimeout::ZERO) != Ok(0)
    }

    fn drain(&self) {
        let (mut backlog, mut is_writable) = (self.backlog.lock(), false);
        while let Some(line) = backlog.lines.pop_front() {
            let write = || (&self.output).write_all(&line).is_ok();
            is_writable = MutexGuard::unlocked(&mut backlog, write);
            backlog.lost_lines += usize::from(!is_writable);
            backlog.bytes -= line.len();
        }
        if is_writable {
            report_loss(&mut backlog);
        }
        self.emptied.notify_all();
    }
}

fn report_loss(backlog: &mut MutexGuard<Backlog>) {
    let lost = mem::take(&mut backlog.lost_lines);
    if lost == 0 {
        return;
    }
    // Without the lock, since the report is itself a line of the log.
    MutexGuard::unlocked(backlog, || {
        tracing::error!("{lost} lines of this log were lost, while it could not be written");
    });
    // The report may have been lost too.
    if backlog.lost_lines > 0 {
        backlog.lost_lines += lost;
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (mut backlog, mut rest) = (self.0.backlog.lock(), line);
        while backlog.bytes == 0 && !rest.is_empty() && self.0.is_ready() {
            let (part, more) = rest.split_at(rest.len().min(PIPE_BUF));
            (&self.0.output).write_all(part).inspect_err(|_| backlog.lost_lines += 1)?;
            rest = more;
        }
        if rest.is_empty() {
            report_loss(&mut backlog);
        } else if backlog.bytes + rest.len() > BACKLOG_BYTES {
            backlog.lost_lines += 1;
        } else {
            if backlog.bytes == 0 {
                let shared = self.0.clone();
                thread::Builder::new().name("log".into()).spawn(move || shared.drain())?;
            }
            backlog.bytes += rest.len();
            backlog.lines.push_back(rest.to_vec());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn lines_that_nobody_reads_hold_up_no_writer_and_arrive_in_order() {
    let (reader, writer) = io::pipe().unwrap();
    let mut log = Log::new(std::os::fd::OwnedFd::from(writer).into());
    let lines: Vec<_> = (0..500).map(|number| format!("{number:0$}\n", 20 * number)).collect();
    lines.iter().for_each(|line| log.write_all(line.as_bytes()).unwrap());
    drop(log);
    assert!(io::read_to_string(reader).unwrap() == lines.concat());
}

#[test]
fn lines_that_a_full_disk_refuses_are_reported_once_there_is_room() {
    let mut log = Log::new(File::create("/dev/full").unwrap());
    assert!(log.write_all(b"one\n").is_err() && log.write_all(b"two\n").is_err());

    let file = tempfile::NamedTempFile::new().unwrap();
    Arc::get_mut(&mut log.0).unwrap().output = file.reopen().unwrap();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    tracing::subscriber::with_default(subscriber, || log.write_all(b"three\n").unwrap());
    log.write_all(b"four\n").unwrap();
    let text = std::fs::read_to_string(file).unwrap();
    assert_eq!(text.matches("2 lines of this log were lost").count(), 1, "{text}");
}
