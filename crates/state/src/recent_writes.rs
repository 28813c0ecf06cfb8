//! The latest administrative changes, kept so that a late copy of one never undoes a newer one.
//!
//! A call may be applied long after it was sent: a replica that received it can freeze, and pass it
//! on when it thaws. If the client has meanwhile repeated it elsewhere, the copy is known by its
//! request id. If not, it is known by the count of changes that the replica had seen.

use bytes::Bytes;
use imbl::{OrdMap, Vector};
use triply_proto::store::command::Kind;
use triply_proto::store::{RequestStamp, StoredWrite};

use crate::sequence;

const WRITES_KEPT: usize = 10_000;
// Subjects are stored, so their wording is fixed.
const HOST_LISTS: &str = "the list of excluded nodes";
const NODE_PREFIX: &str = "node ";
const LABELS: &str = "the table of labels";
const ATTRIBUTES: &str = "the table of attributes";
const HOST_ATTRIBUTES_PREFIX: &str = "the list of attributes of ";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RecentWrites {
    /// How many have ever been accepted. Invariant: `count >= order.len()`.
    count: u64,
    /// Oldest first, each with the sequence number of its stamp.
    order: Vector<(Write, u32)>,
    /// Invariant: it gives the latest sequence number of each write in `order`.
    index: OrdMap<Write, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Write {
    request_id: Bytes,
    /// One call of Hadoop's may change several nodes, each by a command of its own.
    subject: String,
}

pub(crate) enum Arrival {
    InOrder,
    /// Another copy of it has been applied, or a later try by the same client.
    Repeat,
    /// Its subject has changed since a replica received it.
    Late,
}

/// What `command` changes, if it is one that a late copy could undo.
pub(crate) fn subject_of(command: &Kind) -> Option<String> {
    match command {
        Kind::Update(update) => Some(update.request.id.to_string()),
        Kind::SetDeadline(request) => Some(format!("the deadline of {}", request.id)),
        Kind::SetTrackingUrl(request) => Some(format!("the tracking URL of {}", request.attempt)),
        Kind::UpdateNode(request) => Some(format!("{NODE_PREFIX}{}", request.id)),
        Kind::ApplyQueues(request) if !request.dry_run => Some("the queue tree".to_owned()),
        Kind::ApplySettings(_) => Some("the table of settings".to_owned()),
        Kind::Revoke(revoke) => Some(format!("the revocation of {}", revoke.name)),
        // Nodes that label themselves as they start must not get in each other's way.
        Kind::ChangeLabels(request) => Some(match &request.nodes[..] {
            [only] if request.add.is_empty() && request.remove.is_empty() => {
                format!("{NODE_PREFIX}{}", only.node)
            }
            _ => LABELS.to_owned(),
        }),
        Kind::ChangeAttributes(request) => Some(match request.hosts.first_key_value() {
            Some((host, _)) if request.hosts.len() == 1 => {
                format!("{HOST_ATTRIBUTES_PREFIX}{host}")
            }
            _ => ATTRIBUTES.to_owned(),
        }),
        Kind::SetHostLists(_) => Some(HOST_LISTS.to_owned()),
        _ => None,
    }
}

/// A change to a table can undo one to any of its rows, and the other way round. The host lists set
/// the mode of every node, and port 0 stands for every node of its host.
fn overlap(one: &str, other: &str) -> bool {
    let tables =
        [(HOST_LISTS, NODE_PREFIX), (LABELS, NODE_PREFIX), (ATTRIBUTES, HOST_ATTRIBUTES_PREFIX)];
    let covers = |table: &str, row: &str| {
        let host = table.strip_suffix(":0").filter(|host| host.starts_with(NODE_PREFIX));
        tables.iter().any(|(name, prefix)| table == *name && row.starts_with(prefix))
            || host.is_some_and(|host| row.rsplit_once(':').is_some_and(|(own, _)| own == host))
    };
    one == other || covers(one, other) || covers(other, one)
}

impl RecentWrites {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn arrival(&self, stamp: &RequestStamp, subject: &str) -> Arrival {
        let write = Write { request_id: stamp.id.clone(), subject: subject.to_owned() };
        if self.index.get(&write).is_some_and(|last| !sequence::is_newer(stamp.sequence, *last)) {
            return Arrival::Repeat;
        }
        let unseen = self.count.saturating_sub(stamp.writes_seen);
        let is_too_old_to_tell = unseen > self.order.len() as u64;
        let mut newer = self.order.iter().rev().take(unseen as usize);
        if is_too_old_to_tell || newer.any(|(newer, _)| overlap(&newer.subject, subject)) {
            Arrival::Late
        } else {
            Arrival::InOrder
        }
    }

    pub fn record(&mut self, request_id: &[u8], sequence: u32, subject: String) {
        // Copied, because decoded bytes share the buffer of their whole entry.
        let write = Write { request_id: Bytes::copy_from_slice(request_id), subject };
        self.count += 1;
        self.index.insert(write.clone(), sequence);
        self.order.push_back((write, sequence));
        if self.order.len() > WRITES_KEPT
            && let Some((oldest, sequence)) = self.order.pop_front()
            && self.index.get(&oldest) == Some(&sequence)
        {
            self.index.remove(&oldest);
        }
    }

    pub fn stored(&self) -> Vec<StoredWrite> {
        let stored = |(Write { request_id, subject }, sequence)| StoredWrite {
            request_id,
            subject,
            sequence,
        };
        self.order.iter().cloned().map(stored).collect()
    }

    pub fn restored(count: u64, writes: Vec<StoredWrite>) -> Self {
        let mut restored = Self::default();
        for write in writes {
            restored.record(&write.request_id, write.sequence, write.subject);
        }
        Self { count, ..restored }
    }
}
