//! Who sent a request, and whether a new token file has shut them out since.

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};

use super::call::Call;
use crate::{Error, ErrorCode};

pub(super) fn authorization(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(AUTHORIZATION).map(HeaderValue::as_bytes)
}

/// Ends when the call's token no longer stands for its caller. With no tokens it never does.
pub(super) fn revoked(call: &Call) -> impl Future<Output = Error> + use<> {
    let (tokens, caller) = (call.state.tokens.clone(), call.caller.clone());
    let given = authorization(&call.request.headers).map(<[u8]>::to_vec);
    async move {
        if let Some(mut tokens) = tokens
            && tokens
                .wait_for(|tokens| !tokens.caller(given.as_deref()).is_ok_and(|now| now.is_like(&caller)))
                .await
                .is_ok()
        {
            return Error::new(ErrorCode::Unauthenticated, "this token has been withdrawn, or given another role");
        }
        std::future::pending().await
    }
}
