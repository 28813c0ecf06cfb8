//! Why a queue refuses an application, an ask or a new configuration.

use triply_model::Refusal;

use super::path::QueuePath;

pub(super) type Verdict = Result<(), QueueRejection>;

pub(super) fn invalid(queue: &str, setting: Setting, reason: String) -> Verdict {
    Err(QueueRejection::Invalid { queue: queue.to_owned(), setting, reason })
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QueueRejection {
    /// `queue` is empty for a setting of the whole scheduler.
    #[error("{reason}")]
    Invalid { queue: String, setting: Setting, reason: String },
    #[error(
        "queue {queue} still has {applications} application(s) running, waiting or stopping, so it cannot be \
         {change}; stop it and let them finish, or move or kill them"
    )]
    InUse { queue: QueuePath, applications: u32, change: &'static str },
    #[error("there is no queue {0:?}; `triply queue list` shows those that exist")]
    Unknown(String),
    #[error("several queues are called {0:?}; give the full path, starting with `root.`")]
    Ambiguous(String),
    #[error("{0:?} cannot name a queue: {1}")]
    BadName(String, &'static str),
    #[error("{0} is a parent queue; choose one of the leaves below it")]
    NotLeaf(QueuePath),
    #[error("placement rule {rule} refuses applications of user {user} that name queue {asked:?}")]
    Refused { rule: usize, user: String, asked: String },
    #[error("queue {0} is stopped, and takes no new applications")]
    Stopped(QueuePath),
    #[error("user {user} is not on the submit ACL of queue {queue}, or of any queue above it")]
    Denied { user: String, queue: QueuePath },
    #[error("queue {queue} already has its limit of {limit} applications (maximum-applications)")]
    Full { queue: QueuePath, limit: u32 },
    #[error("user {user} already has the limit of {limit} applications in queue {queue}")]
    UserFull { user: String, queue: QueuePath, limit: u32 },
    #[error(
        "a container with {asked} {resource} is too large for queue {queue}, whose maximum \
         allocation is {limit}"
    )]
    TooLarge { queue: QueuePath, resource: String, asked: u64, limit: u64 },
    #[error("queue {queue} may not use nodes labelled {label:?} (accessible-node-labels)")]
    LabelDenied { queue: QueuePath, label: String },
}

/// The setting that is wrong. The reader of a queue file uses it to find the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    /// The queue's existence, name or place in the tree.
    Queue,
    Guarantee,
    /// The guarantees of the queue's children, together.
    ChildGuarantees,
    Maximum,
    Labels,
    Ordering,
    UserLimit,
    MasterShare,
    Lifetime,
    Preemption,
    Rules,
}

impl QueueRejection {
    /// The queue and the cause, if Hadoop would fail the application rather than refuse the call.
    pub(crate) fn refusal(&self) -> Option<(&str, Refusal)> {
        match *self {
            Self::Unknown(ref name) | Self::BadName(ref name, _) => Some((name, Refusal::Unknown)),
            Self::Ambiguous(ref name) => Some((name, Refusal::Ambiguous)),
            Self::NotLeaf(ref queue) => Some((queue.as_str(), Refusal::Parent)),
            Self::Stopped(ref queue) => Some((queue.as_str(), Refusal::Stopped)),
            Self::Full { ref queue, limit } => Some((queue.as_str(), Refusal::Full { limit })),
            Self::UserFull { ref queue, limit, .. } => {
                Some((queue.as_str(), Refusal::FullForUser { limit }))
            }
            _ => None,
        }
    }

    /// Whether the caller lacks permission, as opposed to having asked for something impossible.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Denied { .. })
    }
}
