//! Hadoop's IPC, version 9: protobuf calls over TCP, with simple, token or Kerberos authentication.

mod budget;
mod client;
pub mod digest;
pub mod digest_layer;
mod exception;
mod frame;
mod gssapi;
mod handshake;
mod incoming;
mod layer;
mod outgoing;
mod server;
#[cfg(test)]
mod tests;

pub use client::{Client, Login};
pub use exception::{ConnectionError, Exception};
pub use server::{Call, Credential, Handler, serve, serve_connection};
pub use triply_net::listener::Peer;

/// The names by which calls choose a protocol.
pub mod protocol {
    pub const CLIENT: &str = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB";
    pub const MASTER: &str = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB";
    pub const CONTAINERS: &str = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB";
    pub const ADMIN: &str =
        "org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocolPB";
    pub const TRACKER: &str = "org.apache.hadoop.yarn.server.api.ResourceTrackerPB";
    pub const HIGH_AVAILABILITY: &str = "org.apache.hadoop.ha.HAServiceProtocol";
}
