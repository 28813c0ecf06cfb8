//! Kerberos at a replica's HTTP port.

use std::net::IpAddr;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::Method;
use triply_auth::Principal;
use triply_auth::kerberos::{Authenticated, Kerberos};
use triply_hadoop::delegation;
use triply_hadoop::spnego::Server;
use triply_model::CallError;
use triply_rm::Service;

use crate::console;

/// For monitors and load balancers, which have no tickets. These name no application and no user.
const OPEN_PATHS: [&str; 4] = ["/metrics", "/livez", "/readyz", "/isActive"];

#[derive(Clone)]
pub(crate) struct Spnego(pub Service);

impl Server for Spnego {
    fn kerberos(&self) -> Option<&Kerberos> {
        self.0.kerberos()
    }

    fn is_exempt(&self, request: &Request) -> bool {
        // `Visitor` checks the token, and never falls back to anything else.
        OPEN_PATHS.contains(&request.uri().path())
            || request.headers().contains_key(delegation::HEADER)
            || request.extensions().get::<Principal>().is_some()
            || (request.method() != Method::OPTIONS && console::is_public(request.uri().path()))
    }

    fn cookie_keys(&self) -> Vec<Bytes> {
        self.0.cookie_keys()
    }

    async fn user_of(
        &self,
        client: &Authenticated,
        proxy_for: Option<&str>,
        peer: IpAddr,
    ) -> Result<Principal, CallError> {
        self.0.kerberos_user(client, proxy_for, peer).await
    }
}
