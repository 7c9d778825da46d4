//! The SDK's routes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, ORIGIN};
use hyper::{Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab::ServerUpdate;
use trimtab_schemas::check::Validate;

use super::{Shared, Wish, shapes};

const BODY_BYTES_MAX: usize = 64 * 1024;
/// Agones puts this before every key that a game server sets, and matchmakers' selectors expect it.
const KEY_PREFIX: &str = "agones.dev/sdk-";

type Body = UnsyncBoxBody<Bytes, Infallible>;
type Refusal = (StatusCode, String);

fn whole(value: &Value) -> Body {
    Full::from(value.to_string()).boxed_unsync()
}

fn bad(cause: impl ToString) -> Refusal {
    (StatusCode::BAD_REQUEST, cause.to_string())
}

pub(super) async fn respond(shared: Arc<Shared>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let (status, body) = match route(&shared, request).await {
        Ok(body) => (StatusCode::OK, body),
        Err((status, message)) => (status, whole(&shapes::error(status, &message))),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

async fn route(shared: &Shared, request: Request<Incoming>) -> Result<Body, Refusal> {
    let (head, body) = request.into_parts();
    if head.headers.contains_key(ORIGIN) {
        return Err((StatusCode::FORBIDDEN, "this is not for web pages".to_owned()));
    }
    let body = Limited::new(body, BODY_BYTES_MAX).collect().await.map_err(bad)?.to_bytes();
    let fields = || if body.is_empty() { Ok(json!({})) } else { serde_json::from_slice::<Value>(&body).map_err(bad) };
    let wish = |wish: Wish| {
        shared
            .wishes
            .try_send(wish)
            .map_err(|_| (StatusCode::TOO_MANY_REQUESTS, "too many calls are waiting for the daemon".to_owned()))
    };
    match (head.method.as_str(), head.uri.path()) {
        ("GET", "/gameserver") => {
            let mut orders = shared.orders.clone();
            let server =
                orders.wait_for(|orders| orders.server.is_some()).await.ok().and_then(|orders| orders.server.clone());
            return server
                .map(|server| whole(&shapes::server(&server)))
                .ok_or((StatusCode::SERVICE_UNAVAILABLE, "the cell is ending".to_owned()));
        }
        ("GET", "/watch/gameserver") => return Ok(follow(shared)),
        ("POST", "/health") => drop(shared.last_ping.send_replace(Some(Instant::now()))),
        ("POST", "/shutdown") => drop(shared.wants_shutdown.send_replace(true)),
        ("POST", "/ready") => {
            // The first call only starts its life. Treated as the end of a match, it could undo its first allocation.
            let is_running =
                shared.orders.borrow().server.as_ref().is_some_and(|server| server.status.address.is_some());
            if shared.is_ready.send_replace(true) || is_running {
                wish(Wish::Ready)?;
            }
        }
        ("POST", path @ ("/allocate" | "/reserve")) => {
            wish(if path == "/allocate" { Wish::Allocate } else { Wish::Reserve(seconds(&fields()?)?) })?;
            shared.is_ready.send_replace(true);
        }
        ("PUT", path @ ("/metadata/label" | "/metadata/annotation")) => {
            wish(Wish::Update(Box::new(metadata(&fields()?, path.ends_with("label"))?)))?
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
    seconds.map(Duration::from_secs).ok_or_else(|| bad("seconds: must be a whole number, 0 or more"))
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

/// One line for the server as it is, and one whenever it has changed.
fn follow(shared: &Shared) -> Body {
    let mut orders = shared.orders.clone();
    let lines = async_stream::stream! {
        let mut last = None;
        loop {
            let server = orders.borrow_and_update().server.clone();
            if let Some(server) = server.filter(|server| std::mem::replace(&mut last, server.tag) != server.tag) {
                yield Ok(Frame::data(format!("{}\n", json!({"result": shapes::server(&server)})).into()));
            }
            if orders.changed().await.is_err() {
                break;
            }
        }
    };
    StreamBody::new(lines).boxed_unsync()
}
