//! The state as Raft drives it.

use std::time::Instant;

use bytes::Bytes;
use triply_consensus::{Keyring, StateKey, Unreadable};
use triply_leader::{Publisher, Version};
use triply_state::{Answer, Change, Cluster, Rejection};

use super::ask_waits::AskWaits;
use super::audit::{self, AuditLog};
use super::clock::now;
use super::enforcer::Enforcer;
use super::{summary, timings};
use crate::sealing;

pub(crate) struct Machine {
    pub(super) publisher: Publisher,
    pub(super) audit_log: AuditLog,
    pub(super) keyring: Keyring,
    pub(super) enforcer: Enforcer,
    pub(super) ask_waits: AskWaits,
}

/// What became of an entry.
pub(crate) struct Outcome {
    /// The first view that shows it.
    pub version: Version,
    /// One for each command, in order.
    pub results: Vec<Result<Answer, Rejection>>,
}

pub(crate) struct Image {
    cluster: Cluster,
    key: Option<StateKey>,
}

impl triply_consensus::Machine for Machine {
    type Output = Outcome;
    type Image = Image;

    const FEATURE_LEVEL: u32 = triply_state::FEATURE_LEVEL;

    fn level_in_use(&self) -> u32 {
        self.publisher.cluster().feature_level()
    }

    fn apply(&mut self, index: u64, entry: Bytes) -> Result<Outcome, Unreadable> {
        let began = Instant::now();
        let entry = sealing::open_entry(entry, &self.keyring)?;
        let mut records = audit::records(&entry);
        let is_leading = self.publisher.is_leading();
        let time_asks = |cluster: &Cluster, changes: &[Change]| match is_leading {
            true => self.ask_waits.follow(cluster, changes, began),
            false => self.ask_waits = AskWaits::default(),
        };
        let applied = self.publisher.apply(entry, time_asks).map_err(Unreadable::format)?;
        records.retain(|record| applied.changed[record.position]);
        let cluster = self.publisher.cluster();
        self.enforcer.follow(cluster);
        let summaries: Vec<_> =
            applied.retired.iter().map(|each| summary::line(cluster, each)).collect();
        self.audit_log.write(
            cluster.raft_cluster_id().unwrap_or_default(),
            index,
            &records,
            &summaries,
        );
        timings::APPLY.observe(began.elapsed(), 1);
        Ok(Outcome { version: self.publisher.version(), results: applied.results })
    }

    fn publish(&mut self) {
        self.publisher.publish(now().steady);
    }

    fn image(&self) -> Image {
        Image { cluster: self.publisher.cluster().clone(), key: self.keyring.in_use() }
    }

    fn restore(&mut self, image: Bytes) -> Result<(), Unreadable> {
        self.publisher.restore(sealing::open_image(&image, &self.keyring)?, now().steady);
        self.enforcer.follow(self.publisher.cluster());
        Ok(())
    }
}

impl triply_consensus::Image for Image {
    fn encode(&self) -> Vec<u8> {
        match &self.key {
            Some(key) => sealing::seal_image(&self.cluster, key),
            None => self.cluster.encode(),
        }
    }
}
