//! The endpoint for Hadoop's `NMClient`: `ContainerManagementProtocol`.

mod containers;
mod errors;

use std::sync::Arc;

use triply_hadoop::ipc::{Call, Credential, Exception, Handler, Peer, protocol};
use triply_hadoop::tokens::NodeClaims;

use self::containers::Session;
use self::errors::{Answer, claims_in, exception};
use crate::node::Node;

pub struct Endpoint(pub Arc<Node>);

impl Handler for Endpoint {
    type Caller = NodeClaims;

    async fn password(&self, identifier: &[u8]) -> Answer<Vec<u8>> {
        self.0.password(identifier).await.map_err(exception)
    }

    async fn admit(&self, credential: Credential, _: Peer) -> Answer<NodeClaims> {
        match credential {
            Credential::Token { identifier } => claims_in(&identifier),
            Credential::Simple { .. } => Err(Exception::new(
                Exception::ACCESS_CONTROL,
                "this port needs a master's token for this node",
            )),
        }
    }

    async fn call(&self, master: &NodeClaims, call: Call) -> Answer<Vec<u8>> {
        match call.protocol.as_str() {
            protocol::CONTAINERS => Session { node: &self.0, master }.serve(&call).await,
            _ => Err(call.unsupported()),
        }
    }
}
