//! OTLP's replies. The status code tells a sender whether to retry or to drop its data.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse as _, Response};
use hyper::StatusCode;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use prost::Message as _;
use serde_json::json;
use tonic::codec::EncodeBody;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt as _};

use super::decompress::GRPC_ENCODINGS;
use crate::error::Error;
use crate::otlp::Signal;
use crate::otlp::proto::{ExportResponse, PartialSuccess};
use crate::recorder::Encoding;
use crate::server::forward::RawCodec;
use crate::server::writer::{NotStored, Stored};

const RETRY_SECONDS: u64 = 1;

/// Why a request is refused as a whole. No message quotes the request.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    BadRequest(String),
    #[error("send `Authorization: Bearer` with a token that this receiver knows")]
    Unauthenticated,
    #[error("{0}")]
    TooLarge(String),
    #[error("too many bytes are under way; send this again shortly")]
    Overloaded,
    #[error("the body came too slowly or was cut off")]
    TooSlow,
    #[error(transparent)]
    NotStored(#[from] NotStored),
    #[error("{0}")]
    NotFound(&'static str),
    #[error("OTLP requests are sent with POST")]
    Method,
    #[error("{0}")]
    Unsupported(&'static str),
}

/// How a failure is reported.
pub(super) struct Codes {
    http: StatusCode,
    grpc: Code,
    /// The label under which `/metrics` counts it.
    pub(super) reason: &'static str,
}

impl Failure {
    pub(super) fn larger_than(limit: usize) -> Self {
        Self::TooLarge(format!(
            "the request is larger than {} bytes once decompressed; send smaller batches",
            limit & !0xff
        ))
    }

    pub(super) fn codes(&self) -> Codes {
        let (http, grpc, reason) = match self {
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, Code::InvalidArgument, "bad_request"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, Code::Unimplemented, "bad_request"),
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented, "bad_request"),
            Self::Unsupported(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::Unimplemented, "bad_request"),
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, Code::Unauthenticated, "unauthenticated"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted, "too_large"),
            Self::Overloaded | Self::TooSlow => {
                (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable, "overloaded")
            }
            Self::NotStored(NotStored::Store) => {
                (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable, "store")
            }
            Self::NotStored(NotStored::QueueFull) => {
                (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable, "queue_full")
            }
        };
        Codes { http, grpc, reason }
    }

    pub(super) fn for_http(&self, encoding: Encoding) -> Response {
        let Codes { http: status, grpc: code, .. } = self.codes();
        let body = match encoding {
            Encoding::Json => {
                json!({"code": code as i32, "message": self.to_string()}).to_string().into_bytes()
            }
            Encoding::Protobuf => {
                tonic_types::Status { code: code as i32, message: self.to_string(), details: Vec::new() }
                    .encode_to_vec()
            }
        };
        let mut response = (status, [(CONTENT_TYPE, media_type(encoding))], body).into_response();
        response.headers_mut().extend(match status {
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, RETRY_SECONDS.into())),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, HeaderValue::from_static("POST"))),
            _ => None,
        });
        response
    }

    pub(super) fn for_grpc(&self) -> Response {
        let mut response = match self.codes().grpc {
            Code::Unavailable => {
                let retry = ErrorDetails::with_retry_info(Some(Duration::from_secs(RETRY_SECONDS)));
                Status::with_error_details(Code::Unavailable, self.to_string(), retry).into_http()
            }
            code => Status::new(code, self.to_string()).into_http(),
        };
        response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static(GRPC_ENCODINGS));
        response
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::BadRequest(_) => Self::BadRequest(error.to_string()),
            Error::TooLarge(_) => Self::TooLarge(error.to_string()),
            _ => NotStored::Store.into(),
        }
    }
}

impl Stored {
    pub(super) fn for_http(&self, signal: Signal, encoding: Encoding) -> Response {
        let body = match (encoding, self.message()) {
            (Encoding::Protobuf, _) => self.protobuf(),
            (Encoding::Json, None) => b"{}".into(),
            (Encoding::Json, Some(message)) => {
                let rejected = ["rejectedSpans", "rejectedLogRecords", "rejectedDataPoints"][signal as usize];
                json!({"partialSuccess": {rejected: self.refused.to_string(), "errorMessage": message}})
                    .to_string()
                    .into_bytes()
            }
        };
        ([(CONTENT_TYPE, media_type(encoding))], body).into_response()
    }

    pub(super) fn for_grpc(&self) -> Response {
        let message = futures_util::stream::iter([Ok(self.protobuf().into())]);
        let body = EncodeBody::new_server(RawCodec, message, None, Default::default(), None);
        ([(CONTENT_TYPE, "application/grpc")], Body::new(body)).into_response()
    }

    fn protobuf(&self) -> Vec<u8> {
        let partial = |message: String| PartialSuccess {
            rejected: self.refused.cast_signed(),
            error_message: message.into(),
        };
        ExportResponse { partial_success: self.message().map(partial) }.encode_to_vec()
    }

    fn message(&self) -> Option<String> {
        self.refusal.map(|refusal| format!("the first was refused because {refusal}"))
    }
}

pub(super) fn media_type(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Protobuf => "application/x-protobuf",
        Encoding::Json => "application/json",
    }
}
