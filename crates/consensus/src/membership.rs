//! Founding the cluster and changing its members. Every change can be run again after an
//! interruption, and none is made that would cost the quorum.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;
use tokio::sync::MutexGuard;
use tonic::Status;

use crate::leadership::members_of;
use crate::node::Node;
use crate::types::FolderId;
use crate::{Member, Unavailable, v1};

/// A member further behind than this many entries is still catching up.
pub(crate) const MAX_LAG: u64 = 1000;

const MAX_MEMBERS: usize = 16;

type Change = ChangeMembers<FolderId, v1::Replica>;

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if (1..=63).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(format!("{name:?} cannot name a replica: use 1 to 63 letters, digits, '-', '_' or '.'"))
}

/// Derived from the founders, so that two bootstraps of the same replicas cannot disagree.
pub(crate) fn founding_id<'a>(founders: impl IntoIterator<Item = &'a v1::Replica>) -> u64 {
    founders.into_iter().fold(0, |id, founder| id ^ founder.folder_id.rotate_left(32))
}

/// Checks replicas that are to be members together.
fn check_together(replicas: &[&v1::Replica]) -> Result<(), Status> {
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

impl Node {
    pub async fn bootstrap(&self, founders: Vec<v1::Replica>) -> Result<(), Status> {
        check_together(&founders.iter().collect::<Vec<_>>())?;
        if !founders.contains(&self.me) {
            return Err(Status::invalid_argument(format!("{} is not on the list", self.me.name)));
        }
        self.join(founding_id(&founders))?;
        // The others join when the first request for a vote reaches them.
        let founders: BTreeMap<_, _> =
            founders.into_iter().map(|founder| (founder.folder_id, founder)).collect();
        match self.raft.initialize(founders).await {
            Err(error) if error.fatal().is_some() => Err(Status::unavailable(error.to_string())),
            // Any other refusal means that this same cluster has begun already.
            _ => Ok(()),
        }
    }

    /// Binds an unclaimed data folder to a cluster, or checks that it is bound to that one.
    pub fn join(&self, cluster_id: u64) -> Result<(), Status> {
        let record = &self.folder.record;
        let joined = match record.cluster_id() {
            Some(joined) => joined,
            None => record
                .update(|record| *record.cluster_id.get_or_insert(cluster_id))
                .map_err(|error| Status::unavailable(self.halt.file(error).to_string()))?,
        };
        if joined == cluster_id {
            return Ok(());
        }
        let name = &self.me.name;
        Err(Status::failed_precondition(format!("{name} belongs to another cluster")))
    }

    /// Admits an observer; with `replace`, in the place of the member that has its name. A member
    /// that has moved with its data folder only has its addresses changed.
    pub async fn add(&self, newcomer: v1::Replica, replace: bool) -> Result<(), Status> {
        let _changing = self.begin_change().await?;
        let name = newcomer.name.clone();
        let outgoing = match self.member(&name) {
            Ok((id, _)) if id == newcomer.folder_id => return self.relocate(newcomer).await,
            Ok(member) if replace => Some(member),
            Ok(_) => {
                let remedy = format!("run `triply raft replace {name}` to put this in its place");
                return Err(Status::already_exists(format!("{name} is a member; {remedy}")));
            }
            Err(unknown) if replace => return Err(unknown),
            Err(_) => None,
        };
        let membership = self.membership();
        let staying = membership.nodes().map(|(_, replica)| replica).filter(|r| r.name != name);
        check_together(&staying.chain([&newcomer]).collect::<Vec<_>>())?;
        let mut changes = Vec::new();
        if let Some((id, member)) = outgoing {
            changes.push(self.removal(id, &member).await?);
        }
        self.ask(&newcomer).await.map_err(|why| {
            Status::failed_precondition(format!("{} cannot reach {name}: {why}", self.me.name))
        })?;
        changes.push(Change::AddNodes([(newcomer.folder_id, newcomer)].into()));
        self.change(Change::Batch(changes)).await
    }

    pub async fn promote(&self, name: &str) -> Result<(), Status> {
        let _changing = self.begin_change().await?;
        let (id, member) = self.member(name)?;
        if member.voter {
            return Ok(());
        }
        let refuse = |why| Status::failed_precondition(format!("{name} cannot vote yet: {why}"));
        self.fitness(id).await.map_err(refuse)?;
        self.check_quorum(self.membership().voter_ids().chain([id]).collect()).await?;
        self.change(Change::AddVoterIds([id].into())).await
    }

    /// Returns whether there was such a member.
    pub async fn remove(&self, name: &str) -> Result<bool, Status> {
        let _changing = self.begin_change().await?;
        let Ok((id, member)) = self.member(name) else { return Ok(false) };
        self.change(self.removal(id, &member).await?).await?;
        Ok(true)
    }

    /// Records a member's new addresses, at an administrator's request.
    async fn relocate(&self, moved: v1::Replica) -> Result<(), Status> {
        let (membership, name) = (self.membership(), &moved.name);
        let Some(recorded) = membership.get_node(&moved.folder_id).filter(|&old| *old != moved)
        else {
            return Ok(());
        };
        let others = membership.nodes().map(|(_, replica)| replica).filter(|r| r.name != *name);
        check_together(&others.chain([&moved]).collect::<Vec<_>>())?;
        // Two processes with one id could each give their vote to a different candidate.
        let at_old_address = self.ask(recorded).await.ok().and_then(|it| it.report?.replica);
        if at_old_address.is_some_and(|running| running != moved) {
            return Err(Status::failed_precondition(format!(
                "{name} still runs at {}, and {} has a copy of its data folder; stop one of them",
                recorded.peer_address, moved.peer_address,
            )));
        }
        self.ask(&moved).await.map_err(|why| {
            Status::failed_precondition(format!("{} cannot reach {name}: {why}", self.me.name))
        })?;
        self.change(Change::SetNodes([(moved.folder_id, moved)].into())).await
    }

    /// Records the addresses that a member now gives for itself.
    pub async fn readdress(&self, replica: v1::Replica) -> Result<(), Status> {
        let _changing = self.begin_change().await?;
        if self.member(&replica.name)?.0 != replica.folder_id {
            return Ok(());
        }
        self.change(Change::SetNodes([(replica.folder_id, replica)].into())).await
    }

    async fn removal(&self, id: FolderId, member: &Member) -> Result<Change, Status> {
        if !member.voter {
            return Ok(Change::RemoveNodes([id].into()));
        }
        let others: BTreeSet<_> = self.membership().voter_ids().filter(|&v| v != id).collect();
        if others.is_empty() {
            return Err(Status::failed_precondition(format!("{} is the only voter", member.name)));
        }
        self.check_quorum(others).await?;
        if id == self.id() {
            let leader = self.hand_over(None).await?;
            return Err(Status::unavailable(format!("{leader} leads now; ask it")));
        }
        Ok(Change::RemoveVoters([id].into()))
    }

    async fn check_quorum(&self, voters: BTreeSet<FolderId>) -> Result<(), Status> {
        self.survey_patiently().await;
        let members = members_of(self.membership().membership());
        let down = members.iter().filter(|(id, _)| voters.contains(id) && !self.is_reachable(*id));
        let down: Vec<_> = down.map(|(_, member)| member.name.as_str()).collect();
        let (up, needed) = (voters.len() - down.len(), voters.len() / 2 + 1);
        if up >= needed {
            return Ok(());
        }
        Err(Status::failed_precondition(format!(
            "refused: this would leave {up} of {} voters reachable, and a quorum needs {needed}. \
             Nothing changed; first bring back, replace or remove {}",
            voters.len(),
            down.join(", "),
        )))
    }

    /// Takes the one turn to make a change, and finishes any that an earlier leader left half made.
    async fn begin_change(&self) -> Result<MutexGuard<'_, ()>, Status> {
        let changing = self.changing.lock().await;
        self.require_leading()?;
        let metrics = self.metrics();
        if metrics.membership_config != metrics.committed_membership_config {
            return Err(Status::unavailable("another change of membership is in progress"));
        }
        if metrics.membership_config.get_joint_config().len() > 1 {
            self.change(Change::AddVoterIds(BTreeSet::new())).await?;
        }
        Ok(changing)
    }

    async fn change(&self, change: Change) -> Result<(), Status> {
        let change = self.standing.while_leading(async {
            self.until_writable().await;
            self.raft.change_membership(change, false).await
        });
        let index = change.await?.map_err(|_| Unavailable::Interrupted)?.log_id.index;
        // The answer can overtake the metrics, which the next change will read.
        let shown = self.raft.wait(Some(self.tuning.election_timeout));
        _ = shown.applied_index_at_least(Some(index), "membership").await;
        Ok(())
    }

    pub fn require_leading(&self) -> Result<(), Unavailable> {
        self.standing.is_active().then_some(()).ok_or(Unavailable::NotLeader)
    }

    pub fn member(&self, name: &str) -> Result<(FolderId, Member), Status> {
        let members = members_of(self.membership().membership());
        members.iter().find(|(_, member)| member.name == name).cloned().ok_or_else(|| {
            Status::not_found(unknown_member(name, members.iter().map(|(_, m)| m.name.as_str())))
        })
    }
}

pub(crate) fn unknown_member<'a>(name: &str, members: impl Iterator<Item = &'a str>) -> String {
    format!("no member is named {name:?}; the members are {}", Vec::from_iter(members).join(", "))
}
