//! For load balancers and supervisors. These say nothing of the work, so any host may ask.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::context::{Routes, Web};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .route("/livez", get(async || "live\n"))
        .route("/readyz", get(ready))
        .route("/isActive", get(active))
}

async fn ready(State(web): State<Arc<Web>>) -> (StatusCode, &'static str) {
    match web.service.has_leader() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "no leader is in reach\n"),
    }
}

/// With Hadoop's status codes.
async fn active(State(web): State<Arc<Web>>) -> (StatusCode, &'static str) {
    match web.service.is_active() {
        true => (StatusCode::OK, "active\n"),
        false => (StatusCode::METHOD_NOT_ALLOWED, "not active\n"),
    }
}
