//! Why a container, an attempt or an application ended. The state keeps the facts, and the words
//! are chosen when somebody asks, so that new words change no replica's digest.

use std::fmt;

use crate::exit_status;
use crate::ids::AttemptId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The words of a node or a master. Below feature level 2 every reason is stored like this.
    Text(String),

    // Of a container:
    Released,
    Preempted,
    GrantExpired,
    AttemptOver,
    ApplicationOver,
    NodeDecommissioning,
    NodeUnhealthy {
        report: String,
    },
    NodeShutDown,
    NodeExpired,
    NodeLostRecord,
    NodeGivenUpInRestore,
    NoLongerReported,
    Orphaned,

    // Of an attempt:
    MasterExited(Box<Exit>),
    MasterExpired,
    ClusterRestored,
    FailedByUser {
        user: String,
    },

    // Of an application:
    Killed {
        user: String,
        comment: String,
    },
    LifetimeOver {
        seconds: u64,
    },
    TooManyFailures {
        attempt: AttemptId,
        failures: u32,
        allowed: u32,
        last: Box<Reason>,
    },
    TooManyShortAttempts {
        attempt: AttemptId,
        count: u32,
        minutes: u32,
        last: Box<Reason>,
    },
    Refused {
        queue: String,
        why: Refusal,
    },
}

/// Why a queue did not take an application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Unknown,
    Ambiguous,
    Parent,
    Stopped,
    Full { limit: u32 },
    FullForUser { limit: u32 },
}

impl Refusal {
    /// With the phrases of Hadoop's `CapacityScheduler`, which people search for.
    fn words(self, queue: &str) -> String {
        match self {
            Self::Unknown => format!(
                "Submitted to unknown queue: {queue}. `triply queue list` shows those that exist."
            ),
            Self::Ambiguous => format!(
                "Submitted to ambiguous queue: {queue}. Give the full path, starting with `root.`."
            ),
            Self::Parent => {
                format!("Submitted to non-leaf queue: {queue}. Choose one of the leaves below it.")
            }
            Self::Stopped => format!("Queue {queue} is STOPPED, and takes no new applications."),
            Self::Full { limit } => {
                format!("Queue {queue} already has {limit} applications, which is its limit.")
            }
            Self::FullForUser { limit } => format!(
                "Queue {queue} already has {limit} applications from this user, which is the limit."
            ),
        }
    }
}

/// How a container ended, or is to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The process's own, or one of [`exit_status`].
    pub status: i32,
    pub reason: Reason,
}

impl Exit {
    pub fn new(status: i32, reason: Reason) -> Self {
        Self { status, reason }
    }

    pub fn is_blameless(&self) -> bool {
        exit_status::is_blameless(self.status)
    }
}

impl Reason {
    /// No reason was given.
    pub const NONE: Self = Self::Text(String::new());

    /// What `apply` stores below feature level 2. These words are part of that level's format, so
    /// they never change: give a reason better words in `Display`.
    pub fn level_1_text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Released => "Released by the application.".into(),
            Self::Preempted => "Preempted, to give another queue its share.".into(),
            Self::GrantExpired => "Expired: it was granted, but never launched.".into(),
            Self::AttemptOver => "Its attempt is over.".into(),
            Self::ApplicationOver => "The application is over.".into(),
            Self::NodeDecommissioning => "Its node is being decommissioned.".into(),
            Self::NodeUnhealthy { report } => format!("Lost: its node is unhealthy. {report}"),
            Self::NodeShutDown => "Lost: the node was shut down.".into(),
            Self::NodeExpired => "Lost: the node was silent for too long.".into(),
            Self::NodeLostRecord => {
                "Lost: the node restarted without its record of containers.".into()
            }
            Self::NodeGivenUpInRestore => "Lost: the cluster was restored or recovered.".into(),
            Self::NoLongerReported => "Lost: its node no longer reports it.".into(),
            Self::Orphaned => "The cluster had given this container up.".into(),
            Self::MasterExited(exit) => {
                let (status, cause) = (exit.status, exit.reason.level_1_text());
                let text = format!(
                    "its ApplicationMaster exited with status {status} before unregistering. {cause}"
                );
                text.trim_end().to_owned()
            }
            Self::MasterExpired => concat!(
                "its ApplicationMaster was silent for too long (`cluster.master_expiry`, or ",
                "`cluster.stock_expiry` for Hadoop's client and before it registers)."
            )
            .into(),
            Self::ClusterRestored => "the cluster was restored or recovered".into(),
            Self::FailedByUser { user } => format!("Attempt failed by user {user}."),
            Self::Refused { queue, why } => why.words(queue),
            Self::Killed { user, comment } if comment.is_empty() => format!("Killed by {user}."),
            Self::Killed { user, comment } => format!("Killed by {user}: {comment}"),
            Self::LifetimeOver { seconds } => {
                format!("Killed at the end of its lifetime of {seconds} s.")
            }
            Self::TooManyFailures { attempt, failures, allowed, last } => format!(
                "{attempt} failed, which is failure {failures} of {allowed} allowed: {}",
                last.level_1_text()
            ),
            Self::TooManyShortAttempts { attempt, count, minutes, last } => format!(
                "{attempt} failed, and none of the last {count} attempts ran for {minutes} minutes: {}",
                last.level_1_text()
            ),
        }
    }
}

/// The words that users read. So far they are those of level 1.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.level_1_text())
    }
}
