//! The SDK's routes.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, ORIGIN};
use hyper::{Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Notify;
use trimtab_schemas::check::{TTL_MS_MAX, Validate};
use trimtab_schemas::whole_millis;

use super::queue::submit;
use super::shapes;
use crate::cell::shim::Shim;
use crate::{EndCause, Ending, SdkAction, ServerUpdate};

const BODY_BYTES_MAX: usize = 64 * 1024;
/// Agones puts this before every key that a game server sets, and matchmakers' selectors expect it.
const KEY_PREFIX: &str = "agones.dev/sdk-";

type Body = UnsyncBoxBody<Bytes, Infallible>;
pub(super) type Refusal = (StatusCode, String);

fn whole(value: &Value) -> Body {
    Full::from(value.to_string()).boxed_unsync()
}

pub(super) fn bad(cause: impl ToString) -> Refusal {
    (StatusCode::BAD_REQUEST, cause.to_string())
}

/// `watching` is told when the reply is one that never ends.
pub(super) async fn respond(
    shim: &Shim,
    request: Request<Incoming>,
    watching: &Notify,
) -> Result<Response<Body>, Infallible> {
    let (status, body) = match route(shim, request, watching).await {
        Ok(body) => (StatusCode::OK, body),
        Err((status, message)) => (status, whole(&shapes::error(status, &message))),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

async fn route(shim: &Shim, request: Request<Incoming>, watching: &Notify) -> Result<Body, Refusal> {
    let (head, body) = request.into_parts();
    if head.headers.contains_key(ORIGIN) {
        return Err((StatusCode::FORBIDDEN, "this is not for web pages".to_owned()));
    }
    let body = Limited::new(body, BODY_BYTES_MAX).collect().await.map_err(bad)?.to_bytes();
    let fields = || if body.is_empty() { Ok(json!({})) } else { serde_json::from_slice::<Value>(&body).map_err(bad) };
    match (head.method.as_str(), head.uri.path()) {
        ("GET", "/gameserver") => {
            let mut views = std::pin::pin!(views(shim));
            let view = views.next().await.ok_or((StatusCode::SERVICE_UNAVAILABLE, "the shim is ending".to_owned()))?;
            return Ok(whole(&view));
        }
        ("GET", "/watch/gameserver") => {
            watching.notify_one();
            let lines = views(shim).map(|view| Ok(Frame::data(format!("{}\n", json!({"result": view})).into())));
            return Ok(StreamBody::new(lines).boxed_unsync());
        }
        ("POST", "/health") => shim.pings.notify_one(),
        ("POST", "/shutdown") => shim.condemn(match shim.cause_of_clean_end() {
            EndCause::Finished => Ending::new(EndCause::Finished, "shut down"),
            cause => Ending::new(cause, "asked to shut down before it was ready"),
        }),
        // The first call only starts its life. Treated as the end of a match, it could undo its first allocation.
        ("POST", "/ready") if !(shim.is_ready() || shim.launch.has_keeper) => submit(shim, SdkAction::Ready)?,
        ("POST", "/ready") => submit(shim, SdkAction::Release)?,
        ("POST", "/allocate") => submit(shim, SdkAction::Allocate)?,
        ("POST", "/reserve") => submit(shim, SdkAction::ReserveMs(whole_millis(seconds(&fields()?)?)))?,
        ("PUT", path @ ("/metadata/label" | "/metadata/annotation")) => {
            submit(shim, SdkAction::Update(Box::new(metadata(&fields()?, path.ends_with("label"))?)))?
        }
        _ => return Err((StatusCode::NOT_FOUND, "there is no such call".to_owned())),
    }
    Ok(whole(&json!({})))
}

/// A 64-bit number may come as text.
fn seconds(fields: &Value) -> Result<Duration, Refusal> {
    let seconds = match &fields["seconds"] {
        Value::Null => Some(0),
        Value::String(text) => text.parse().ok(),
        number => number.as_u64(),
    };
    let most = TTL_MS_MAX / 1_000;
    let time = seconds.filter(|seconds| *seconds <= most).map(Duration::from_secs);
    time.ok_or_else(|| bad(format!("seconds: must be a whole number from 0 to {most}")))
}

fn metadata(fields: &Value, is_label: bool) -> Result<ServerUpdate, Refusal> {
    let key = fields["key"].as_str().filter(|key| !key.is_empty()).ok_or_else(|| bad("key: is required"))?;
    let value = if fields["value"].is_null() {
        ""
    } else {
        fields["value"].as_str().ok_or_else(|| bad("value: must be text"))?
    };
    let (update, key) = (ServerUpdate::new(), format!("{KEY_PREFIX}{key}"));
    let update = if is_label { update.label(key, value) } else { update.annotation(key, value) };
    update.validate().map(|()| update).map_err(bad)
}

/// The server as it is, and again whenever it has changed. An end shows at once, even if the store has not heard of it.
fn views(shim: &Shim) -> impl Stream<Item = Value> + use<> {
    let (mut directive, mut status) = (shim.directive.subscribe(), shim.status.subscribe());
    async_stream::stream! {
        let mut last = None;
        loop {
            let server = directive.borrow_and_update().server.clone();
            let cause = status.borrow_and_update().stage.ending().map(|ending| ending.cause);
            if let Some(server) = server.filter(|server| last.replace((server.tag, cause)) != Some((server.tag, cause))) {
                yield shapes::server(&server, cause);
            }
            tokio::select! {
                Ok(()) = directive.changed() => {}
                Ok(()) = status.changed() => {}
                else => break,
            }
        }
    }
}
