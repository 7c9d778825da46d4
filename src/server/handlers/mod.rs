//! Each route's work: read the request, make one call on the store, write the reply.

pub(super) mod actual;
pub(super) mod backup;
pub(super) mod cells;
mod conditional;
pub(super) mod desired;
pub(super) mod game_servers;
pub(super) mod logs;
pub(super) mod objects;
pub(super) mod ports;
pub(super) mod resources;
pub(super) mod store;
pub(super) mod tasks;
pub(super) mod traffic;
pub(super) mod units;

use futures_util::Stream;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{CACHE_CONTROL, HeaderName};
use serde::Serialize;

use super::listings::reply as listed;
use super::problem::Problem;
use super::response::{self, Body, Build, JSON, Response};

pub(super) type Reply = Result<Response, Problem>;

pub(super) fn ok(body: impl Serialize) -> Reply {
    Ok(response::of(JSON, Body::json(&body)))
}

fn no_content((): ()) -> Reply {
    Ok(response::empty(StatusCode::NO_CONTENT))
}

/// A reply that goes on as things happen, so that a proxy must not hold any of it back.
pub(super) fn live(media_type: &'static str, pieces: impl Stream<Item = crate::Result<Bytes>> + 'static) -> Reply {
    let response = response::of(media_type, Body::pieces(pieces)).with(CACHE_CONTROL, "no-store");
    Ok(response.with(HeaderName::from_static("x-accel-buffering"), "no"))
}
