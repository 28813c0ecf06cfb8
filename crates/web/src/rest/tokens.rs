//! Getting, renewing and cancelling delegation tokens.

use axum::http::HeaderMap;
use axum::routing::post;
use serde::Deserialize;
use serde_json::json;
use triply_hadoop::delegation::{self, SUBJECT_HEADER};
use triply_hadoop::rest::{Document, Failure, read_body};
use triply_model::CallError;
use triply_proto::v1::{CancelTokenRequest, GetTokenRequest, RenewTokenRequest, Token};

use super::shapes::Reply;
use crate::context::Routes;
use crate::guard::Visitor;
use crate::payload::Payload;

const ROOT: &str = "delegation-token";

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/delegation-token", post(issue).delete(cancel))
        .route("/delegation-token/expiration", post(renew))
}

async fn issue(visitor: Visitor, Payload(body): Payload) -> Reply {
    #[derive(Deserialize)]
    struct Wanted {
        #[serde(default)]
        renewer: String,
    }
    let Wanted { renewer } = read_body(ROOT, body).await?;
    let issued =
        visitor.call(GetTokenRequest { renewer: renewer.clone(), ..Default::default() }).await?;
    Ok(Document::bare(
        ROOT,
        json!({
            "token": delegation::to_text(&issued.token),
            "renewer": renewer,
            "owner": issued.owner,
            "kind": issued.token.kind,
            "expiration-time": issued.expires_ms,
            "max-validity": issued.max_ms,
        }),
    ))
}

async fn renew(visitor: Visitor, headers: HeaderMap) -> Reply {
    let renewed = visitor.call(RenewTokenRequest { token: subject(&headers)? }).await?;
    Ok(Document::bare(ROOT, json!({ "expiration-time": renewed.expires_ms })))
}

async fn cancel(visitor: Visitor, headers: HeaderMap) -> Result<(), Failure> {
    visitor.call(CancelTokenRequest { token: subject(&headers)? }).await?;
    Ok(())
}

fn subject(headers: &HeaderMap) -> Result<Token, CallError> {
    let missing = || CallError::invalid("name the token in `Hadoop-YARN-RM-Delegation-Token`");
    let text = headers.get(SUBJECT_HEADER).ok_or_else(missing)?;
    delegation::from_text(text.as_bytes()).map_err(|cause| CallError::invalid(cause.to_string()))
}
