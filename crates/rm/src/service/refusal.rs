//! A rejection as a status. Endpoints choose their own error classes by its code.

use tonic::metadata::MetadataValue;
use tonic::{Code, Status};
use triply_state::{QueueRejection, Rejection};

const BAD_ASK_METADATA: &str = "triply-bad-ask";

/// Why a container can never be granted. Hadoop's frameworks tell these apart by exception class.
#[derive(Clone, Copy)]
pub(crate) enum BadAsk {
    Size,
    Label,
}

impl BadAsk {
    pub fn of(status: &Status) -> Option<Self> {
        let name = status.metadata().get(BAD_ASK_METADATA)?;
        [Self::Size, Self::Label].into_iter().find(|cause| name == cause.name())
    }

    fn behind(rejection: &Rejection) -> Option<Self> {
        match rejection {
            Rejection::ImpossibleSize { .. }
            | Rejection::Queue(QueueRejection::TooLarge { .. }) => Some(Self::Size),
            Rejection::UnknownLabel(_) | Rejection::Queue(QueueRejection::LabelDenied { .. }) => {
                Some(Self::Label)
            }
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Size => "size",
            Self::Label => "label",
        }
    }
}

/// The leader's refusal as a follower passes it on, without the headers of their own exchange.
pub(super) fn relayed(status: &Status) -> Status {
    with_cause(Status::new(status.code(), status.message()), BadAsk::of(status))
}

fn with_cause(mut status: Status, cause: Option<BadAsk>) -> Status {
    if let Some(cause) = cause {
        status.metadata_mut().insert(BAD_ASK_METADATA, MetadataValue::from_static(cause.name()));
    }
    status
}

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
        | Rejection::UnknownLabel(_)
        | Rejection::TooLarge { .. }
        | Rejection::Malformed(_)
        | Rejection::Queue(_) => Code::InvalidArgument,
    };
    // The message travels in a header, and may quote what the caller sent.
    let mut message = rejection.to_string();
    triply_model::limits::cut(&mut message, triply_model::limits::REMARK_BYTES / 2);
    with_cause(Status::new(code, message), BadAsk::behind(&rejection))
}
