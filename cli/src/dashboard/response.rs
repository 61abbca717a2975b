//! Failures as the HTTP responses that the page reads.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;
use tonic::Code;
use towline_common::runtime::refusal::Refusal;

use crate::error::Error;

/// A request that is turned away before it reaches a call.
#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error("the dashboard answers only its own page, at localhost")]
    ForeignSite,
    #[error("open the address that `towline dashboard` printed")]
    WrongKey,
    #[error("files take GET, and calls take POST")]
    WrongMethod,
    #[error("there is no such file")]
    NoSuchFile,
    #[error("the request is cut short, or over 64 KiB")]
    UnreadableBody,
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let status = match self {
            Self::ForeignSite => StatusCode::FORBIDDEN,
            Self::WrongKey => StatusCode::UNAUTHORIZED,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::NoSuchFile => StatusCode::NOT_FOUND,
            Self::UnreadableBody => StatusCode::PAYLOAD_TOO_LARGE,
        };
        (status, Json(json!({"error": self.to_string()}))).into_response()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Usage(_) => StatusCode::BAD_REQUEST,
            error if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            error if error.is(Code::NotFound) => StatusCode::NOT_FOUND,
            error if error.is(Code::Aborted) => StatusCode::CONFLICT,
            error if error.is(Code::PermissionDenied) || error.is(Code::Unauthenticated) => {
                StatusCode::FORBIDDEN
            }
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        let needs_confirmation = match &self {
            Self::Broker(status) => Refusal::of(status) == Some(Refusal::NeedsConfirmation),
            _ => false,
        };
        let body = json!({"error": self.to_string(), "needsConfirmation": needs_confirmation});
        (status, Json(body)).into_response()
    }
}
