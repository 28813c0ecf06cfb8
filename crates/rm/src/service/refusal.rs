//! A rejection as a status. Front doors choose their own error classes by its code.

use tonic::{Code, Status};
use triply_state::Rejection;

pub(super) fn refusal(rejection: Rejection) -> Status {
    let code = match &rejection {
        Rejection::NotBegun => Code::Unavailable,
        Rejection::UnknownApplication(_)
        | Rejection::AttemptOver(_)
        | Rejection::UnknownNode(_) => Code::NotFound,
        Rejection::ApplicationOver(..)
        | Rejection::NeedsLevel { .. }
        | Rejection::NotRegistered(_) => Code::FailedPrecondition,
        Rejection::Denied { .. } | Rejection::NodeTaken { .. } => Code::PermissionDenied,
        Rejection::Queue(rejection) if rejection.is_denied() => Code::PermissionDenied,
        Rejection::Full { .. } => Code::ResourceExhausted,
        Rejection::QueuesChanged { .. } | Rejection::Superseded(_) => Code::Aborted,
        Rejection::UnissuedId(_)
        | Rejection::ImpossibleSize { .. }
        | Rejection::TooLarge { .. }
        | Rejection::Malformed(_)
        | Rejection::Queue(_) => Code::InvalidArgument,
    };
    // The message travels in a header, and may quote what the caller sent.
    let mut message = rejection.to_string();
    triply_proto::limits::cut(&mut message, triply_proto::limits::REMARK_BYTES / 2);
    Status::new(code, message)
}
