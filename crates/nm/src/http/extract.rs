//! What handlers take from a request.

use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use triply_auth::Principal;
use triply_hadoop::rest::{Failure, claimed_user};
use triply_proto::v1::{Caller, Role};

use crate::node::Node;

pub type Shared = State<Arc<Node>>;

/// Who `user.name` says is calling.
pub struct Viewer(pub Caller);

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        if let Some(proven) = parts.extensions.get::<Principal>() {
            return Ok(Self(Caller::clone(proven)));
        }
        let name = claimed_user(parts);
        // Browsers give no name, and a trusted host could give any.
        let role = if name.is_some() { Role::User } else { Role::Admin };
        Ok(Self(Caller { name: name.unwrap_or_default(), role: role.into(), ..Caller::default() }))
    }
}
