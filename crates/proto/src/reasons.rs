//! A reason, to and from its stored form.

use triply_model::{Exit, Reason, Refusal};

use crate::store;
use crate::store::reason::Kind;

impl store::Reason {
    /// The `diagnostics` and `reason` fields of a record. Text goes where level 1 keeps it.
    pub fn split(reason: Reason) -> (String, Option<Self>) {
        match reason {
            Reason::Text(text) => (text, None),
            reason => (String::new(), Some(reason.into())),
        }
    }

    /// Undoes [`Self::split`].
    pub fn join(diagnostics: String, reason: Option<Self>) -> Reason {
        reason.map_or(Reason::Text(diagnostics), Reason::from)
    }
}

impl From<Reason> for store::Reason {
    fn from(reason: Reason) -> Self {
        let of = |kind: Kind| Self { kind: kind.into(), ..Self::default() };
        let nested = |cause: Reason| Some(Box::new(cause.into()));
        match reason {
            Reason::Text(text) => Self { text, ..of(Kind::Text) },
            Reason::Released => of(Kind::Released),
            Reason::Preempted => of(Kind::Preempted),
            Reason::GrantExpired => of(Kind::GrantExpired),
            Reason::AttemptOver => of(Kind::AttemptOver),
            Reason::ApplicationOver => of(Kind::ApplicationOver),
            Reason::NodeDecommissioning => of(Kind::NodeDecommissioning),
            Reason::NodeShutDown => of(Kind::NodeShutDown),
            Reason::NodeExpired => of(Kind::NodeExpired),
            Reason::NodeLostRecord => of(Kind::NodeLostRecord),
            Reason::NodeGivenUpInRestore => of(Kind::NodeGivenUpInRestore),
            Reason::NoLongerReported => of(Kind::NoLongerReported),
            Reason::Orphaned => of(Kind::Orphaned),
            Reason::MasterExpired => of(Kind::MasterExpired),
            Reason::ClusterRestored => of(Kind::ClusterRestored),
            Reason::NodeUnhealthy { report } => Self { text: report, ..of(Kind::NodeUnhealthy) },
            Reason::MasterExited(exit) => {
                Self { status: exit.status, cause: nested(exit.reason), ..of(Kind::MasterExited) }
            }
            Reason::Killed { user, comment } => Self { user, text: comment, ..of(Kind::Killed) },
            Reason::FailedByUser { user } => Self { user, ..of(Kind::FailedByUser) },
            Reason::Refused { queue, why } => {
                let (kind, allowed) = match why {
                    Refusal::Unknown => (Kind::UnknownQueue, 0),
                    Refusal::Ambiguous => (Kind::AmbiguousQueue, 0),
                    Refusal::Parent => (Kind::ParentQueue, 0),
                    Refusal::Stopped => (Kind::StoppedQueue, 0),
                    Refusal::Full { limit } => (Kind::FullQueue, limit),
                    Refusal::FullForUser { limit } => (Kind::FullQueueForUser, limit),
                };
                Self { text: queue, allowed, ..of(kind) }
            }
            Reason::LifetimeOver { seconds } => Self { seconds, ..of(Kind::LifetimeOver) },
            Reason::TooManyFailures { attempt, failures, allowed, last } => Self {
                attempt: Some(attempt.into()),
                count: failures,
                allowed,
                cause: nested(*last),
                ..of(Kind::TooManyFailures)
            },
            Reason::TooManyShortAttempts { attempt, count, minutes, last } => Self {
                attempt: Some(attempt.into()),
                count,
                seconds: u64::from(minutes) * 60,
                cause: nested(*last),
                ..of(Kind::TooManyShortAttempts)
            },
        }
    }
}

impl From<store::Reason> for Reason {
    fn from(stored: store::Reason) -> Self {
        let kind = stored.kind();
        let store::Reason { kind: _, text, user, status, attempt, count, allowed, seconds, cause } =
            stored;
        let attempt = attempt.unwrap_or_default().into();
        let cause = cause.map_or(Self::NONE, |cause| Self::from(*cause));
        match kind {
            Kind::Text => Self::Text(text),
            Kind::Released => Self::Released,
            Kind::Preempted => Self::Preempted,
            Kind::GrantExpired => Self::GrantExpired,
            Kind::AttemptOver => Self::AttemptOver,
            Kind::ApplicationOver => Self::ApplicationOver,
            Kind::NodeDecommissioning => Self::NodeDecommissioning,
            Kind::NodeShutDown => Self::NodeShutDown,
            Kind::NodeExpired => Self::NodeExpired,
            Kind::NodeLostRecord => Self::NodeLostRecord,
            Kind::NodeGivenUpInRestore => Self::NodeGivenUpInRestore,
            Kind::NoLongerReported => Self::NoLongerReported,
            Kind::Orphaned => Self::Orphaned,
            Kind::MasterExpired => Self::MasterExpired,
            Kind::ClusterRestored => Self::ClusterRestored,
            Kind::NodeUnhealthy => Self::NodeUnhealthy { report: text },
            Kind::MasterExited => Self::MasterExited(Box::new(Exit::new(status, cause))),
            Kind::Killed => Self::Killed { user, comment: text },
            Kind::FailedByUser => Self::FailedByUser { user },
            Kind::UnknownQueue => Self::Refused { queue: text, why: Refusal::Unknown },
            Kind::AmbiguousQueue => Self::Refused { queue: text, why: Refusal::Ambiguous },
            Kind::ParentQueue => Self::Refused { queue: text, why: Refusal::Parent },
            Kind::StoppedQueue => Self::Refused { queue: text, why: Refusal::Stopped },
            Kind::FullQueue => Self::Refused { queue: text, why: Refusal::Full { limit: allowed } },
            Kind::FullQueueForUser => {
                Self::Refused { queue: text, why: Refusal::FullForUser { limit: allowed } }
            }
            Kind::LifetimeOver => Self::LifetimeOver { seconds },
            Kind::TooManyFailures => {
                Self::TooManyFailures { attempt, failures: count, allowed, last: Box::new(cause) }
            }
            Kind::TooManyShortAttempts => {
                let minutes = (seconds / 60) as u32;
                Self::TooManyShortAttempts { attempt, count, minutes, last: Box::new(cause) }
            }
        }
    }
}
