//! Why a call failed. Each endpoint maps the kind to its own protocol's code or exception class.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// There is no leader in reach. The call may or may not take effect, and may be repeated.
    Unavailable,
    /// The cluster is full or busy. The call had no effect, and may succeed later.
    Overloaded,
    Unauthenticated,
    Denied,
    UnknownApplication,
    /// The master that calls should exit.
    AttemptOver,
    /// Anything else that is not known.
    NotFound,
    /// The master must register first.
    NotRegistered,
    ApplicationOver,
    /// Something else must change first, which the message names.
    NotPossibleNow,
    /// A newer change came first.
    Superseded,
    /// No container of that size can be granted.
    ImpossibleSize,
    /// The node label is not known, or the queue may not use it.
    BadLabel,
    /// The request is wrong in any other way.
    Invalid,
    /// The answer must be asked for in pages.
    AnswerTooLarge,
    /// The leader is of a version that lacks the call.
    Unsupported,
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: ErrorKind,
    /// For people. Nothing may depend on its words.
    pub message: String,
}

macro_rules! constructors {
    ($($name:ident: $kind:ident,)*) => {$(
        pub fn $name(message: impl Into<String>) -> Self {
            Self::new(ErrorKind::$kind, message)
        }
    )*};
}

impl CallError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    constructors! {
        unavailable: Unavailable,
        overloaded: Overloaded,
        unauthenticated: Unauthenticated,
        denied: Denied,
        not_found: NotFound,
        not_possible_now: NotPossibleNow,
        superseded: Superseded,
        invalid: Invalid,
        answer_too_large: AnswerTooLarge,
        internal: Internal,
    }
}
