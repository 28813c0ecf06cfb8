//! The state as Raft drives it.

use bytes::Bytes;
use prost::Message;
use triply_consensus::Unreadable;
use triply_leader::{Publisher, Version};
use triply_proto::store::Entry;
use triply_state::{Answer, Cluster, Rejection};

use super::audit::{self, AuditLog};
use super::clock::now;

pub(crate) struct Machine {
    pub(super) publisher: Publisher,
    pub(super) audit_log: AuditLog,
}

/// What became of an entry.
pub(crate) struct Outcome {
    /// The first view that shows it.
    pub version: Version,
    /// One for each command, in order.
    pub results: Vec<Result<Answer, Rejection>>,
}

pub(crate) struct Image(Cluster);

impl triply_consensus::Machine for Machine {
    type Output = Outcome;
    type Image = Image;

    const FEATURE_LEVEL: u32 = triply_state::FEATURE_LEVEL;

    fn apply(&mut self, index: u64, entry: Bytes) -> Result<Outcome, Unreadable> {
        let entry = Entry::decode(entry).map_err(unreadable)?;
        let mut records = audit::records(&entry);
        let applied = self.publisher.apply(entry, now().steady).map_err(unreadable)?;
        records.retain(|record| applied.changed[record.position]);
        let cluster_id = self.publisher.cluster().raft_cluster_id().unwrap_or_default();
        self.audit_log.write(cluster_id, index, &records);
        Ok(Outcome { version: self.publisher.version(), results: applied.results })
    }

    fn image(&self) -> Image {
        Image(self.publisher.cluster().clone())
    }

    fn restore(&mut self, image: Bytes) -> Result<(), Unreadable> {
        self.publisher.restore(Cluster::decode(&image).map_err(unreadable)?, now().steady);
        Ok(())
    }
}

impl triply_consensus::Image for Image {
    fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }
}

fn unreadable(cause: impl ToString) -> Unreadable {
    Unreadable(cause.to_string())
}
