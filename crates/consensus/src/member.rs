//! A cluster's members, and the rules for their names and addresses.

use tonic::Status;

use crate::types::{FolderId, Membership};
use crate::v1;

/// A member further behind than this many entries is still catching up.
pub(crate) const MAX_LAG: u64 = 1000;

const MAX_MEMBERS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub peer_address: String,
    pub api_address: String,
    pub voter: bool,
}

/// The members, sorted by name. In the middle of a replacement two share a name, and only the
/// newcomer, which is the one without a vote, is listed.
pub(crate) fn members_of(membership: &Membership) -> Vec<(FolderId, Member)> {
    let mut members: Vec<_> = membership
        .nodes()
        .map(|(&id, replica)| {
            let member = Member {
                name: replica.name.clone(),
                peer_address: replica.peer_address.clone(),
                api_address: replica.api_address.clone(),
                voter: membership.voter_ids().any(|voter| voter == id),
            };
            (id, member)
        })
        .collect();
    members.sort_by(|(_, a), (_, b)| (&a.name, a.voter).cmp(&(&b.name, b.voter)));
    members.dedup_by(|(_, a), (_, b)| a.name == b.name);
    members
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if (1..=63).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(format!("{name:?} cannot name a replica: use 1 to 63 letters, digits, '-', '_' or '.'"))
}

/// Checks that these replicas can be members of one cluster.
pub(crate) fn check_together(replicas: &[&v1::Replica]) -> Result<(), Status> {
    if replicas.len() > MAX_MEMBERS {
        return Err(Status::invalid_argument(format!("a cluster has up to {MAX_MEMBERS} members")));
    }
    for (place, replica) in replicas.iter().enumerate() {
        let name = &replica.name;
        check_name(name).map_err(Status::invalid_argument)?;
        for other in &replicas[..place] {
            let clash = if other.name == *name {
                format!("two replicas are named {name}; rename one")
            } else if other.peer_address == replica.peer_address {
                format!("{} and {name} both claim {}", other.name, other.peer_address)
            } else if other.folder_id == replica.folder_id {
                format!("{name} has a copy of the data folder of {}; empty it", other.name)
            } else {
                continue;
            };
            return Err(Status::failed_precondition(clash));
        }
    }
    Ok(())
}

/// A new cluster's id. It is derived from the founders, so that two bootstraps of the same replicas
/// cannot disagree.
pub(crate) fn founding_id<'a>(founders: impl IntoIterator<Item = &'a v1::Replica>) -> u64 {
    founders.into_iter().fold(0, |id, founder| id ^ founder.folder_id.rotate_left(32))
}

pub(crate) fn unknown_member<'a>(name: &str, members: impl Iterator<Item = &'a str>) -> String {
    format!("no member is named {name:?}; the members are {}", Vec::from_iter(members).join(", "))
}
