//! Exports and imports.

use std::pin::pin;

use futures_util::{Stream, StreamExt};
use hyper::body::Bytes;
use trimtab_schemas::backup::ImportProgress;

use super::{Reply, ok};
use crate::server::call::Call;
use crate::server::callers::revoked;
use crate::server::response::{self, Body};
use crate::{Error, Result};

pub(in crate::server) const MEDIA_TYPE: &str = "application/x-ndjson";

/// A failure after the start breaks the connection, and leaves the backup without its checksum.
pub(in crate::server) async fn export(call: Call) -> Reply {
    let (export, revoked, permit) = (call.store().export().await?, revoked(&call), call.permit);
    let pieces = export.map(move |piece| {
        let _permit = &permit;
        piece.map(Bytes::from).inspect_err(|error| tracing::error!(%error, "an export broke off"))
    });
    Ok(response::of(MEDIA_TYPE, Body::pieces(until_revoked(pieces, revoked))))
}

pub(super) fn until_revoked(
    pieces: impl Stream<Item = Result<Bytes>>,
    revoked: impl Future<Output = Error>,
) -> impl Stream<Item = Result<Bytes>> {
    async_stream::stream! {
        let (pieces, revoked) = (pin!(pieces), pin!(revoked));
        let mut pieces = pieces.take_until(revoked);
        while let Some(piece) = pieces.next().await {
            yield piece;
        }
        if let Some(error) = pieces.take_result() {
            yield Err(error);
        }
    }
}

pub(in crate::server) async fn import(call: Call) -> Reply {
    // Not through `Value`, which would spell the records differently.
    let step = serde_json::from_slice(&call.body).map_err(|error| Error::invalid("body", error.to_string()))?;
    ok(ImportProgress { imported: call.store().import_step(step).await? })
}
