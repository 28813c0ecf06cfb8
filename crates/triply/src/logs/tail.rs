//! Reading one growing log, as `tail -F` does.

use bytes::Bytes;
use parking_lot::Mutex;

use super::log::Log;
use super::source::Source;
use super::viewer::{Interest, Next, Viewer};

/// Each read begins this far back, to check that the file still holds what was read before. Its
/// size alone would not show a file that was truncated, and has grown again since.
const OVERLAP_BYTES: usize = 128;

/// The place that a follower has reached in one log.
#[derive(Default)]
pub struct Tail {
    offset: u64,
    /// The last bytes before `offset`.
    overlap: Vec<u8>,
    largest_size: u64,
    /// The size and the modification time at which every whole line had been given.
    examined: Option<(u64, u64)>,
    done: bool,
}

/// The file no longer holds what it held, so some of it may never have been read.
#[derive(Debug, thiserror::Error)]
#[error("was truncated or replaced while it was being read")]
pub struct Rewritten;

impl Tail {
    pub fn at(offset: u64) -> Self {
        Self { offset, largest_size: offset, ..Self::default() }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Passes over what the node has moved to the archive. Says whether any of that was unread.
    pub fn skip_to(&mut self, start: u64) -> bool {
        let readable = self.offset.saturating_sub(start).min(self.overlap.len() as u64);
        self.overlap.drain(..self.overlap.len() - readable as usize);
        let was_unread = self.offset < start;
        self.offset = self.offset.max(start);
        was_unread
    }

    /// Whether the viewer has had all that it will ever take.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Gives the viewer what is new in `log`. With `last_time`, a file that is still open is given
    /// to its present end. The errors are [`Rewritten`], a node's status, and the viewer's own.
    pub async fn advance(
        &mut self,
        source: &Source,
        log: &Log,
        last_time: bool,
        viewer: &Mutex<&mut impl Viewer>,
    ) -> anyhow::Result<()> {
        if log.size < self.largest_size {
            return Err(Rewritten.into());
        }
        self.largest_size = log.size;
        let version = Some((log.size, log.modified_ms));
        while !self.done {
            let interest = viewer.lock().interest(log);
            let to_the_end = interest == Interest::Everything && (log.finished || last_time);
            match interest {
                Interest::Never => self.finish(),
                Interest::Later => break,
                _ if self.examined == version && !to_the_end => break,
                _ => {
                    let data = self.read(source, log).await?;
                    let mut viewer = viewer.lock();
                    // Another node's logs may have changed the viewer's mind during the read.
                    if viewer.interest(log) == interest {
                        self.give(&data, log, to_the_end, &mut **viewer)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The next bytes after `offset`.
    async fn read(&self, source: &Source, log: &Log) -> anyhow::Result<Bytes> {
        let data = source.read(log, self.offset - self.overlap.len() as u64..log.size).await?;
        let ends_early = data.len() == self.overlap.len() && self.offset < log.size;
        if ends_early || !data.starts_with(&self.overlap) {
            return Err(Rewritten.into());
        }
        Ok(data.slice(self.overlap.len()..))
    }

    fn give(
        &mut self,
        data: &[u8],
        log: &Log,
        to_the_end: bool,
        viewer: &mut impl Viewer,
    ) -> anyhow::Result<()> {
        let is_last = self.offset + data.len() as u64 == log.size;
        let length = match data.iter().rposition(|&byte| byte == b'\n') {
            _ if is_last && to_the_end => data.len(),
            Some(newline) => newline + 1,
            // An unfinished line waits, so that lines of different logs stay whole.
            None if is_last => 0,
            // A line that is longer than one read is given in pieces.
            None => data.len(),
        };
        let given = &data[..length];
        let mut next = if given.is_empty() { Next::Continue } else { viewer.output(log, given)? };
        if next == Next::Continue && is_last && to_the_end && log.finished {
            next = viewer.end_of(log);
        }
        if next == Next::FromTheStart {
            *self = Self::default();
            return Ok(());
        }
        self.offset += length as u64;
        self.overlap.extend(&given[length.saturating_sub(OVERLAP_BYTES)..]);
        self.overlap.drain(..self.overlap.len().saturating_sub(OVERLAP_BYTES));
        if is_last && to_the_end {
            self.finish();
        } else if is_last {
            self.examined = Some((log.size, log.modified_ms));
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.done = true;
        self.overlap = Vec::new();
    }
}
