//! Who is calling, and what a browser may be made to do.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use futures::{Stream, stream};
use triply_auth::Principal;
use triply_hadoop::rest::{Failure, claimed_user, parse_id};
use triply_model::CallError;
use triply_proto::Paged;
use triply_proto::v1::{Caller, GetApplicationRequest, GetApplicationResponse, Role};
use triply_rm::Call;

use crate::context::Web;

/// Hadoop's name for a caller who gives none.
pub(crate) const ANONYMOUS: &str = "dr.who";

/// A caller on a trusted host. Every route that shows applications takes one.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub web: Arc<Web>,
    pub caller: Caller,
}

impl Visitor {
    pub async fn call<C: Call>(&self, call: C) -> Result<C::Response, CallError> {
        self.web.service.call(&self.caller, call).await
    }

    /// Each page of the answer, asked for only when the one before has been taken.
    pub fn pages<C>(
        &self,
        mut call: C,
    ) -> impl Stream<Item = Result<C::Response, CallError>> + use<C>
    where
        C: Call + Paged<Page = C::Response>,
    {
        call.first_page();
        stream::try_unfold((self.clone(), Some(call)), |(visitor, call)| async move {
            let Some(mut call) = call else { return Ok(None) };
            let page = visitor.call(call.clone()).await?;
            let next = call.turn_page(&page).then_some(call);
            Ok(Some((page, (visitor, next))))
        })
    }

    /// An application's report and its attempts.
    pub async fn application(&self, id: &str) -> Result<GetApplicationResponse, CallError> {
        self.call(GetApplicationRequest { id: parse_id(id)?, ..Default::default() }).await
    }
}

impl FromRequestParts<Arc<Web>> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, web: &Arc<Web>) -> Result<Self, Failure> {
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
        let peer = peer.ok_or_else(|| CallError::internal("the caller's address is unknown"))?.ip();
        let name = claimed_user(parts);
        let proven = parts.extensions.get::<Principal>().map(|user| Caller::clone(user));
        let name = proven.as_ref().map(|user| user.name.clone()).or(name);
        let claim = || web.service.simple_caller(name.as_deref().unwrap_or(ANONYMOUS), peer);
        let mut caller = proven.map_or_else(claim, Ok)?;
        if parts.method.is_safe() {
            // Browsers and dashboards give no name, and a trusted host could give any.
            caller.set_role(if name.is_some() { Role::User } else { Role::Admin });
        } else if parts.headers.contains_key(header::ORIGIN) {
            // Even the same origin proves nothing: the proxy serves applications' pages under it.
            let reason =
                "a web page may not change anything here; use the command line or a script";
            return Err(CallError::denied(reason).into());
        } else if name.is_none() {
            return Err(CallError::unauthenticated(
                "say who makes this change, with `?user.name=NAME`",
            )
            .into());
        }
        Ok(Self { web: web.clone(), caller })
    }
}

/// Names, diagnostics and logs are users' text, so no answer may run anything but the console's script.
pub(crate) async fn mark_as_data(mut response: Response) -> Response {
    let policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}
