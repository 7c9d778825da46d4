//! Logs: their way in from cells, and out to readers.

use std::time::Duration;

use futures_util::StreamExt;
use hyper::body::Bytes;
use tokio::time::timeout;

use super::backup::{MEDIA_TYPE, until_revoked};
use super::{Reply, live, ok};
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
    let (mut lines, revoked, permit) = (lines.ready_chunks(LINES_PER_PIECE), revoked(&call), call.permit);
    let pieces = async_stream::try_stream! {
        let _permit = permit;
        while let Some(ready) = timeout(HEARTBEAT_INTERVAL, lines.next()).await.unwrap_or(Some(Vec::new())) {
            yield piece_of(ready)?;
        }
    };
    live(MEDIA_TYPE, until_revoked(pieces, revoked))
}

pub(in crate::server) async fn feed(call: Call) -> Reply {
    ok(Taken { taken: call.store().logs().feed(call.segment("cell_id"), call.segment("feed"), call.body()?)? })
}
