//! Internal to Triply: Raft for any state machine.
//!
//! A [`Replica`] owns a data folder, a peer port and its own threads, and applies committed entries
//! to a [`Machine`]. [`Admin`] changes a running cluster, and [`offline`] repairs a stopped one.
//! Nothing here knows of YARN, and none of openraft's types reach the disk, the wire or a caller.
//!
//! No module uses one in a row above its own:
//!
//! | Modules | Job |
//! |---|---|
//! | `replica`, `admin`, `offline` | What callers see |
//! | `runtime` | Assembles the parts, and runs their tasks |
//! | `membership`, `transfer`, `peer_service` | Changing the members or the leader; answering peers |
//! | `proposal`, `barrier`, `survey`, `checkpoint`, `early_election` | One protocol each |
//! | `local` | This replica's folder, openraft instance and leadership |
//! | `leadership`, `health`, `peer`, `store`, `keyring` | Who leads, who is well, connections, files, keys |

mod admin;
mod admin_change;
mod barrier;
mod checkpoint;
mod convert;
mod early_election;
mod encoding;
mod error;
mod health;
mod keyring;
mod leadership;
mod local;
mod machine;
mod member;
mod membership;
pub mod offline;
mod options;
mod peer;
mod peer_service;
mod priority;
mod proposal;
mod replica;
mod runtime;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod transfer;
mod tuning;
mod types;

pub use admin::{Admin, AdminError, AdminService, Bootstrapped};
pub use admin_change::{AdminAction, AdminChange};
pub use encoding::encode_around;
pub use error::{Fatal, FileError, Unavailable};
pub use keyring::{KeyError, KeyId, Keyring, StateKey};
pub use leadership::{Leadership, Role};
pub use machine::{Image, MAX_ENTRY_BYTES, Machine, Unreadable};
pub use member::Member;
pub use options::Options;
pub use replica::Replica;
pub use store::LOG_FILE_BYTES;
pub use tuning::Tuning;

/// The admin API's messages and stubs.
pub mod v1 {
    tonic::include_proto!("triply.raft.v1");
}

/// The messages on disk and between peers.
mod internal {
    tonic::include_proto!("triply.raft.internal");
}

const VERSION: &str = env!("CARGO_PKG_VERSION");
