//! `/proxy/APP/…`: an application's own pages while it runs, and its history afterwards.

mod target;

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, Method, Uri, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use triply_hadoop::rest::{Failure, parse_id};
use triply_hadoop::spnego::is_browser;
use triply_hadoop::view::daemon_url;
use triply_model::CallError;
use triply_proto::v1::{ApplicationId, GetApplicationRequest};
use url::Url;

use self::target::{check_not_borrowed, own_address, page_of, through_proxy};
use crate::context::{Routes, Web};
use crate::guard::Visitor;
use crate::page_origin::{Port, make_inert};
use crate::payload::Payload;

/// Only these pass, so a visitor's cookies and credentials never reach a master. A browser sends a
/// host's cookies to all its ports, and so to this one.
const TO_MASTER: [HeaderName; 5] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_TYPE,
    header::USER_AGENT,
];
/// Only these come back, so a master sets no cookie, and asks for no password.
const FROM_MASTER: [HeaderName; 6] = [
    header::CACHE_CONTROL,
    header::CONTENT_DISPOSITION,
    header::CONTENT_ENCODING,
    header::CONTENT_SECURITY_POLICY,
    header::CONTENT_TYPE,
    header::X_CONTENT_TYPE_OPTIONS,
];

const FOLLOWED_REDIRECTS: usize = 5;

pub(crate) fn routes_at_console() -> Routes {
    routes(Port::Console).layer(map_response(make_inert))
}

/// The proxy's own port serves nothing else.
pub(crate) fn routes_at_own_port() -> Routes {
    let to_console = async |State(web): State<Arc<Web>>| Redirect::temporary(&console_url(&web));
    routes(Port::Proxy).route("/", get(to_console))
}

fn routes(port: Port) -> Routes {
    Routes::new()
        // Spark's filter asks for these, to find a replica that will serve its visitors.
        .route("/proxy", get(async || ()))
        .route("/proxy/", get(async || ()))
        .route("/proxy/{*path}", get(visit).put(visit))
        .layer(Extension(port))
}

/// One request for a page.
struct Visit {
    visitor: Visitor,
    port: Port,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
}

async fn visit(
    visitor: Visitor,
    Extension(port): Extension<Port>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    Payload(body): Payload,
) -> Response {
    let visit = Visit { visitor, port, method, uri, headers, body };
    match visit.answer().await {
        Ok(response) => response,
        Err(error) if is_browser(&visit.headers) => visit.explain(error),
        Err(error) => Failure::from(error).into_response(),
    }
}

impl Visit {
    fn path(&self) -> &str {
        self.uri.path().strip_prefix("/proxy/").unwrap_or_default()
    }

    async fn answer(&self) -> Result<Response, CallError> {
        let (web, path) = (&self.visitor.web, self.path());
        let redirect = |to: &str| Ok(Redirect::temporary(to).into_response());
        let query = self.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        // Spark's filter sends direct visitors here; its pages' relative links need the plain form.
        if let Some(plain) = path.strip_prefix("redirect/") {
            return redirect(&format!("/proxy/{plain}{query}"));
        }
        let Some((id, rest)) = path.split_once('/') else {
            return redirect(&format!("/proxy/{path}/{query}"));
        };
        let id = parse_id(id)?;
        if !self.method.is_safe() && self.headers.contains_key(header::ORIGIN) {
            return Err(CallError::denied("a web page may not change anything through the proxy"));
        }

        // Masters run on without a leader, so their pages do too.
        let stale = !web.service.has_leader();
        let found =
            self.visitor.call(GetApplicationRequest { id, stale, ..Default::default() }).await?;
        let Some(page) = page_of(&found, rest, self.uri.query()) else {
            return redirect(&self.console_page(id));
        };
        if found.application.state().is_final() {
            return redirect(page.as_str());
        }
        if let Some(origin) = web.page_origin.elsewhere(self.port, id, &self.headers) {
            return redirect(&format!("{origin}/proxy/{path}{query}"));
        }

        let permit = web.outbound.permits.acquire(&found.application)?;
        let address = own_address(&self.visitor, &found, &page).await?;
        check_not_borrowed(&self.visitor, address).await?;
        let user: String =
            url::form_urlencoded::byte_serialize(self.visitor.caller.name.as_bytes()).collect();
        let unreachable = |cause: reqwest::Error| {
            let causes =
                std::iter::successors(Some(&cause as &dyn std::error::Error), |it| it.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            CallError::unavailable(format!("the page of {id} at {page} does not answer: {cause}"))
        };
        let fetch = async |page: &Url| {
            let request = web.outbound.request(self.method.clone(), page, address)?;
            let request = request
                .headers(only(&self.headers, &TO_MASTER))
                .header(header::COOKIE, format!("proxy-user={user}"));
            request.body(self.body.clone()).send().await
        };
        let root = page_of(&found, "", None).unwrap_or_else(|| page.clone());
        let mut fetched = page.clone();
        for _ in 0..=FOLLOWED_REDIRECTS {
            let answer = fetch(&fetched).await.map_err(unreachable)?;
            let mut headers = only(answer.headers(), &FROM_MASTER);
            let location = answer.headers().get(header::LOCATION);
            if let Some(location) = location.and_then(|to| fetched.join(to.to_str().ok()?).ok()) {
                match through_proxy(&location, &page, &root, id) {
                    Some(to) => headers.extend(to.parse().map(|to| (header::LOCATION, to))),
                    None if !answer.status().is_redirection() => {}
                    // No visitor could ask for it, so it is fetched here, as Hadoop's proxy does.
                    None if self.method.is_safe() => {
                        fetched = location;
                        continue;
                    }
                    None => {
                        let problem =
                            format!("{id} redirects to {location}, which is not below {root}");
                        return Err(CallError::invalid(problem));
                    }
                }
            }
            return Ok((answer.status(), headers, permit.relay(answer)).into_response());
        }
        Err(CallError::unavailable(format!("the page of {id} at {page} keeps redirecting")))
    }

    fn console_page(&self, id: ApplicationId) -> String {
        match self.port {
            Port::Console => format!("/cluster/app/{id}"),
            Port::Proxy => format!("{}/app/{id}", console_url(&self.visitor.web)),
        }
    }

    /// A page for a person, in place of the JSON that a script gets.
    fn explain(&self, error: CallError) -> Response {
        let id = self.path().split('/').next().and_then(|id| id.parse().ok());
        let link = id.map_or_else(|| console_url(&self.visitor.web), |id| self.console_page(id));
        let page = format!(
            "<!doctype html><meta charset=utf-8><title>No page</title>\
             <body style='font: 16px/1.5 system-ui; max-width: 40em; margin: 4em auto'>\
             <h1>This application's page cannot be shown</h1><p>{}.</p>\
             <p><a href=\"{}\">See its state and logs in the console</a>, or reload to try again.</p>",
            escaped(&error.message),
            escaped(&link),
        );
        (Failure::from(error).into_response().status(), Html(page)).into_response()
    }
}

fn console_url(web: &Web) -> String {
    format!("{}/cluster", daemon_url(&web.service.addresses().http))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}

fn only(headers: &HeaderMap, names: &[HeaderName]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
