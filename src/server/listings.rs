//! Sends a listing of any length in pieces of bounded work, which all come from one revision.
//!
//! The first piece is made like any other reply, and is usually all there is. The lister makes the others as the client
//! takes them, so that they cannot fill memory.

use futures_util::StreamExt;
use serde::Serialize;
use trimtab_schemas::Pieces;

use super::admission::Class;
use super::call::Call;
use super::handlers::Reply;
use super::response::{self, Body, JSON};
use crate::{Listing, Query, Result, Store, json};

/// Adds a piece's records to `text`, each after a comma unless it is the first of all, and gives its `next`.
fn encode(piece: Listing<impl Serialize>, has_begun: &mut bool, text: &mut Vec<u8>) -> Option<String> {
    for item in &piece.items {
        text.extend(std::mem::replace(has_begun, true).then_some(b','));
        serde_json::to_writer(&mut *text, item).expect("records have only text keys");
    }
    piece.next
}

/// Answers a request for a listing. A failure after the start breaks the connection.
pub(super) async fn reply<T: Serialize + Send + 'static, F: Future<Output = Result<Listing<T>>> + Send>(
    call: Call,
    list: impl Fn(Store, Query) -> F + Send + 'static,
) -> Reply {
    let (store, mut query): (_, Query) = (call.store().clone(), call.query()?);
    let page = query.pieces.insert(Pieces::default()).clone();
    let piece = list(store.clone(), query.clone()).await?;
    if !page.goes_on() {
        return Ok(response::of(JSON, Body::json(&piece)));
    }
    let (permit, unreadable) = (call.state.admission.permit(Class::Listing)?, json!(piece.unreadable));
    let (mut text, mut has_begun) = (format!(r#"{{"revision":{},"items":["#, piece.revision).into_bytes(), false);
    query.next = encode(piece, &mut has_begun, &mut text);
    let pieces = async_stream::try_stream! {
        let _permit = permit;
        while page.goes_on() {
            // To HTTP an empty piece is the end.
            if !text.is_empty() {
                yield std::mem::take(&mut text).into();
            }
            tokio::task::yield_now().await;
            let listed = list(store.clone(), query.clone()).await;
            let piece = listed.inspect_err(|error| tracing::error!(%error, "a listing broke off"))?;
            query.next = encode(piece, &mut has_begun, &mut text);
        }
        text.extend(format!(r#"],"unreadable":{unreadable},"next":{}}}"#, json!(query.next)).bytes());
        yield text.into();
    };
    Ok(response::of(JSON, Body::pieces(call.state.lister.run(pieces.boxed()))))
}
