//! What the routes share.

use std::sync::Arc;
use std::time::SystemTime;

use axum::{Json, Router};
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
