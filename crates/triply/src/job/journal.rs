//! The master's record of which container runs which task, and how each run ended.
//!
//! It is one of the master's logs, with a line for each event. `run` follows it like any other.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Context;
use triply_client::ContainerId;

pub const FILE: &str = "tasks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Started,
    Succeeded,
    /// It failed, and has no retry left.
    Failed,
    /// It failed or was lost, and will run again.
    Abandoned,
}

impl Event {
    const ALL: [Self; 4] = [Self::Started, Self::Succeeded, Self::Failed, Self::Abandoned];

    fn word(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Abandoned => "abandoned",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub task: u32,
    pub event: Event,
    pub container: ContainerId,
}

impl Entry {
    /// Gives nothing for a line that a later version wrote, with an event of its own.
    pub fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split(' ').collect();
        let ["task", task, event, "in", container] = words[..] else { return None };
        Some(Self {
            task: task.parse().ok()?,
            event: Event::ALL.into_iter().find(|each| each.word() == event)?,
            container: container.parse().ok()?,
        })
    }
}

/// Holds no file after a failed write, so that the record is always a true beginning of the events.
pub struct Journal(Option<File>);

impl Journal {
    pub fn create() -> anyhow::Result<Self> {
        let folder = env::var_os("LOG_DIRS").context("LOG_DIRS is not set")?;
        let path = Path::new(&folder).join(FILE);
        let file =
            File::create(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(Some(file)))
    }

    pub fn record(&mut self, task: u32, event: Event, container: ContainerId) {
        let line = format!("task {task} {} in {container}\n", event.word());
        // A full log disk is no reason to fail the tasks. `run` notices that entries are missing.
        if self.0.as_mut().is_some_and(|file| file.write_all(line.as_bytes()).is_err()) {
            self.0 = None;
        }
    }
}
