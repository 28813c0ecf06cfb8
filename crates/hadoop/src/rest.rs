//! What Hadoop's HTTP interfaces have in common: how a caller is named, and how errors look.

use std::str::FromStr;

use axum::Json;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use triply_model::{CallError, ErrorKind};
use triply_proto::ParseIdError;
use url::form_urlencoded;

/// It proves no more than `user.name` does, so it is not signed.
const COOKIE: &str = "hadoop.auth=";

/// Who `user.name` says is calling, in this request or in an earlier one.
pub fn claimed_user(request: &Parts) -> Option<String> {
    let cookies =
        request.headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let remembered = || {
        cookies.flat_map(|line| line.split(';')).find_map(|each| each.trim().strip_prefix(COOKIE))
    };
    request.uri.query().and_then(user_in).or_else(|| user_in(remembered()?))
}

/// Middleware. As in Hadoop, a caller who gives `user.name` gets a cookie that stands for it.
pub async fn remember_user(request: Request, next: Next) -> Response {
    let name = request.uri().query().and_then(user_in);
    let mut response = next.run(request).await;
    let cookie = name.and_then(|name| {
        let claim = form_urlencoded::Serializer::new(String::new())
            .append_pair("user.name", &name)
            .finish();
        HeaderValue::try_from(format!("{COOKIE}{claim}; Path=/; HttpOnly; SameSite=Strict")).ok()
    });
    response.headers_mut().extend(cookie.map(|cookie| (header::SET_COOKIE, cookie)));
    response
}

fn user_in(query: &str) -> Option<String> {
    let (_, name) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "user.name")?;
    Some(name.into_owned())
}

pub fn parse_id<T: FromStr<Err = ParseIdError>>(text: &str) -> Result<T, CallError> {
    text.parse().map_err(|error: ParseIdError| CallError::invalid(error.to_string()))
}

/// Answered in the shape of Hadoop's `RemoteException`.
#[derive(Debug)]
pub struct Failure(CallError);

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self(error)
    }
}

impl From<tonic::Status> for Failure {
    fn from(refusal: tonic::Status) -> Self {
        Self(triply_proto::status::to_error(&refusal))
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        tonic::Status::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, package, class) = match self.0.kind {
            ErrorKind::UnknownApplication | ErrorKind::AttemptOver | ErrorKind::NotFound => {
                (StatusCode::NOT_FOUND, "yarn.webapp", "NotFoundException")
            }
            ErrorKind::Invalid
            | ErrorKind::ImpossibleSize
            | ErrorKind::BadLabel
            | ErrorKind::NotRegistered
            | ErrorKind::ApplicationOver
            | ErrorKind::NotPossibleNow => {
                (StatusCode::BAD_REQUEST, "yarn.webapp", "BadRequestException")
            }
            ErrorKind::Denied => (StatusCode::FORBIDDEN, "security", "AccessControlException"),
            ErrorKind::Unauthenticated => {
                (StatusCode::UNAUTHORIZED, "security.authorize", "AuthorizationException")
            }
            ErrorKind::Unavailable | ErrorKind::Overloaded => {
                (StatusCode::SERVICE_UNAVAILABLE, "yarn.exceptions", "YarnException")
            }
            ErrorKind::Superseded
            | ErrorKind::AnswerTooLarge
            | ErrorKind::Unsupported
            | ErrorKind::Internal => {
                (StatusCode::INTERNAL_SERVER_ERROR, "yarn.exceptions", "YarnException")
            }
        };
        let exception = json!({
            "exception": class,
            "message": self.0.message,
            "javaClassName": format!("org.apache.hadoop.{package}.{class}"),
        });
        (status, Json(json!({ "RemoteException": exception }))).into_response()
    }
}

/// Hadoop's client begins with `OPTIONS`, to learn whether it needs Kerberos.
pub async fn answer_options(request: Request, next: Next) -> Response {
    if request.method() == axum::http::Method::OPTIONS {
        return ().into_response();
    }
    next.run(request).await
}
