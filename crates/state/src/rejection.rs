//! Why a command was refused.

use triply_model::limits::{self, REMARK_BYTES};
use triply_model::{ApplicationId, AttemptId, CallError, ErrorKind, NodeId, Resources};
use triply_proto::store::ApplicationState;

use crate::QueueRejection;

/// An ordinary result of `apply`. A rejected command has changed nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("the cluster has not started yet")]
    NotBegun,
    #[error(
        "{what} needs feature level {needed}, and the cluster is at {actual}; upgrade every replica, and see that `triply raft members` reaches them all"
    )]
    NeedsLevel { what: &'static str, needed: u32, actual: u32 },
    #[error(
        "{0} has changed since this call was sent; look at it, and repeat the call if it is still wanted"
    )]
    Superseded(String),
    #[error("{0} is not known; it was never submitted, or has left the history")]
    UnknownApplication(ApplicationId),
    #[error("{0} is not known; the application has had no such attempt")]
    UnknownAttempt(AttemptId),
    #[error("{0} was not issued by this cluster, or has been used; ask for a new application id")]
    UnissuedId(ApplicationId),
    #[error("{0} has already ended as {1}")]
    ApplicationOver(ApplicationId, ApplicationState),
    #[error("{0} is over; its ApplicationMaster should exit")]
    AttemptOver(AttemptId),
    #[error("the ApplicationMaster of {0} must register first")]
    NotRegistered(AttemptId),
    /// In Hadoop's words, which its `AMRMClientRelayer` matches.
    #[error("Application Master is already registered : {0}")]
    AlreadyRegistered(ApplicationId),
    #[error("{user} may not {action} {id}, which belongs to {owner}")]
    Denied { user: String, action: &'static str, id: ApplicationId, owner: String },
    #[error("the certificate or token of {0} has been revoked; ask an administrator for a new one")]
    Revoked(String),
    #[error("a container of {wanted} can never be granted: {holder} is {limit}; ask for less")]
    ImpossibleSize { wanted: Box<Resources>, limit: Box<Resources>, holder: &'static str },
    #[error(
        "no node has the label {0:?}, and the queue's settings do not name it; `triply node list` shows the labels"
    )]
    UnknownLabel(String),
    #[error("{what} takes {size}, and the limit is {limit}; {remedy}")]
    TooLarge { what: &'static str, size: usize, limit: usize, remedy: &'static str },
    #[error("the cluster is full: it holds its limit of {limit} {what}; try again later")]
    Full { what: &'static str, limit: usize },
    #[error(
        "this user may have {share} {what}, and the rest is kept for others; try again when some of its applications have ended"
    )]
    ShareFull { what: &'static str, share: usize },
    #[error("{0}")]
    Malformed(String),
    #[error("node {0} is not known; `triply node list` shows those that are")]
    UnknownNode(NodeId),
    #[error(
        "node {0} is still in touch; stop it first, or wait for `node_expiry` if it was killed"
    )]
    NodeNotGone(NodeId),
    #[error("node {0} ran containers of {1}; forget it once that application has ended")]
    NodeStillNeeded(NodeId, ApplicationId),
    #[error(
        "node {node} belongs to {owner}; give this one another address, or stop that one and start this on an empty data folder"
    )]
    NodeTaken { node: NodeId, owner: String },
    #[error("the queues are at revision {actual}, not {expected}; look at them and apply again")]
    QueuesChanged { expected: u64, actual: u64 },
    #[error(transparent)]
    Queue(#[from] QueueRejection),
}

impl From<Rejection> for CallError {
    fn from(rejection: Rejection) -> Self {
        // The message travels in a header, and may quote what the caller sent.
        let mut message = rejection.to_string();
        limits::cut(&mut message, REMARK_BYTES / 2);
        Self::new(rejection.kind(), message)
    }
}

impl Rejection {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NotBegun => ErrorKind::Unavailable,
            Self::UnknownApplication(_) => ErrorKind::UnknownApplication,
            Self::AttemptOver(_) | Self::UnknownAttempt(_) => ErrorKind::AttemptOver,
            Self::UnknownNode(_) => ErrorKind::NotFound,
            Self::NodeNotGone(_) | Self::NodeStillNeeded(..) => ErrorKind::NotPossibleNow,
            Self::ApplicationOver(..) => ErrorKind::ApplicationOver,
            Self::NotRegistered(_) => ErrorKind::NotRegistered,
            Self::NeedsLevel { .. } => ErrorKind::NotPossibleNow,
            Self::Denied { .. }
            | Self::Revoked(_)
            | Self::NodeTaken { .. }
            | Self::Queue(QueueRejection::Denied { .. }) => ErrorKind::Denied,
            Self::Full { .. } | Self::ShareFull { .. } => ErrorKind::Overloaded,
            Self::QueuesChanged { .. } | Self::Superseded(_) => ErrorKind::Superseded,
            Self::ImpossibleSize { .. } | Self::Queue(QueueRejection::TooLarge { .. }) => {
                ErrorKind::ImpossibleSize
            }
            Self::UnknownLabel(_) | Self::Queue(QueueRejection::LabelDenied { .. }) => {
                ErrorKind::BadLabel
            }
            Self::AlreadyRegistered(_)
            | Self::UnissuedId(_)
            | Self::TooLarge { .. }
            | Self::Malformed(_)
            | Self::Queue(_) => ErrorKind::Invalid,
        }
    }

    pub(crate) fn unless_within(
        what: &'static str,
        size: usize,
        limit: usize,
        remedy: &'static str,
    ) -> Result<(), Self> {
        if size > limit { Err(Self::TooLarge { what, size, limit, remedy }) } else { Ok(()) }
    }
}
