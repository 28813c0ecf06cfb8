//! What the cluster remembers of its past: events, usage, and each queue's count of preemptions.
//!
//! All of it is bounded, and none of it is kept below feature level 2.

mod events;
mod kinds;
mod periods;
mod report;
mod usage;

use imbl::OrdMap;
use triply_proto::store::{Leadership, StoredHistory};

pub use self::events::{EventLog, KeptEvent};
pub use self::kinds::name_of_kind;
pub use self::periods::{DAY_MS, FIVE_MINUTES_MS, HOUR_MS};
pub use self::report::{GroupBy, UsageGroup, UsageQuery, UsageSummary};
pub use self::usage::UsageLedger;
use crate::Unreadable;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub events: EventLog,
    /// `None` until an entry has carried the cluster's clock.
    pub usage: Option<UsageLedger>,
    /// Containers, by declared queue. One that was made on demand counts under its parent.
    pub preempted_by_queue: OrdMap<String, u64>,
    /// The latest that a leader has logged.
    pub leadership: Option<Leadership>,
}

impl History {
    /// `None` while there is none, so that a snapshot of level 1 is as that level wrote it.
    pub(crate) fn stored(&self) -> Option<StoredHistory> {
        (*self != Self::default()).then(|| StoredHistory {
            events: self.events.stored(),
            usage: self.usage.as_ref().map(UsageLedger::stored),
            preempted_by_queue: self.preempted_by_queue.clone().into_iter().collect(),
            leadership: self.leadership.clone(),
        })
    }

    pub(crate) fn restored(stored: StoredHistory) -> Result<Self, Unreadable> {
        Ok(Self {
            events: EventLog::restored(stored.events)?,
            usage: stored.usage.map(UsageLedger::restored),
            preempted_by_queue: stored.preempted_by_queue.into_iter().collect(),
            leadership: stored.leadership,
        })
    }
}
