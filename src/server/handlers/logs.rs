//! Logs: their way in from cells, and out to readers.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::Method;
use actix_web::http::header::CACHE_CONTROL;
use actix_web::web::Bytes;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::backup::{MEDIA_TYPE, until_revoked};
use super::{Reply, ok};
use crate::server::admission::until_stalled;
use crate::server::bodies::Taken;
use crate::server::call::Call;
use crate::server::callers::revoked;
use crate::{LogLine, LogQuery, Result, json};

/// After this long with nothing to send, an empty line tells the client that we are there, and us that it is.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const LINES_PER_PIECE: usize = 256;

fn piece_of(lines: Vec<Result<LogLine>>) -> Result<Bytes> {
    let lines: Vec<String> = lines.into_iter().map(|line| Ok(json!(line?).to_string())).collect::<Result<_>>()?;
    Ok(Bytes::from(lines.join("\n") + "\n"))
}

/// A failure after the start breaks the connection.
pub(in crate::server) async fn read(call: Call) -> Reply {
    let query: LogQuery = call.query()?;
    let lines = call.store().logs().read_at(call.segment("guid"), &query, call.state.advertised.clone()).await?;
    let (mut lines, permit) = (lines.ready_chunks(LINES_PER_PIECE), call.permit);
    let pieces = async_stream::try_stream! {
        let _permit = permit;
        while let Some(ready) = timeout(HEARTBEAT_INTERVAL, lines.next()).await.unwrap_or(Some(Vec::new())) {
            yield piece_of(ready)?;
        }
    };
    // Nothing is written for a HEAD, so its stream would never learn that the client has left.
    let pieces = until_stalled(pieces.take(if call.request.method() == Method::HEAD { 0 } else { usize::MAX }));
    let revoked = revoked(call.state.tokens.clone(), call.request, call.caller);
    let mut response = HttpResponse::Ok();
    response
        .content_type(MEDIA_TYPE)
        .insert_header((CACHE_CONTROL, "no-store"))
        .insert_header(("x-accel-buffering", "no"));
    Ok(response.streaming(until_revoked(pieces, revoked)))
}

pub(in crate::server) async fn feed(call: Call) -> Reply {
    ok(Taken { taken: call.store().logs().feed(call.segment("cell_id"), call.segment("feed"), call.body()?)? })
}
