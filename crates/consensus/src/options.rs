//! What a replica needs in order to start.

use std::path::PathBuf;

use triply_net::tls::Tls;

use crate::keyring::Keyring;
use crate::tuning::Tuning;

pub struct Options {
    /// The member's name. Unlike Raft's id for it, this outlives the data folder.
    pub name: String,
    pub data_dir: PathBuf,
    /// The port for other replicas.
    pub listener: std::net::TcpListener,
    /// The `host:port` at which they reach `listener`.
    pub peer_address: String,
    /// Where the host program serves [`crate::Replica::admin_service`].
    pub api_address: String,
    pub tls: Tls,
    /// Shared with the machine, which does the encrypting.
    pub keyring: Keyring,
    pub tuning: Tuning,
}
