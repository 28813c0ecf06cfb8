//! From the members' own reports to a verdict on each, and on the cluster.

use std::time::Instant;

use triply_text::ByteSize;

use crate::keyring::KeyId;
use crate::member::{MAX_LAG, Member};
use crate::v1::{MemberStatus, Members, Report, Role, SnapshotSummary};

const LOW_DISK: ByteSize = ByteSize::mib(256);

/// What a survey found out about one member.
#[derive(Clone)]
pub(crate) struct Observation {
    /// Its report, or why there is none.
    pub report: Result<Report, String>,
    pub last_contact: Option<Instant>,
}

pub(crate) fn assess(members: Vec<(Member, Observation)>) -> Vec<MemberStatus> {
    let reports: Vec<_> = members.iter().filter_map(|(_, seen)| seen.report.clone().ok()).collect();
    members.into_iter().map(|(member, seen)| assess_one(member, seen, &reports)).collect()
}

fn assess_one(member: Member, seen: Observation, all: &[Report]) -> MemberStatus {
    let Member { name, peer_address, api_address, voter } = member;
    let last_contact_ms = seen.last_contact.map(|at| at.elapsed().as_millis() as u64);
    let known =
        MemberStatus { name, peer_address, api_address, voter, last_contact_ms, ..<_>::default() };
    let report = match seen.report {
        Ok(report) => report,
        Err(problem) => return MemberStatus { problem, ..known },
    };
    let applied = |report: &Report| report.applied_index.map_or(0, |index| index + 1);
    let lag = all.iter().map(applied).max().unwrap_or(0).saturating_sub(applied(&report));
    let deposed = all.iter().any(|other| other.role() == Role::Leader && other.term > report.term);
    let role = match report.role() {
        _ if !voter => Role::Observer,
        Role::Leader if deposed => Role::Candidate,
        // It has yet to hear of its promotion.
        Role::Observer => Role::Follower,
        role => role,
    };
    let diverged = report.snapshot.filter(|snapshot| is_outvoted(snapshot, all));
    let low_disk = report.free_disk_bytes.filter(|&free| free < LOW_DISK.0);
    let in_use =
        all.iter().filter_map(|other| Some((other.applied_index, other.key_in_use?))).max();
    let lost_key = in_use.map(|(_, key)| key).filter(|key| !report.keys.contains(key));
    let problem = match (diverged, low_disk) {
        (Some(SnapshotSummary { index, .. }), _) => format!(
            "its state at index {index} differs from other members'. Stop it, move its data \
             folder aside, start it, and run `triply raft replace {}`",
            known.name
        ),
        (_, Some(free)) => format!("only {} MiB free on its disk; it stops when full", free >> 20),
        _ if lost_key.is_some() => format!(
            "its `state.key` lacks key {}, so it would not start again; copy that file from \
             another replica",
            KeyId(lost_key.unwrap_or_default())
        ),
        _ if lag > MAX_LAG => format!("catching up, {lag} entries behind"),
        _ => String::new(),
    };
    let (role, diverged) = (role.into(), diverged.is_some());
    MemberStatus { role, report: Some(report), lag: Some(lag), diverged, problem, ..known }
}

/// Whether `mine` lacks a majority among the snapshots at its index.
fn is_outvoted(mine: &SnapshotSummary, all: &[Report]) -> bool {
    let snapshots = all.iter().filter_map(|report| report.snapshot);
    let comparable = snapshots.filter(|other| other.index == mine.index);
    let (same, different): (Vec<_>, Vec<_>) = comparable.partition(|s| s.digest == mine.digest);
    same.len() <= different.len()
}

impl Members {
    pub fn leader(&self) -> Option<&MemberStatus> {
        self.members.iter().find(|member| member.role() == Role::Leader)
    }

    pub fn named(&self, name: &str) -> Option<&MemberStatus> {
        self.members.iter().find(|member| member.name == name)
    }

    pub fn voters(&self) -> usize {
        self.members.iter().filter(|member| member.voter).count()
    }

    pub fn reachable_voters(&self) -> usize {
        self.members.iter().filter(|member| member.voter && member.report.is_some()).count()
    }

    /// How many more voters can fail before writes stop; `None` if too many have already.
    pub fn spare_voters(&self) -> Option<usize> {
        self.reachable_voters().checked_sub(self.voters() / 2 + 1)
    }
}
