//! A call's error as a gRPC status, and back.

use tonic::metadata::MetadataValue;
use tonic::{Code, Status};
use triply_model::{CallError, ErrorKind};

/// Several kinds share a code, so the kind's name goes with it.
const KIND_METADATA: &str = "triply-error";

macro_rules! kinds {
    ($($kind:ident: $code:ident, $name:literal;)*) => {
        const KINDS: &[ErrorKind] = &[$(ErrorKind::$kind),*];

        fn code_and_name(kind: ErrorKind) -> (Code, &'static str) {
            match kind {
                $(ErrorKind::$kind => (Code::$code, $name),)*
            }
        }
    };
}

// Replicas of two versions exchange these names, so none ever changes.
kinds! {
    Unavailable: Unavailable, "unavailable";
    Overloaded: ResourceExhausted, "overloaded";
    Unauthenticated: Unauthenticated, "unauthenticated";
    Denied: PermissionDenied, "denied";
    UnknownApplication: NotFound, "unknown-application";
    AttemptOver: NotFound, "attempt-over";
    NotFound: NotFound, "not-found";
    NotRegistered: FailedPrecondition, "not-registered";
    ApplicationOver: FailedPrecondition, "application-over";
    NotPossibleNow: FailedPrecondition, "not-possible-now";
    Superseded: Aborted, "superseded";
    ImpossibleSize: InvalidArgument, "impossible-size";
    BadLabel: InvalidArgument, "bad-label";
    Invalid: InvalidArgument, "invalid";
    AnswerTooLarge: OutOfRange, "answer-too-large";
    Unsupported: Unimplemented, "unsupported";
    Internal: Internal, "internal";
}

pub fn from_error(CallError { kind, message }: CallError) -> Status {
    let (code, name) = code_and_name(kind);
    let mut status = Status::new(code, message);
    status.metadata_mut().insert(KIND_METADATA, MetadataValue::from_static(name));
    status
}

/// The kind that the status names, if it names one that this version knows.
pub fn named_kind(status: &Status) -> Option<ErrorKind> {
    let name = status.metadata().get(KIND_METADATA)?;
    KINDS.iter().copied().find(|kind| name == code_and_name(*kind).1)
}

/// A status that names no kind gets the most general one that has its code.
pub fn to_error(status: &Status) -> CallError {
    let kind = named_kind(status).unwrap_or(match status.code() {
        Code::Unavailable | Code::DeadlineExceeded => ErrorKind::Unavailable,
        Code::ResourceExhausted => ErrorKind::Overloaded,
        Code::Unauthenticated => ErrorKind::Unauthenticated,
        Code::PermissionDenied => ErrorKind::Denied,
        Code::NotFound => ErrorKind::NotFound,
        Code::FailedPrecondition => ErrorKind::NotPossibleNow,
        Code::Aborted => ErrorKind::Superseded,
        Code::InvalidArgument => ErrorKind::Invalid,
        Code::OutOfRange => ErrorKind::AnswerTooLarge,
        Code::Unimplemented => ErrorKind::Unsupported,
        _ => ErrorKind::Internal,
    });
    CallError::new(kind, status.message())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_survives_the_wire_and_keeps_its_code_without_its_name() {
        for &kind in KINDS {
            let error = CallError::new(kind, "why");
            let (head, ()) = from_error(error.clone()).into_http::<()>().into_parts();
            let received = Status::from_header_map(&head.headers).unwrap();
            assert_eq!(to_error(&received), error);

            let plain = Status::new(received.code(), "why");
            assert_eq!(from_error(to_error(&plain)).code(), plain.code());
        }
    }
}
