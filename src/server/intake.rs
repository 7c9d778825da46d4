//! Reads a request's body, within limits on its size, its time, and the memory that all bodies hold.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use hyper::http::request::Parts;

use super::admission::Charge;
use super::call::header;
use super::connections::LINGER;
use super::problem::Problem;
use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(30);

fn refusal(status: StatusCode, cause: impl Into<String>) -> Problem {
    Problem::new(status, Error::invalid("body", cause))
}

pub(super) async fn read(
    request: &Parts,
    payload: &mut Incoming,
    limit: usize,
    charge: &mut Charge,
) -> Result<Vec<u8>, Problem> {
    if header(request, CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok()) > Some(limit as u64) {
        return Err(too_large(limit));
    }
    if header(request, CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "must not be compressed"));
    }
    collect(payload, limit, charge).await
}

/// Throws away what comes of a body within a moment.
pub(super) async fn discard(mut payload: Incoming) {
    let _ = tokio::time::timeout(LINGER, async { while let Some(Ok(_)) = payload.frame().await {} }).await;
}

fn too_large(limit: usize) -> Problem {
    refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("must be at most {limit} bytes"))
}

pub(super) async fn collect(payload: &mut Incoming, limit: usize, charge: &mut Charge) -> Result<Vec<u8>, Problem> {
    // A body that there is no room for is read all the same. Closing on a client who is still sending could lose the refusal.
    let read = async {
        let (mut body, mut length) = (Ok(Vec::new()), 0);
        while let Some(frame) = payload.frame().await {
            let frame = frame.map_err(|error| Error::invalid("body", format!("was cut short: {error}")))?;
            let chunk = frame.into_data().unwrap_or_default();
            length += chunk.len();
            if length > limit {
                return Err(too_large(limit));
            }
            body = body.and_then(|mut body: Vec<u8>| {
                charge.for_body(length).inspect_err(|_| charge.clear())?;
                body.extend_from_slice(&chunk);
                Ok::<_, Error>(body)
            });
        }
        Ok(body?)
    };
    let late = |_| Err(refusal(StatusCode::REQUEST_TIMEOUT, format!("must arrive within {TIMEOUT:?}")));
    tokio::time::timeout(TIMEOUT, read).await.unwrap_or_else(late)
}
