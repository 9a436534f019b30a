//! The API's error responses.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use hyper::StatusCode;
use hyper::header::{HeaderValue, WWW_AUTHENTICATE};
use serde_json::json;

use crate::error::{Error, RunError};

/// A status with a message that is safe to show to whoever asked.
#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(super) fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Run(RunError::NotFound(name)) => {
                return Self::new(StatusCode::NOT_FOUND, format_args!("no run or receipt matches {name:?}"));
            }
            Error::Run(RunError::NoSuchCall { .. } | RunError::NoSuchField { .. }) => StatusCode::NOT_FOUND,
            Error::Run(RunError::Expired(_) | RunError::Erased(_)) => StatusCode::GONE,
            Error::Run(_) => StatusCode::CONFLICT,
            Error::BadRequest(_) => StatusCode::BAD_REQUEST,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Halted(_) => StatusCode::SERVICE_UNAVAILABLE,
            // The other errors can name paths and hosts, so the client does not get their text.
            _ => {
                tracing::error!("an API request failed: {error}");
                let message = "the store or a key cannot be used; the server's log says why";
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, message);
            }
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({"error": self.message}))).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
