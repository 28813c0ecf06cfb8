//! Kerberos over HTTP (RFC 4559), as Hadoop's `AuthenticationFilter` does it.

use std::net::IpAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, AUTHORIZATION, COOKIE, SET_COOKIE, USER_AGENT, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, Method, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use triply_auth::Principal;
use triply_auth::kerberos::{Authenticated, Kerberos};
use triply_model::CallError;
use triply_net::listener::Peer;
use triply_net::tls::Scheme;
use url::form_urlencoded;

use crate::rest::Failure;

const COOKIE_NAME: &str = "hadoop.auth=";
const SCHEME: &str = "Negotiate";

/// The daemon behind an HTTP port.
pub trait Server: Clone + Send + Sync + 'static {
    fn kerberos(&self) -> Option<&Kerberos>;

    /// Whether this request needs no name, or proves one in another way.
    fn is_exempt(&self, _: &Request) -> bool {
        false
    }

    /// Those that cookies may be signed with. The first signs new ones.
    fn cookie_keys(&self) -> Vec<Bytes>;

    /// The user that `client` is, or the one whom it may act as.
    fn user_of(
        &self,
        client: &Authenticated,
        proxy_for: Option<&str>,
        peer: IpAddr,
    ) -> impl Future<Output = Result<Principal, CallError>> + Send;
}

/// Middleware. It leaves the caller's [`Principal`] in the request's extensions.
pub async fn authenticate<S: Server>(
    State(server): State<S>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let kerberos = server.kerberos().filter(|kerberos| kerberos.settings().spnego);
    let Some(kerberos) = kerberos.filter(|_| !server.is_exempt(&request)) else {
        return Ok(next.run(request).await);
    };
    let peer = request.extensions().get::<Peer>().map(Peer::ip);
    let peer = peer.ok_or_else(|| CallError::internal("the caller's address is unknown"))?;
    let (client, reply) = if let Some(token) = token_in(request.headers())? {
        let accepted = kerberos.accept_http(&token).await.map_err(|cause| {
            tracing::info!(%peer, reason = ?cause.to_string(), "refused a Kerberos ticket over HTTP");
            CallError::denied(format!("Kerberos failed: {cause}"))
        })?;
        (accepted.client, Some(accepted.reply))
    } else if let Some(client) = remembered(request.headers(), &server.cookie_keys()) {
        (client, None)
    } else {
        return Ok(challenge());
    };
    let user = server.user_of(&client, do_as(request.uri()).as_deref(), peer).await?;

    let mut headers = Vec::new();
    if let Some(reply) = reply {
        if !reply.is_empty() {
            headers.push((WWW_AUTHENTICATE, format!("{SCHEME} {}", BASE64.encode(reply))));
        }
        // A browser would send the cookie to every port of this host, a container's among them.
        if let Some(key) = server.cookie_keys().first().filter(|_| !is_browser(request.headers())) {
            let name = if user.real_user.is_empty() { &user.name } else { &user.real_user };
            let value = client.to_cookie(name, key, now_ms());
            let is_https = request.extensions().get() == Some(&Scheme::Https);
            let secure = if is_https { "; Secure" } else { "" };
            headers
                .push((SET_COOKIE, format!("{COOKIE_NAME}\"{value}\"; Path=/; HttpOnly{secure}")));
        }
    }
    request.extensions_mut().insert(user);
    // Java's client logs in with this method, and needs a 200.
    let is_login = request.method() == Method::OPTIONS;
    let mut response = if is_login { ().into_response() } else { next.run(request).await };
    for (name, value) in headers {
        let value = HeaderValue::try_from(value).expect("base64 and escaped names are ASCII");
        response.headers_mut().append(name, value);
    }
    Ok(response)
}

/// Browsers send `Sec-Fetch-Dest` only to secure origins, but all of them call themselves Mozilla.
pub fn is_browser(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    headers.contains_key("sec-fetch-dest")
        || text(USER_AGENT).starts_with("Mozilla/")
        || text(ACCEPT).starts_with("text/html,application/xhtml")
}

fn challenge() -> Response {
    let reason = "this needs Kerberos: run `kinit`, and then `curl --negotiate -u :` or a browser that is set up for it";
    ([(WWW_AUTHENTICATE, SCHEME)], Failure::from(CallError::unauthenticated(reason)))
        .into_response()
}

fn token_in(headers: &HeaderMap) -> Result<Option<Vec<u8>>, CallError> {
    let credentials =
        headers.get(AUTHORIZATION).and_then(|line| line.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME));
    let token = token.map(|(_, token)| BASE64.decode(token.trim())).transpose();
    token.map_err(|_| CallError::invalid("the token in `Authorization` is not base64"))
}

fn remembered(headers: &HeaderMap, keys: &[Bytes]) -> Option<Authenticated> {
    let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(|line| line.split(';'))
        .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME))
        .find_map(|value| Authenticated::from_cookie(value.trim_matches('"'), keys, now_ms()))
}

/// The user as whom a proxy asks to act. Hadoop takes the parameter's name in any letter case.
pub fn do_as(uri: &Uri) -> Option<String> {
    let mut parameters = form_urlencoded::parse(uri.query()?.as_bytes());
    parameters
        .find(|(name, _)| name.eq_ignore_ascii_case("doAs"))
        .map(|(_, user)| user.into_owned())
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
