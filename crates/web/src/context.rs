//! What the routes share.

use std::sync::Arc;
use std::time::SystemTime;

use axum::{Json, Router};
use nix::unistd::{Uid, User};
use serde_json::Value;
use triply_hadoop::rest::Failure;
use triply_net::tls::Https;
use triply_rm::Service;

use crate::leaders::LeaderChanges;
use crate::outbound::Outbound;
use crate::page_origin::PageOrigin;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) struct Web {
    pub service: Service,
    pub started_ms: u64,
    /// The account under which the replica runs, if it has a name.
    pub account: Option<String>,
    pub leaders: LeaderChanges,
    pub outbound: Outbound,
    pub page_origin: PageOrigin,
    pub https: Option<Https>,
}

pub(crate) type Routes = Router<Arc<Web>>;
pub(crate) type Reply = Result<Json<Value>, Failure>;

impl Web {
    pub fn new(service: Service, page_origin: PageOrigin, https: Option<Https>) -> Self {
        let authorities = service.addresses().https_authorities.clone();
        let outbound = Outbound::new(&authorities.unwrap_or_else(|| service.tls().ca_pem()));
        Self {
            service,
            started_ms: now_ms(),
            account: User::from_uid(Uid::effective()).ok().flatten().map(|user| user.name),
            leaders: LeaderChanges::default(),
            outbound,
            page_origin,
            https,
        }
    }
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// An object with the fields of both.
pub(crate) fn with(mut shape: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut shape, more) {
        fields.extend(more);
    }
    shape
}
