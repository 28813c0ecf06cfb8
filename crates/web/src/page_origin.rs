//! Keeping applications' pages out of the console's origin.
//!
//! A page is its tenant's code, and runs in the visitor's browser. So browsers get it only from the
//! proxy's own port. A script that asks at the console's port is answered there, but with headers
//! under which the answer would run nothing.

use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::Response;
use triply_hadoop::spnego::is_browser;
use triply_net::http::{Scheme, authority_in};
use triply_proto::v1::ApplicationId;
use triply_rm::config::APPLICATION_PLACEHOLDER;

/// Where browsers are sent for applications' pages.
pub(crate) struct PageOrigin {
    pub scheme: Scheme,
    /// This replica's own name.
    pub host: String,
    pub port: u16,
    /// The setting `proxy_url`, which takes the place of the three above.
    pub public_url: Option<String>,
}

/// The port at which a request arrived.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Port {
    Console,
    Proxy,
}

impl PageOrigin {
    /// The origin to which this visitor must go for the application's page, unless it is there.
    pub(crate) fn elsewhere(
        &self,
        port: Port,
        id: ApplicationId,
        headers: &HeaderMap,
    ) -> Option<String> {
        let visited = authority_in(headers);
        let Some(url) = &self.public_url else {
            // The visitor's own name for this host is one that it can reach, and has cookies for.
            let host = visited.as_ref().map_or(&*self.host, |visited| visited.host());
            let origin = format!("{}://{host}:{}", self.scheme, self.port);
            return (port == Port::Console && is_browser(headers)).then_some(origin);
        };
        // A host's name may hold no underscore.
        let label = id.to_string().replace('_', "-");
        let origin = url.trim_end_matches('/').replace(APPLICATION_PLACEHOLDER, &label);
        // Otherwise one application's page could fetch another's from its own origin.
        let is_anothers_origin = url.contains(APPLICATION_PLACEHOLDER)
            && !visited.is_some_and(|visited| is_host_of(&origin, visited.host()));
        let must_move = match port {
            Port::Console => is_browser(headers),
            Port::Proxy => is_anothers_origin,
        };
        must_move.then_some(origin)
    }
}

fn is_host_of(origin: &str, host: &str) -> bool {
    url::Url::parse(origin)
        .is_ok_and(|url| url.host_str().is_some_and(|own| own.eq_ignore_ascii_case(host)))
}

/// Middleware for the console's port, in case a browser is not recognised as one.
pub(crate) async fn make_inert(mut response: Response) -> Response {
    let headers = response.headers_mut();
    let policy = "sandbox; default-src 'none'; style-src 'unsafe-inline'";
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // A cache must not give a browser what was meant for a script.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Middleware. A browser counts another port of this host as the same site, and would otherwise let
/// a page there embed the console's answers, or share its process.
pub(crate) async fn keep_from_other_origins(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    headers.insert("origin-agent-cluster", HeaderValue::from_static("?1"));
    response
}
