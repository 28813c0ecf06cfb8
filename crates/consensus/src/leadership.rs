//! Who leads, as far as this replica can tell.
//!
//! To openraft a leader that is cut off still leads, and its followers still follow. Here both
//! hold only while the other side has been heard from.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Unavailable;
use crate::node::Node;
use crate::types::{FolderId, Membership, Metrics};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    /// `None` until the replica has joined a cluster; new after a recovery or a restore.
    pub cluster_id: Option<u64>,
    pub role: Role,
    /// Rises whenever this replica becomes active, or wakes from a pause while leading. A watcher
    /// can miss a brief lapse of `role`, but not this.
    pub reign: u64,
    /// By name.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// A quorum acknowledges this replica, and it has applied all earlier leaders' entries.
    Leading,
    Following(Member),
    #[default]
    Leaderless,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub peer_address: String,
    pub api_address: String,
    pub voter: bool,
}

/// The members by name. In the middle of a replacement two share a name, and the newcomer counts.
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

#[derive(Default)]
pub(crate) struct Standing {
    leadership: watch::Sender<Leadership>,
    /// While leading: the term, and when the quorum's last acknowledgement runs out.
    lease: Mutex<Option<(u64, Instant)>>,
    /// The leader whose message was last accepted, and when.
    contact: watch::Sender<Option<(FolderId, Instant)>>,
    /// The term in which this replica handed over. There is no way back within it.
    abdicated: AtomicU64,
}

impl Standing {
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.leadership.subscribe()
    }

    pub fn role(&self) -> Role {
        self.leadership.borrow().role.clone()
    }

    pub fn is_active(&self) -> bool {
        self.stays_active_for(Duration::ZERO)
    }

    /// Even if no further acknowledgement comes.
    pub fn stays_active_for(&self, time: Duration) -> bool {
        self.lease.lock().is_some_and(|(_, until)| Instant::now() + time < until)
    }

    pub fn heard_from(&self, leader: FolderId) {
        self.contact.send_replace(Some((leader, Instant::now())));
    }

    pub fn lost(&self, leader: FolderId) {
        self.contact.send_if_modified(|last| last.take_if(|(id, _)| *id == leader).is_some());
    }

    pub fn abdicate(&self, term: u64) {
        let mut lease = self.lease.lock();
        self.abdicated.store(term, Ordering::Relaxed);
        *lease = None;
        self.leadership.send_modify(|leadership| leadership.role = Role::Leaderless);
    }

    pub fn resign(&self) {
        self.abdicate(u64::MAX);
    }

    /// Runs `work` for as long as the present reign lasts.
    pub async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Result<T, Unavailable> {
        let mut leadership = self.leadership();
        let reign = leadership.borrow().reign;
        if !self.is_active() {
            return Err(Unavailable::NotLeader);
        }
        tokio::select! {
            biased;
            done = work => Ok(done),
            _ = leadership.wait_for(|now| now.role != Role::Leading || now.reign != reign) => {
                Err(Unavailable::Interrupted)
            }
        }
    }
}

/// Keeps [`Standing`] current until Raft stops.
pub(crate) async fn publish(node: Arc<Node>) {
    let (mut metrics, mut contact) = (node.raft.metrics(), node.standing.contact.subscribe());
    let (mut membership, mut members) = (Arc::default(), Vec::new());
    loop {
        let now = node.metrics();
        if now.running_state.is_err() {
            return;
        }
        if !Arc::ptr_eq(&membership, &now.membership_config) {
            membership = now.membership_config.clone();
            members = members_of(membership.membership());
        }
        node.refresh_standing(&now, &members);
        tokio::select! {
            changed = metrics.changed() => if changed.is_err() { return },
            _ = contact.changed() => {}
            () = sleep(node.tuning.heartbeat_interval()) => {}
        }
    }
}

impl Node {
    fn refresh_standing(&self, metrics: &Metrics, members: &[(FolderId, Member)]) {
        let (term, now) = (metrics.current_term, Instant::now());
        let mut lease = self.standing.lease.lock();
        let unbroken = lease.is_some_and(|(since_term, until)| since_term == term && now < until);
        *lease = self.active_until(metrics, now).map(|until| (term, until));
        let role = match self.leader_in_reach(metrics, members) {
            _ if lease.is_some() => Role::Leading,
            Some(leader) => Role::Following(leader.clone()),
            None => Role::Leaderless,
        };
        let new_reign = lease.is_some() && !unbroken;
        let cluster_id = self.folder.record.cluster_id();
        let members = members.iter().map(|(_, member)| member);
        self.standing.leadership.send_if_modified(|old| {
            let same = (old.cluster_id, &old.role) == (cluster_id, &role) && !new_reign;
            if same && old.members.iter().eq(members.clone()) {
                return false;
            }
            match &role {
                _ if role == old.role => {}
                Role::Leading => tracing::info!(term, "leading"),
                Role::Following(leader) => tracing::info!(term, "following {}", leader.name),
                Role::Leaderless => tracing::info!(term, "no leader"),
            }
            let reign = old.reign + u64::from(new_reign);
            *old = Leadership { cluster_id, role, reign, members: members.cloned().collect() };
            true
        });
    }

    fn active_until(&self, metrics: &Metrics, now: Instant) -> Option<Instant> {
        let term = metrics.current_term;
        let leads = metrics.state.is_leader()
            && metrics.last_applied.is_some_and(|applied| applied.leader_id.term == term)
            && self.standing.abdicated.load(Ordering::Relaxed) < term;
        if !leads {
            return None;
        }
        let lease = self.tuning.tenure();
        if metrics.membership_config.voter_ids().eq([self.id()]) {
            return Some(now + lease);
        }
        Some(now + lease.checked_sub(metrics.last_quorum_acked?.into_inner().elapsed())?)
    }

    fn leader_in_reach<'a>(
        &self,
        metrics: &Metrics,
        members: &'a [(FolderId, Member)],
    ) -> Option<&'a Member> {
        let (leader, heard) = (*self.standing.contact.borrow())?;
        // By then the other followers would be electing another.
        let recent = heard.elapsed() < self.tuning.election_timeout * 2;
        let (_, member) = members.iter().find(|(id, _)| *id == leader)?;
        (recent && metrics.current_leader == Some(leader)).then_some(member)
    }
}
