//! Several logs on one standard stream.

use std::io::{self, IsTerminal};

use super::log::LogKey;
use crate::output;

/// Passes bytes on exactly, except that two logs never share a line, and that nothing can steer a
/// terminal.
pub struct Stream {
    put: fn(&[u8]) -> anyhow::Result<()>,
    terminal: bool,
    /// The log that left the last line unfinished.
    open_line: Option<LogKey>,
}

impl Stream {
    pub fn stdout() -> Self {
        Self { put: output::raw, terminal: io::stdout().is_terminal(), open_line: None }
    }

    pub fn stderr() -> Self {
        Self { put: output::raw_to_stderr, terminal: io::stderr().is_terminal(), open_line: None }
    }

    pub fn is_terminal(&self) -> bool {
        self.terminal
    }

    pub fn write(&mut self, log: LogKey, bytes: &[u8]) -> anyhow::Result<()> {
        if self.open_line.as_ref().is_some_and(|open| *open != log) {
            self.end_line()?;
        }
        self.open_line = (!bytes.ends_with(b"\n")).then_some(log);
        if !self.terminal {
            return (self.put)(bytes);
        }
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        (self.put)(output::harmless(&text).as_bytes())?;
        // The progress bar would erase an unfinished line.
        self.end_line()
    }

    pub fn end_line(&mut self) -> anyhow::Result<()> {
        self.open_line.take().map_or(Ok(()), |_| (self.put)(b"\n"))
    }
}
