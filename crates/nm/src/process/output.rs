//! A container's standard output and error, on their way to its log folder.
//!
//! The container gets pipes, and not the log files themselves. `echo > /dev/stderr` opens the
//! stream again with `O_TRUNC`, which would empty a file but does nothing to a pipe.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::account::Account;

pub struct Stream {
    reader: PipeReader,
    /// Kept open, so that the pipe stays quiet in `poll` once the container has closed its end.
    writer: PipeWriter,
    log: File,
    path: PathBuf,
}

impl Stream {
    /// The caller must have the container's rights. A pipe belongs to the account that made it,
    /// and no other may open it through `/dev/stdout`.
    pub fn create(log_folder: &Path, name: &str) -> Result<Self> {
        let path = log_folder.join(name);
        // A YARN command usually redirects to this same file, and then nothing uses the pipe.
        // An earlier run of the container may have left a FIFO in its place, which must not block.
        let flags = OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW;
        let log = File::options().append(true).create(true).custom_flags(flags.bits()).open(&path);
        let log = log.with_context(|| format!("cannot make {path:?}"))?;
        let (reader, writer) = io::pipe().context("cannot make a pipe")?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { reader, writer, log, path })
    }

    /// The end for the container.
    pub fn writer(&self) -> io::Result<PipeWriter> {
        self.writer.try_clone()
    }

    /// Moves all that is in the pipe now to the log, without waiting for more.
    pub fn copy_to_log(&mut self, account: &Account) -> Result<()> {
        // Without a bound, a fast writer could keep the supervisor here for ever.
        let capacity = fcntl(&self.reader, FcntlArg::F_GETPIPE_SZ)?.try_into()?;
        let mut data = Vec::new();
        if let Err(error) = (&self.reader).take(capacity).read_to_end(&mut data)
            && error.kind() != ErrorKind::WouldBlock
        {
            return Err(error.into());
        }
        if data.is_empty() {
            return Ok(());
        }
        // Root's writes would pass the user's quota, and use the blocks that a disk reserves.
        account.act(|| {
            self.log.write_all(&data).with_context(|| format!("cannot write {:?}", self.path))
        })
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
