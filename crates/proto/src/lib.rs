//! Internal to Triply: the messages generated from `proto/`.
//!
//! `v1` is the public API, and `store` is what replicas keep. Neither holds a message of the other:
//! `convert.rs` alone turns one into the other, or into `triply-model`'s values. No decision is
//! made here.

mod callers;
mod convert;
mod ids;
mod launches;
mod method;
mod paged;
pub mod parts;
mod reasons;
mod released;
mod resources;
pub mod status;
pub mod unary;
mod words;

pub use method::Method;
pub use paged::Paged;
pub use triply_model::{ParseIdError, exit_status, limits};

/// The public gRPC API.
pub mod v1 {
    tonic::include_proto!("triply.v1");

    /// Describes this package, for gRPC reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/v1.bin"));

    /// The metadata entry in which an ApplicationMaster sends its encoded [`Token`].
    pub const TOKEN_METADATA: &str = "triply-token-bin";

    /// Of the URL of a file in the `Uploads` service.
    pub const UPLOAD_SCHEME: &str = "triply";

    /// The metadata entry in which a client names a call, so that its copies are recognised.
    pub const REQUEST_ID_METADATA: &str = "triply-request-id-bin";
}

/// The replicated log, snapshots, and calls between replicas.
#[allow(clippy::large_enum_variant, reason = "a command is decoded, applied and dropped")]
pub mod store {
    tonic::include_proto!("triply.store");

    /// Describes this package. A release keeps a copy, in `released/`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/store.bin"));

    impl From<command::Kind> for Command {
        fn from(kind: command::Kind) -> Self {
            Self { kind: Some(kind), ..Self::default() }
        }
    }
}
