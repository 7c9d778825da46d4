//! Who sent a request, and whether a new token file has shut them out since.

use actix_web::HttpRequest;
use actix_web::http::header::{AUTHORIZATION, HeaderValue};
use tokio::sync::watch;

use super::tokens::{Caller, Tokens};
use crate::{Error, ErrorCode, Result};

pub(super) fn caller_of(tokens: &Tokens, request: &HttpRequest) -> Result<Caller> {
    tokens.caller(request.headers().get(AUTHORIZATION).map(HeaderValue::as_bytes))
}

/// Ends when the token of `request` no longer stands for `caller`. With no tokens it never does.
pub(super) async fn revoked(tokens: Option<watch::Receiver<Tokens>>, request: HttpRequest, caller: Caller) -> Error {
    if let Some(mut tokens) = tokens
        && tokens.wait_for(|tokens| !caller_of(tokens, &request).is_ok_and(|now| now.is_like(&caller))).await.is_ok()
    {
        return Error::new(ErrorCode::Unauthenticated, "this token has been withdrawn, or given another role");
    }
    std::future::pending().await
}
