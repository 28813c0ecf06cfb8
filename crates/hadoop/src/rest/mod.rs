//! What Hadoop's HTTP interfaces have in common: how a caller is named, and how requests, answers
//! and errors look.

mod aside;
mod body;
mod document;
mod failure;
mod params;

use std::str::FromStr;

use axum::Router;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::middleware::{Next, map_request};
use axum::response::{IntoResponse, Response};
use triply_model::CallError;
use triply_proto::ParseIdError;
use url::form_urlencoded;

pub use self::aside::aside;
pub use self::body::read_body;
pub use self::document::{Document, Format, ListWriter, negotiate};
pub use self::failure::Failure;
pub use self::params::Params;

/// It proves no more than `user.name` does, so it is not signed.
const COOKIE: &str = "hadoop.auth=";

/// Who `user.name` says is calling, in this request or in an earlier one.
pub fn claimed_user(request: &Parts) -> Option<String> {
    let cookies =
        request.headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let remembered = || {
        cookies.flat_map(|line| line.split(';')).find_map(|each| each.trim().strip_prefix(COOKIE))
    };
    let named = request.uri.query().and_then(|query| value_in(query, "user.name"));
    named.or_else(|| value_in(remembered()?.trim_matches('"'), "u"))
}

/// Middleware. As in Hadoop, a caller who gives `user.name` gets a cookie that stands for it.
pub async fn remember_user(request: Request, next: Next) -> Response {
    let name = request.uri().query().and_then(|query| value_in(query, "user.name"));
    let mut response = next.run(request).await;
    let cookie = name.and_then(|name| {
        // Hadoop's client parses it, and wants just these: user, principal, type and expiry.
        let claim = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("u", &*name), ("p", &*name), ("t", "simple"), ("e", "-1")])
            .finish();
        HeaderValue::try_from(format!("{COOKIE}\"{claim}\"; Path=/; HttpOnly; SameSite=Strict"))
            .ok()
    });
    response.headers_mut().extend(cookie.map(|cookie| (header::SET_COOKIE, cookie)));
    response
}

fn value_in(pairs: &str, wanted: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(pairs.as_bytes()).find(|(key, _)| key == wanted)?;
    Some(value.into_owned())
}

pub fn parse_id<T: FromStr<Err = ParseIdError>>(text: &str) -> Result<T, CallError> {
    text.parse().map_err(|error: ParseIdError| CallError::invalid(error.to_string()))
}

/// To Hadoop, a REST path may end in a slash. A layer on `routes` itself would come after the routing.
pub fn with_any_trailing_slash(routes: Router) -> Router {
    Router::new().fallback_service(routes).layer(map_request(trim_slash))
}

async fn trim_slash(mut request: Request) -> Request {
    let (path, query) = (request.uri().path(), request.uri().query());
    if path.starts_with("/ws/v1/") && path.ends_with('/') {
        let query = query.map(|query| format!("?{query}")).unwrap_or_default();
        if let Ok(uri) = format!("{}{query}", path.trim_end_matches('/')).parse() {
            *request.uri_mut() = uri;
        }
    }
    request
}

/// Hadoop's client begins with `OPTIONS`, to learn whether it needs Kerberos.
pub async fn answer_options(request: Request, next: Next) -> Response {
    if request.method() == axum::http::Method::OPTIONS {
        return ().into_response();
    }
    next.run(request).await
}
