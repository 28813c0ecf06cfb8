//! Between openraft's types and the messages on disk and wire.

use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult};

use crate::internal::append_response::Refusal;
use crate::internal::entry::Payload;
use crate::internal::{self as pb, Empty};
use crate::machine::Unreadable;
use crate::types::{Command, Entry, LogId, Membership, Types, Vote};

impl From<LogId> for pb::LogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<pb::LogId> for LogId {
    fn from(id: pb::LogId) -> Self {
        Self::new_term_index(id.term, id.index)
    }
}

impl From<Vote> for pb::Vote {
    fn from(vote: Vote) -> Self {
        let leader = vote.leader_id;
        Self { term: leader.term, candidate: leader.voted_for, elected: vote.committed }
    }
}

impl From<pb::Vote> for Vote {
    fn from(vote: pb::Vote) -> Self {
        Self { committed: vote.elected, ..Self::new(vote.term, vote.candidate) }
    }
}

impl From<&Membership> for pb::Membership {
    fn from(membership: &Membership) -> Self {
        let sets = membership.get_joint_config().iter();
        Self {
            replicas: membership.nodes().map(|(id, replica)| (*id, replica.clone())).collect(),
            voters: sets
                .map(|ids| pb::Voters { folder_ids: Vec::from_iter(ids.clone()) })
                .collect(),
        }
    }
}

impl From<pb::Membership> for Membership {
    fn from(membership: pb::Membership) -> Self {
        let voters = membership.voters.into_iter().map(|set| set.folder_ids.into_iter().collect());
        let is_empty = membership.replicas.is_empty();
        Self::new(voters.collect(), membership.replicas).unwrap_or_else(|error| {
            // Invariant: only valid memberships are encoded, or the empty one of a new replica.
            if !is_empty {
                tracing::error!("a stored membership is invalid: {error}");
            }
            debug_assert!(is_empty, "{error}");
            Self::default()
        })
    }
}

impl From<Entry> for pb::Entry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank(Empty {}),
            EntryPayload::Normal(Command::Machine(bytes)) => Payload::Command(bytes),
            EntryPayload::Normal(Command::Checkpoint) => Payload::Checkpoint(Empty {}),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { id: Some(entry.log_id.into()), payload: Some(payload) }
    }
}

impl TryFrom<pb::Entry> for Entry {
    type Error = Unreadable;

    fn try_from(entry: pb::Entry) -> Result<Self, Unreadable> {
        let id = entry.id.unwrap_or_default();
        let payload = match entry.payload {
            Some(Payload::Blank(_)) => EntryPayload::Blank,
            Some(Payload::Command(bytes)) => EntryPayload::Normal(Command::Machine(bytes)),
            Some(Payload::Checkpoint(_)) => EntryPayload::Normal(Command::Checkpoint),
            Some(Payload::Membership(membership)) => EntryPayload::Membership(membership.into()),
            None => {
                return Err(Unreadable::Format(format!(
                    "entry {} is of an unknown kind",
                    id.index
                )));
            }
        };
        Ok(Self { log_id: id.into(), payload })
    }
}

impl From<AppendEntriesRequest<Types>> for pb::AppendRequest {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: Some(request.vote.into()),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl TryFrom<pb::AppendRequest> for AppendEntriesRequest<Types> {
    type Error = Unreadable;

    fn try_from(request: pb::AppendRequest) -> Result<Self, Unreadable> {
        Ok(Self {
            vote: request.vote.unwrap_or_default().into(),
            prev_log_id: request.previous.map(Into::into),
            entries: request.entries.into_iter().map(Entry::try_from).collect::<Result<_, _>>()?,
            leader_commit: request.committed.map(Into::into),
        })
    }
}

impl From<AppendResult<Types>> for pb::AppendResponse {
    fn from(result: AppendResult<Types>) -> Self {
        let refusal = match result {
            Ok(matched) => return Self { matched: matched.map(Into::into), refusal: None },
            Err(AppendError::Conflict { log_id, .. }) => Refusal::Conflict(log_id.into()),
            Err(AppendError::HigherVote(vote)) => Refusal::HigherVote(vote.into()),
        };
        Self { matched: None, refusal: Some(refusal) }
    }
}

impl From<pb::AppendResponse> for AppendResult<Types> {
    fn from(response: pb::AppendResponse) -> Self {
        match response.refusal {
            None => Ok(response.matched.map(Into::into)),
            Some(Refusal::Conflict(id)) => {
                Err(AppendError::Conflict { log_id: id.into(), hint: None })
            }
            Some(Refusal::HigherVote(vote)) => Err(AppendError::HigherVote(vote.into())),
        }
    }
}
