//! Raft's failures, and those of the leader to which a call was forwarded, as errors of a call.

use tonic::Status;
use triply_consensus::Unavailable;
use triply_model::{CallError, ErrorKind};
use triply_proto::status;

use super::access::Access;

pub(super) fn from_raft(failure: Unavailable) -> CallError {
    match failure {
        Unavailable::TooLarge(_) => CallError::invalid(failure.to_string()),
        Unavailable::NotLeader | Unavailable::Interrupted | Unavailable::NoQuorum => {
            CallError::unavailable(failure.to_string())
        }
    }
}

/// A leader of the first release sends only a code. Who may make the call tells what it meant.
pub(super) fn from_leader(refusal: &Status, access: Access) -> CallError {
    let error = status::to_error(refusal);
    if status::named_kind(refusal).is_some() {
        return error;
    }
    let kind = match (access, error.kind) {
        (Access::Master, ErrorKind::NotFound) => ErrorKind::AttemptOver,
        (Access::Master, ErrorKind::NotPossibleNow) => ErrorKind::NotRegistered,
        (Access::Person, ErrorKind::NotFound) => ErrorKind::UnknownApplication,
        (Access::Person, ErrorKind::NotPossibleNow) => ErrorKind::ApplicationOver,
        (_, kind) => kind,
    };
    CallError { kind, ..error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_leaders_code_is_read_by_the_call_and_a_named_kind_stands() {
        let kind = |refusal: Status, access| from_leader(&refusal, access).kind;
        assert_eq!(kind(Status::not_found(""), Access::Master), ErrorKind::AttemptOver);
        assert_eq!(kind(Status::not_found(""), Access::Person), ErrorKind::UnknownApplication);
        let named = status::from_error(CallError::not_found(""));
        assert_eq!(kind(named, Access::Master), ErrorKind::NotFound);
    }
}
