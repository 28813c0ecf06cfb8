//! What handlers take from a request.

use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use tonic::Status;
use triply_auth::Principal;
use triply_hadoop::rest::Failure;

use crate::node::Node;

pub type Shared = State<Arc<Node>>;

/// The caller, as the layer in front of the route has established it.
pub struct Viewer(pub Principal);

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let caller = parts.extensions.get::<Principal>().cloned();
        Ok(Self(caller.ok_or_else(|| Status::internal("the caller was not established"))?))
    }
}
