//! Exports and imports.

use actix_web::HttpResponse;
use actix_web::web::Bytes;
use futures_util::StreamExt;
use trimtab::Error;
use trimtab_schemas::backup::ImportProgress;

use super::{Reply, ok};
use crate::server::admission::until_stalled;
use crate::server::call::Call;

pub(in crate::server) const MEDIA_TYPE: &str = "application/x-ndjson";

/// A failure after the start breaks the connection, and leaves the backup without its checksum.
pub(in crate::server) async fn export(call: Call) -> Reply {
    let (export, place) = (call.store().export().await?, call.place);
    let pieces = export.map(move |piece| {
        let _place = &place;
        piece.map(Bytes::from).inspect_err(|error| tracing::error!(%error, "an export broke off"))
    });
    Ok(HttpResponse::Ok().content_type(MEDIA_TYPE).streaming(until_stalled(pieces)))
}

pub(in crate::server) async fn import(call: Call) -> Reply {
    // Not through `Value`, which would spell the records differently.
    let step = serde_json::from_slice(&call.body).map_err(|error| Error::invalid("body", error.to_string()))?;
    ok(ImportProgress { imported: call.store().import_step(step).await? })
}
