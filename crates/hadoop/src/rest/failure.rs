//! Errors, with the status and the class that Hadoop has for the same cause.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use triply_model::{CallError, ErrorKind};

use super::document::Document;

/// Answered in the shape of Hadoop's `RemoteException`.
#[derive(Debug)]
pub struct Failure {
    error: CallError,
    is_illegal_argument: bool,
}

impl Failure {
    /// A bad request, at one of the routes where Hadoop lets Java's own exception through.
    pub fn illegal_argument(error: CallError) -> Self {
        Self { error, is_illegal_argument: true }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self { error, is_illegal_argument: false }
    }
}

impl From<tonic::Status> for Failure {
    fn from(refusal: tonic::Status) -> Self {
        triply_proto::status::to_error(&refusal).into()
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        tonic::Status::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, package, class) = match self.error.kind {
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
            ErrorKind::Denied => (StatusCode::FORBIDDEN, "yarn.webapp", "ForbiddenException"),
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
        let (package, class) = match self.is_illegal_argument {
            true => ("java.lang".to_owned(), "IllegalArgumentException"),
            false => (format!("org.apache.hadoop.{package}"), class),
        };
        let exception = json!({
            "exception": class,
            "message": self.error.message,
            "javaClassName": format!("{package}.{class}"),
        });
        (status, Document::named("RemoteException", exception)).into_response()
    }
}
