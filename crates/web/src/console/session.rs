//! Signing in and out, and who the visitor is.
//!
//! The page keeps its session in the browser's storage, and sends it in a header. A cookie would go
//! to every port of this host, where tenants' containers may listen.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;
use triply_auth::Principal;
use triply_hadoop::delegation;
use triply_hadoop::rest::{Failure, parse_id};
use triply_model::CallError;
use triply_net::listener::Peer;
use triply_proto::v1::{AuthMethod, SignInRequest, SignOutRequest, Token};

use crate::context::{Reply, Routes, Web};
use crate::guard::{Visitor, authenticate};
use crate::page_origin::Port;
use crate::page_pass;

pub(super) const SIGN_IN: &str = "/console/act/sign-in";
/// A page of another origin cannot send this without a leave that no replica gives.
const CONSOLE_HEADER: &str = "x-triply-console";

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/console/data/session", get(session))
        .route("/console/act/sign-in", post(sign_in))
        .route("/console/act/sign-out", post(sign_out))
        .route("/console/act/applications/{id}/page", post(page_link))
}

/// A signed-in visitor, whose request the console's own script has made.
pub(super) struct Actor(pub Visitor);

impl FromRequestParts<Arc<Web>> for Actor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, web: &Arc<Web>) -> Result<Self, Failure> {
        require_console(&parts.headers)?;
        let caller = authenticate(parts, &web.service).await?;
        if !is_signed_in(&caller) {
            let remedy = "sign in first, with the link that `triply console` prints";
            return Err(CallError::denied(remedy).into());
        }
        Ok(Self(Visitor { web: web.clone(), caller }))
    }
}

/// A socket's owner is too little: any site that a local browser opens can pose as this host's name.
fn is_signed_in(caller: &Principal) -> bool {
    matches!(caller.method(), AuthMethod::Token | AuthMethod::Kerberos)
}

fn require_console(headers: &HeaderMap) -> Result<(), CallError> {
    let is_foreign = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin");
    if is_foreign || !headers.contains_key(CONSOLE_HEADER) {
        return Err(CallError::denied("only the console's own page may make this change"));
    }
    Ok(())
}

async fn session(visitor: Visitor) -> Reply {
    Ok(Json(json!({
        "name": visitor.caller.name,
        "anonymous": visitor.caller.method() == AuthMethod::Anonymous,
        "signedIn": is_signed_in(&visitor.caller),
        "administrator": visitor.web.service.is_administrator(&visitor.caller).await,
    })))
}

#[derive(Deserialize)]
struct Code {
    code: String,
}

async fn sign_in(
    State(web): State<Arc<Web>>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(Code { code }): Json<Code>,
) -> Reply {
    require_console(&headers)?;
    let cut = |_| {
        CallError::invalid("the link is not whole; copy all of it, or run `triply console` again")
    };
    let code = delegation::from_text(code.as_bytes()).map_err(cut)?;
    let nobody = Principal::anonymous(peer.ip());
    let session = web.service.call(&nobody, SignInRequest { code }).await?;
    Ok(Json(json!({ "token": delegation::to_text(&session.token) })))
}

async fn sign_out(Actor(visitor): Actor, headers: HeaderMap) -> Reply {
    if let Some(session) = session_in(&headers) {
        visitor.call(SignOutRequest { session }).await?;
    }
    Ok(Json(json!({})))
}

async fn page_link(Actor(visitor): Actor, Path(id): Path<String>, headers: HeaderMap) -> Reply {
    let id = parse_id(&id)?;
    let url = match visitor.web.page_origin.elsewhere(Port::Console, id, &headers) {
        Some(origin) => origin + &page_pass::link(id, session_in(&headers).as_ref()),
        None => page_pass::link(id, None),
    };
    Ok(Json(json!({ "url": url })))
}

/// `None` for a visitor whom Kerberos has signed in.
fn session_in(headers: &HeaderMap) -> Option<Token> {
    delegation::from_text(headers.get(delegation::HEADER)?.as_bytes()).ok()
}
