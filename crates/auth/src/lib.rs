//! Internal to Triply: who a caller is, and what it may do. Replicas and nodes share it.
//!
//! It knows nothing of Raft, nor of the protocols that carry a caller's credentials.

mod groups;
pub mod kerberos;
mod principal;
pub mod rules;
mod simple;
pub mod socket_owner;
mod tokens;

pub use groups::Groups;
pub use principal::Principal;
pub use simple::{SHARED_ACCOUNT, SimpleAuthenticator, UnprovenNames};
pub use tokens::{Bearer, Issued, TokenError, TokenKind, TokenKinds};
// It lives in `model` because `apply` asks it too, and `state` can depend on no I/O.
pub use triply_model::access::authorize;
