//! Telling the state of elections and of changes of members, which Raft keeps to itself.

use tokio::sync::broadcast::error::RecvError;
use triply_consensus::{AdminAction, Leadership, Member, Role};
use triply_model::CallError;
use triply_proto::store::command::Kind;
use triply_proto::store::raft_change::Action;
use triply_proto::store::{self, Membership, RaftChange};
use triply_proto::v1::{Caller, Done};

use super::access::Access;
use super::call::Call;
use super::handle::Service;

impl Service {
    /// The command that records this replica's leadership, unless the state has it already.
    pub(super) fn unrecorded_leadership(&self) -> Option<Kind> {
        let (view, leadership) = (self.view(), self.replica.leadership());
        let Leadership { cluster_id, role, term, members, .. } = &*leadership.borrow();
        if *role != Role::Leading || !view.is_at_level(2) || view.raft_cluster_id() != *cluster_id {
            return None;
        }
        let names = |votes: bool| {
            let chosen = members.iter().filter(|member| member.voter == votes);
            chosen.map(|Member { name, .. }| name.clone()).collect()
        };
        let present = store::Leadership {
            raft_cluster_id: (*cluster_id)?,
            term: *term,
            leader: self.addresses.name.clone(),
            members: Membership { voters: names(true), observers: names(false) },
        };
        (view.history().leadership.as_ref() != Some(&present)).then_some(Kind::Leadership(present))
    }

    /// Records who asked for a change that has been made. After a transfer, that takes the next leader.
    pub(super) async fn record_raft_change(&self, user: &str, action: Action, member: &str) {
        if !self.view().is_at_level(2) {
            return;
        }
        let (user, member) = (user.to_owned(), member.to_owned());
        let change = RaftChange { id: rand::random(), user, action: action.into(), member };
        if let Err(error) = self.route(&self.own_caller(), &change).await {
            tracing::warn!("a change to Raft may be missing from the events: {error}");
        }
    }
}

/// Records the changes that administrators make through Raft's own API.
pub(super) async fn record_admin_changes(service: Service) {
    let mut changes = service.replica.admin_changes();
    loop {
        match changes.recv().await {
            Ok(change) => {
                let action = match change.action {
                    AdminAction::Add => Action::Add,
                    AdminAction::Replace => Action::Replace,
                    AdminAction::Promote => Action::Promote,
                    AdminAction::Remove => Action::Remove,
                    AdminAction::Transfer => Action::Transfer,
                };
                service.record_raft_change(&change.user, action, &change.member).await;
            }
            Err(RecvError::Lagged(count)) => {
                tracing::warn!("{count} changes to Raft are missing from the events");
            }
            Err(RecvError::Closed) => return,
        }
    }
}

impl Call for RaftChange {
    const ACCESS: Access = Access::Replica;

    async fn serve(&self, service: &Service, _: &Caller) -> Result<Done, CallError> {
        service.view().require_level(2, "recording a change to Raft")?;
        service.proposer.commit(Box::new(Kind::RaftChange(self.clone()).into())).await?;
        Ok(Done {})
    }
}
