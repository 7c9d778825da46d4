//! Sends a listing of any length in pieces of bounded work, which all come from one revision.
//!
//! The first piece is made like any other reply, and is usually all there is. The others are made on one thread of their
//! own, as the client takes them, so that no number of them delays a heartbeat or fills memory.

use std::io;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use hyper::body::Bytes;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::admission::Class;
use super::call::Call;
use super::handlers::Reply;
use super::response::{self, Body, JSON};
use super::threads;
use crate::{Error, Listing, Query, Result, Store, json};

/// Hands work to the thread.
pub(super) struct Lister(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

impl Lister {
    pub(super) fn start(stop: CancellationToken) -> io::Result<Self> {
        let (sender, mut tasks) = mpsc::unbounded_channel();
        let work = async move || {
            while let Some(task) = tasks.recv().await {
                tokio::spawn(task);
            }
            Ok(())
        };
        threads::run("trimtab-lister", stop, work).map(|_| Self(sender))
    }

    /// Polls `source` on the thread, one piece ahead of the reader.
    fn run(&self, mut source: BoxStream<'static, Result<Bytes>>) -> impl Stream<Item = Result<Bytes>> + use<> {
        let (sender, mut pieces) = mpsc::channel(1);
        let task = async move { while sender.send(source.next().await).await.is_ok() {} };
        // If the thread has gone, so has the sender.
        let _ = self.0.send(task.boxed());
        async_stream::try_stream! {
            while let Some(piece) = pieces.recv().await.ok_or_else(|| Error::unavailable("the listing broke off"))? {
                yield piece?;
            }
        }
    }
}

/// Whether a piece ended only because it had done enough work.
fn goes_on<T>(piece: &Listing<T>, query: &Query) -> bool {
    let sent = query.sent.unwrap_or(0) + piece.items.len();
    piece.next.is_some() && query.limit.is_none_or(|limit| sent < limit as usize)
}

/// Adds a piece's records to `text`, and moves `query` past them. Says whether more pieces follow.
fn encode<T: Serialize>(piece: Listing<T>, query: &mut Query, text: &mut Vec<u8>) -> bool {
    let (goes_on, sent) = (goes_on(&piece, query), query.sent.get_or_insert(0));
    for item in piece.items {
        text.extend((*sent > 0).then_some(b','));
        serde_json::to_writer(&mut *text, &item).expect("records have only text keys");
        *sent += 1;
    }
    query.next = piece.next;
    goes_on
}

/// Answers a request for a listing. A failure after the start breaks the connection.
pub(super) async fn reply<T: Serialize + Send + 'static, F: Future<Output = Result<Listing<T>>> + Send>(
    call: Call,
    list: impl Fn(Store, Query) -> F + Send + 'static,
) -> Reply {
    let (store, mut query): (_, Query) = (call.store().clone(), call.query()?);
    query.sent = Some(0);
    let first = list(store.clone(), query.clone()).await?;
    if !goes_on(&first, &query) {
        return Ok(response::of(JSON, Body::json(&first)));
    }
    let (permit, unreadable) = (call.state.admission.permit(Class::Listing)?, json!(first.unreadable));
    let mut text = format!(r#"{{"revision":{},"items":["#, first.revision).into_bytes();
    let mut goes_on = encode(first, &mut query, &mut text);
    let pieces = async_stream::try_stream! {
        let _permit = permit;
        while goes_on {
            // To HTTP an empty piece is the end.
            if !text.is_empty() {
                yield std::mem::take(&mut text).into();
            }
            tokio::task::yield_now().await;
            let piece = list(store.clone(), query.clone()).await?;
            goes_on = encode(piece, &mut query, &mut text);
        }
        text.extend(format!(r#"],"unreadable":{unreadable},"next":{}}}"#, json!(query.next)).bytes());
        yield text.into();
    };
    Ok(response::of(JSON, Body::pieces(call.state.lister.run(pieces.boxed()))))
}
