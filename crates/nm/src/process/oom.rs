//! Telling whether the kernel's OOM killer has struck a container, and whose limit caused it.
//!
//! A cgroup's `oom_kill` counts every kill of one of its processes, including those made because
//! the machine, or a group above, ran out of memory. Those are not the container's fault.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cgroup::{Cgroup, set};
use super::kernel::eventfd;

#[derive(Clone, Copy, PartialEq)]
pub enum OomKill {
    OwnLimit,
    NodeOutOfMemory,
}

pub enum OomWatch {
    /// v1 keeps no count of the times that a group reached its limit. It does notify that group and
    /// all those beneath it, so a notification that the parent did not get is the group's own.
    V1 {
        oom_control: PathBuf,
        parent: Notifications,
        own: Notifications,
    },
    V2 {
        events: PathBuf,
    },
}

impl OomWatch {
    /// The group must exist, and have no process yet.
    pub fn start(cgroup: &Cgroup) -> Result<Self> {
        Ok(match cgroup {
            Cgroup::V1 { memory, .. } => Self::V1 {
                oom_control: memory.join("memory.oom_control"),
                parent: Notifications::subscribe(&memory.join(".."))?,
                own: Notifications::subscribe(memory)?,
            },
            Cgroup::V2(folder) => Self::V2 { events: folder.join("memory.events") },
        })
    }

    pub fn check(&mut self) -> Option<OomKill> {
        let (kills, reached_own_limit) = match self {
            Self::V1 { oom_control, parent, own } => {
                // The kernel notifies the parent, then the group, and then kills. Reading in the
                // opposite order never shows a later step without the earlier ones.
                (read_counter(oom_control, "oom_kill"), own.total() > parent.total())
            }
            Self::V2 { events } => {
                (read_counter(events, "oom_kill"), read_counter(events, "oom") > 0)
            }
        };
        let cause = if reached_own_limit { OomKill::OwnLimit } else { OomKill::NodeOutOfMemory };
        (kills > 0).then_some(cause)
    }
}

/// The OOM notifications of one v1 group.
pub struct Notifications {
    eventfd: File,
    total: u64,
}

impl Notifications {
    fn subscribe(group: &Path) -> Result<Self> {
        let path = group.join("memory.oom_control");
        let control = File::open(&path).with_context(|| format!("cannot open {path:?}"))?;
        let eventfd = eventfd()?;
        let request = format!("{} {}", eventfd.as_raw_fd(), control.as_raw_fd());
        set(group, "cgroup.event_control", request)?;
        Ok(Self { eventfd, total: 0 })
    }

    fn total(&mut self) -> u64 {
        let mut new = [0; 8];
        // The read fails if there has been none since the last.
        if self.eventfd.read_exact(&mut new).is_ok() {
            self.total += u64::from_ne_bytes(new);
        }
        self.total
    }
}

/// One counter from a file whose lines each hold a name and a number.
fn read_counter(file: &Path, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    let mut counters = text.lines().filter_map(|line| line.split_once(' '));
    counters.find(|(key, _)| *key == name).and_then(|(_, count)| count.parse().ok()).unwrap_or(0)
}
