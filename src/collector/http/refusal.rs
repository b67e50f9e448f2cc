//! Every way in which a request is refused.

use axum::{
    Extension, Json,
    http::{
        StatusCode,
        header::{CONNECTION, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
};

use super::browser::Explanation;
use crate::{hardware::Text, protocol::Refusal};

const BUSY_SECONDS: &str = "5";
const HASTY_SECONDS: &str = "1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Malformed,
    Unauthorised,
    ReadDenied,
    Forbidden,
    TooSlow,
    /// Part of the protocol, and no fault of anybody's.
    UnknownDigest,
    NameClash,
    TooLarge,
    Inconsistent,
    TooOften,
    Unavailable,
}

impl Reason {
    pub const COUNTED: [Self; 10] = [
        Self::Malformed,
        Self::Unauthorised,
        Self::ReadDenied,
        Self::Forbidden,
        Self::TooSlow,
        Self::NameClash,
        Self::TooLarge,
        Self::Inconsistent,
        Self::TooOften,
        Self::Unavailable,
    ];

    pub fn code(self) -> &'static str {
        self.answer().1
    }

    fn answer(self) -> (StatusCode, &'static str) {
        match self {
            Self::Malformed => (StatusCode::BAD_REQUEST, "malformed"),
            Self::Unauthorised => (StatusCode::UNAUTHORIZED, "unauthorised"),
            // Also for a node's token: after a 403, a browser would not ask for another.
            Self::ReadDenied => (StatusCode::UNAUTHORIZED, "read-denied"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too-slow"),
            Self::UnknownDigest => (StatusCode::CONFLICT, Refusal::UNKNOWN_DIGEST),
            Self::NameClash => (StatusCode::CONFLICT, "name-clash"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
            Self::Inconsistent => (StatusCode::UNPROCESSABLE_ENTITY, "inconsistent"),
            Self::TooOften => (StatusCode::TOO_MANY_REQUESTS, "too-often"),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        }
    }
}

pub struct Refused {
    pub reason: Reason,
    pub message: Text,
}

impl Refused {
    pub fn new(reason: Reason, message: impl Into<Text>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let (status, code) = self.reason.answer();
        let header = match status {
            StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, BUSY_SECONDS)]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, HASTY_SECONDS)]),
            StatusCode::UNAUTHORIZED => Some([(CONNECTION, "close")]),
            _ => None,
        };
        let explanation = Extension(Explanation(self.message.clone()));
        (status, header, explanation, Json(Refusal { code: code.into(), message: self.message })).into_response()
    }
}
