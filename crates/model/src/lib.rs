//! Internal to Triply: the values that every part of the ResourceManager speaks of.
//!
//! This crate knows no wire format and no storage format. `triply-proto` converts to both.

pub mod access;
pub mod acl;
mod capabilities;
mod error;
pub mod exit_status;
mod ids;
mod label;
pub mod limits;
mod reason;
mod resources;
mod states;
pub mod time;
pub mod units;

pub use capabilities::{Capabilities, NATIVE_KIND};
pub use error::{CallError, ErrorKind};
pub use ids::{ApplicationId, AttemptId, ContainerId, NodeId, ParseIdError};
pub use label::Label;
pub use reason::{Exit, Reason, Refusal};
pub use resources::Resources;
pub use states::{ContainerState, NodeState};
