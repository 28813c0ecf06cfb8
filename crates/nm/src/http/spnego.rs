//! Kerberos at the node's HTTP port.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use triply_auth::Principal;
use triply_auth::kerberos::{Authenticated, Kerberos};
use triply_hadoop::spnego::Server;
use triply_model::CallError;

use crate::node::Node;

#[derive(Clone)]
pub struct Spnego(pub Arc<Node>);

impl Server for Spnego {
    fn kerberos(&self) -> Option<&Kerberos> {
        self.0.kerberos()
    }

    fn cookie_keys(&self) -> Vec<Bytes> {
        self.0.kerberized.iter().map(|it| it.cookie_key.clone()).collect()
    }

    async fn user_of(
        &self,
        client: &Authenticated,
        proxy_for: Option<&str>,
        peer: IpAddr,
    ) -> Result<Principal, CallError> {
        let is_off = || CallError::internal("this node has no Kerberos");
        self.0.kerberized.as_ref().ok_or_else(is_off)?.user_of(client, proxy_for, peer).await
    }
}
