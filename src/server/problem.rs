//! Errors as `application/problem+json` (RFC 9457).

use hyper::StatusCode;
use hyper::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use schemars::JsonSchema;
use serde::Serialize;
use trimtab_schemas::check::quoted;

use super::response::{self, Body, Build, Response};
use super::routes::Route;
use crate::{Error, ErrorCode};

/// Why a request failed. Unless `outcome_unknown` is set, the write was not applied.
#[derive(Serialize, JsonSchema)]
pub(super) struct Problem {
    /// The name of the HTTP status.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    #[serde(flatten)]
    error: Error,
    #[serde(skip)]
    allowed_methods: Option<String>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, error: Error) -> Self {
        Self {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            error,
            allowed_methods: None,
        }
    }

    /// `routes` are those that the request's path has.
    pub(super) fn no_route(path: &str, routes: &[Route]) -> Self {
        if routes.is_empty() {
            // Not `NotFound`, which a client would take for an absent record.
            let error = Error::invalid("path", format!("{} is no route; see /openapi.json, or /ui", quoted(path)));
            return Self::new(StatusCode::NOT_FOUND, error);
        }
        let allowed = routes.iter().map(|route| route.method.as_str()).collect::<Vec<_>>().join(", ");
        let error = Error::invalid("method", format!("must be one of {allowed}"));
        Self { allowed_methods: Some(allowed), ..Self::new(StatusCode::METHOD_NOT_ALLOWED, error) }
    }

    pub(super) fn status(&self) -> u16 {
        self.status
    }

    pub(super) fn error(&self) -> &Error {
        &self.error
    }

    pub(super) fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let response = response::of("application/problem+json", Body::json(&self)).having_status(status);
        match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => response.with(RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => response.with(WWW_AUTHENTICATE, "Bearer"),
            _ => response.with_text(ALLOW, self.allowed_methods),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            _ if error.code().is_script_failure() => StatusCode::UNPROCESSABLE_ENTITY,
            _ if error.code().is_bad_input() => StatusCode::BAD_REQUEST,
            ErrorCode::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
            _ if error.code().is_missing() => StatusCode::NOT_FOUND,
            _ if error.code().is_conflict() => StatusCode::CONFLICT,
            ErrorCode::Compacted => StatusCode::GONE,
            ErrorCode::Lagged | ErrorCode::Overloaded | ErrorCode::Contention => StatusCode::TOO_MANY_REQUESTS,
            ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorCode::NoSpace => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}
