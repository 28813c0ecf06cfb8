//! Internal to Triply: the files that users write. This crate never talks to a cluster.
//!
//! What knows no setting by name is in `triply-text`, and is re-exported here: the readers of text,
//! TOML, Hadoop's XML, sizes and durations. That crate is apart so that the client library, the node
//! and consensus need not depend on the replicated state, whose checks a queue file must pass.

pub mod access;
pub mod import;
pub mod queues;
mod values;

pub use triply_text::*;
