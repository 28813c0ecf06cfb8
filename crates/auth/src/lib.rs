//! Internal to Triply: who a caller is, and what it may do. Replicas and nodes share it.
//!
//! It knows nothing of Raft, nor of the protocols that carry a caller's credentials.

mod groups;
pub mod kerberos;
mod principal;
pub mod rules;

pub use groups::Groups;
pub use principal::Principal;
