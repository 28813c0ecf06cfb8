//! Who is calling, and what a browser may be made to do.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use futures::{Stream, stream};
use triply_auth::Principal;
use triply_hadoop::delegation;
use triply_hadoop::rest::{Failure, claimed_user, parse_id};
use triply_hadoop::spnego::{do_as, is_browser};
use triply_model::CallError;
use triply_net::listener::Peer;
use triply_proto::Paged;
use triply_proto::v1::{AuthMethod, GetApplicationRequest, GetApplicationResponse, Role};
use triply_rm::{Call, Service};

use crate::context::Web;
use crate::payload::Tenant;

/// A caller with proof, or on a trusted host. Every route that shows applications takes one.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub web: Arc<Web>,
    pub caller: Principal,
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

    pub async fn require_administrator(&self) -> Result<(), CallError> {
        self.web.service.require_administrator(&self.caller).await
    }

    /// An application's report and its attempts.
    pub async fn application(&self, id: &str) -> Result<GetApplicationResponse, CallError> {
        self.call(GetApplicationRequest { id: parse_id(id)?, ..Default::default() }).await
    }
}

impl FromRequestParts<Arc<Web>> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, web: &Arc<Web>) -> Result<Self, Failure> {
        let caller = authenticate(parts, &web.service).await?;
        let caller = as_proxy(caller, parts, &web.service).await?;
        if !parts.method.is_safe() {
            check_change(parts, &caller, parts.headers.contains_key(header::ORIGIN))?;
        }
        parts.extensions.insert(Tenant(caller.tenant().to_owned()));
        Ok(Self { web: web.clone(), caller })
    }
}

/// A visitor to a route that changes something on a GET, which a page sends without an `Origin`.
pub(crate) struct Changer(pub Visitor);

impl FromRequestParts<Arc<Web>> for Changer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, web: &Arc<Web>) -> Result<Self, Failure> {
        let visitor = Visitor::from_request_parts(parts, web).await?;
        check_change(parts, &visitor.caller, is_browser(&parts.headers))?;
        Ok(Self(visitor))
    }
}

fn check_change(request: &Parts, caller: &Principal, is_from_page: bool) -> Result<(), CallError> {
    if is_from_page {
        // A browser adds this host's cookies and tickets even to what an application's page sends.
        let reason = "a web page may not change anything here; use the command line or a script";
        return Err(CallError::denied(reason));
    }
    // Another local program may have been tricked into sending it, so a socket alone is too little.
    let is_implied = matches!(caller.method(), AuthMethod::Anonymous | AuthMethod::SocketOwner);
    if is_implied && claimed_user(request).is_none() {
        let remedy =
            "say who makes this change, with `?user.name=NAME` or `X-Hadoop-Delegation-Token`";
        return Err(CallError::unauthenticated(remedy));
    }
    Ok(())
}

/// Honours `doAs`, once the cluster has any rule about proxies. SPNEGO has done so already.
async fn as_proxy(
    caller: Principal,
    request: &Parts,
    service: &Service,
) -> Result<Principal, CallError> {
    let user = do_as(&request.uri).filter(|user| *user != caller.name);
    let user = user.filter(|_| caller.method() != AuthMethod::Kerberos);
    match (user, request.extensions.get::<Peer>()) {
        // It would shed its limits that way.
        (Some(_), _) if caller.job.is_some() => {
            Err(CallError::denied("a job's token may not act as another user"))
        }
        (Some(user), Some(peer)) if service.knows_proxies() => {
            service.impersonate(&caller, &user, peer.ip()).await
        }
        _ => Ok(caller),
    }
}

pub(crate) async fn authenticate(
    request: &Parts,
    service: &Service,
) -> Result<Principal, CallError> {
    let peer = request.extensions.get::<Peer>();
    let peer = *peer.ok_or_else(|| CallError::internal("the caller's address is unknown"))?;
    if let Some(text) = request.headers.get(delegation::HEADER) {
        let token = delegation::from_text(text.as_bytes());
        let token = token.map_err(|cause| CallError::unauthenticated(cause.to_string()))?;
        let bearer = if request.method.is_safe() {
            service.token_reader(&token, Some(peer.ip())).await?
        } else {
            service.token_caller(&token, Some(peer.ip())).await?
        };
        // As in Hadoop, a master's token opens only the masters' protocol.
        return match bearer.role() {
            Role::User | Role::Admin => Ok(bearer),
            _ => Err(CallError::unauthenticated("this port takes only delegation tokens")),
        };
    }
    // A layer in front has authenticated it.
    if let Some(proven) = request.extensions.get::<Principal>() {
        return Ok(proven.clone());
    }
    let simple = service.simple_from(peer.ip())?;
    let caller = simple.request(claimed_user(request).as_deref(), &request.headers, peer).await?;
    // A master's `AmIpFilter` probes the proxy without a name, and gives up unless that leads to a page.
    if !request.uri.path().starts_with("/proxy/") {
        simple.check_named(&caller)?;
    }
    Ok(caller)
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
