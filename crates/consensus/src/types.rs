//! The types that openraft is instantiated with.

use std::any::Any;
use std::fmt;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias;
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use parking_lot::Mutex;

use crate::v1;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Command,
        R = Option<Output>,
        Node = v1::Replica,
        // One leader per term, as in the Raft paper.
        LeaderId = LeaderId<u64, FolderId>,
);

/// Raft's id for a replica, drawn at random when its data folder is made.
pub(crate) type FolderId = u64;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Entry = openraft::Entry<CommittedLeaderId<u64>, EntryPayload<Command, Membership>>;
pub(crate) type LogId = openraft::LogId<CommittedLeaderId<u64>>;
pub(crate) type Vote = openraft::Vote<LeaderId<u64, FolderId>>;
pub(crate) type Membership = openraft::Membership<FolderId, v1::Replica>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// What a machine returned. The mutex only makes it `Sync`, which openraft demands.
pub(crate) type Output = Mutex<Box<dyn Any + Send>>;

#[derive(Clone, PartialEq)]
pub(crate) enum Command {
    Machine(Bytes),
    /// Every replica takes a snapshot here, so that their digests can be compared.
    Checkpoint,
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::Checkpoint => f.write_str("checkpoint"),
        }
    }
}

/// Entries hold secrets, which must stay out of openraft's traces.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
