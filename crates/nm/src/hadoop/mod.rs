//! The endpoint for Hadoop's `NMClient`: `ContainerManagementProtocol`.

mod containers;
mod errors;

use std::sync::Arc;

use triply_auth::kerberos::Kerberos;
use triply_hadoop::ipc::{Call, Credential, Exception, Handler, Peer, protocol};
use triply_hadoop::tokens::NodeClaims;
use triply_model::ErrorKind;

use self::containers::Session;
use self::errors::{Answer, claims_in, exception};
use crate::node::Node;

pub struct Endpoint(pub Arc<Node>);

impl Handler for Endpoint {
    type Caller = NodeClaims;

    fn kerberos(&self) -> Option<&Kerberos> {
        self.0.kerberos()
    }

    async fn password(&self, identifier: &[u8]) -> Answer<Vec<u8>> {
        self.0.password(identifier).await.map_err(exception)
    }

    async fn admit(&self, credential: Credential, peer: Peer) -> Answer<NodeClaims> {
        let Credential::Token { identifier } = credential else {
            let reason = "this port needs a master's token for this node";
            return Err(Exception::new(Exception::ACCESS_CONTROL, reason));
        };
        let master: NodeClaims = claims_in(&identifier)?;
        if let Some(kerberized) = &self.0.kerberized {
            let admitted = kerberized.admit_master(master.attempt, peer.ip()).await;
            admitted.map_err(|error| match error.kind {
                ErrorKind::Denied => Exception::new(Exception::AUTHORIZATION, error.message),
                _ => Exception::new(Exception::NODE_NOT_READY, error.message),
            })?;
        }
        Ok(master)
    }

    async fn call(&self, master: &NodeClaims, call: Call) -> Answer<Vec<u8>> {
        match call.protocol.as_str() {
            protocol::CONTAINERS => Session { node: &self.0, master }.serve(&call).await,
            _ => Err(call.unsupported()),
        }
    }
}
