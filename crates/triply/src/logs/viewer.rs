//! The receiver of an application's logs.

use triply_proto::v1::ApplicationReport;

use super::log::Log;
use crate::output;

/// How much of a log a viewer takes at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Its lines, and its unfinished last line once the file is finished.
    Everything,
    /// Its lines, but not yet an unfinished last line.
    WholeLines,
    /// Nothing for now. The follower asks again.
    Later,
    /// Nothing, for good.
    Never,
}

/// Where the follower goes on reading a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Continue,
    FromTheStart,
}

pub trait Viewer {
    fn report(&mut self, _: &ApplicationReport) {}

    fn interest(&self, _: &Log) -> Interest {
        Interest::Everything
    }

    /// The next bytes of one log.
    fn output(&mut self, log: &Log, bytes: &[u8]) -> anyhow::Result<Next>;

    /// The log is finished, and every byte of it has been given.
    fn end_of(&mut self, _: &Log) -> Next {
        Next::Continue
    }

    /// Nothing more will be learnt, so this is the last chance to take what was put off.
    fn stop_waiting(&mut self) {}

    fn note(&mut self, text: &str) {
        output::note(text);
    }
}
