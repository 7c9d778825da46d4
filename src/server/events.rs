//! The event stream, as server-sent events.

use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_stream::stream;
use futures_util::{FutureExt, Stream, StreamExt};
use hyper::body::Bytes;
use hyper::header::HeaderName;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout};
use trimtab_schemas::event::streams;

use super::bodies::EventsQuery;
use super::call::Call;
use super::callers::revoked;
use super::handlers::{Reply, live};
use super::problem::Problem;
use super::tokens::Role;
use super::{State, frames, pace};
use crate::{Cursor, Error, ErrorCode, Event, Result, Store, Watch};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// Thousands of streams share one proof that the backend answers.
const PROOF_AGE_MAX: Duration = Duration::from_millis(250);
/// How long a stream that was behind waits for more, before it looks to its heartbeats again.
const CATCH_UP_WAIT: Duration = Duration::from_millis(10);
/// Events that are ready go out together, up to about this size.
const CHUNK_BYTES: usize = 64 * 1024;

/// What a watch gave when it was last polled; none if it had nothing ready.
type Polled = Option<Option<Result<Arc<Event>>>>;

/// Events as text, and the stream's last words if it ends with them.
struct Batch {
    events: usize,
    frames: Bytes,
    farewell: Option<Bytes>,
}

pub(super) async fn follow(call: Call) -> Reply {
    let mut options = call.query::<EventsQuery>()?.into_options()?;
    if let Some(id) = call.header(HeaderName::from_static("last-event-id")).filter(|id| !id.is_empty()) {
        options.after = Some(id.parse().map_err(|error: Error| Error::invalid("Last-Event-ID", error.detail()))?);
    }
    if call.caller.role == Role::Allocator {
        let beyond = |_| Error::new(ErrorCode::Forbidden, "an allocator may follow only game servers and allocations");
        options = options.within(streams::GAME_SERVERS).map_err(beyond)?;
    }
    let options = options.hiding(call.caller.role.hidden())?;
    let mut watch = call.store().watch(options).await?;
    let start = watch.cursor().clone();
    // A failure that is known at once gets a status of its own, which also stops a browser from retrying.
    let first = match watch.next().now_or_never() {
        Some(Some(Err(error))) => return Err(error.into()),
        polled => polled,
    };
    let (state, store, revoked) = (call.state.clone(), call.store().clone(), revoked(&call));
    let first = drain(&mut watch, first);
    live("text/event-stream", chunks((state, store), call.permit, revoked, watch, start, first).map(Ok))
}

fn chunks(
    (state, store): (Arc<State>, Store),
    permit: OwnedSemaphorePermit,
    revoked: impl Future<Output = Error>,
    mut watch: Watch,
    start: Cursor,
    mut batch: Batch,
) -> impl Stream<Item = Bytes> {
    stream! {
        let _permit = permit;
        let mut revoked = pin!(revoked);
        let mut ticks = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        yield heartbeat(&start);
        loop {
            let Batch { events, frames, farewell } = batch;
            let is_behind = frames.len() >= CHUNK_BYTES || *watch.cursor() == Cursor::nowhere();
            let gathering = pace::note(events).filter(|_| !is_behind);
            // To HTTP an empty piece is the end.
            if !frames.is_empty() {
                yield frames;
            }
            if let Some(farewell) = farewell {
                yield farewell;
                break;
            }
            if let Some(until) = gathering {
                sleep_until(until).await;
            }
            let mut is_quiet = false;
            let polled = tokio::select! {
                biased;
                error = &mut revoked => Some(Some(Err(error))),
                next = watch.next(), if !is_behind => Some(next),
                // A server cut off from the backend must not look like a quiet store.
                _ = ticks.tick() => {
                    let proof = store.core().must_be_in_touch(PROOF_AGE_MAX).await;
                    is_quiet = proof.is_ok();
                    proof.err().map(|error| Some(Err(error)))
                }
                () = ready(()), if is_behind => None,
            };
            if is_quiet {
                yield heartbeat(watch.cursor());
            }
            batch = if is_behind && polled.is_none() {
                let Some(done) = state.lister.call(catch_up(watch)).await else { break };
                watch = done.0;
                done.1
            } else {
                drain(&mut watch, polled)
            };
        }
    }
}

/// A snapshot or a backlog is decoded for its subscriber alone, which is no work for a thread that serves heartbeats.
async fn catch_up(mut watch: Watch) -> (Watch, Batch) {
    let polled = timeout(CATCH_UP_WAIT, watch.next()).await.ok();
    let batch = drain(&mut watch, polled);
    (watch, batch)
}

/// Moves a client's `Last-Event-ID` without being an event.
fn heartbeat(cursor: &Cursor) -> Bytes {
    format!(": heartbeat\nid: {cursor}\n\n").into()
}

/// What was polled and whatever else is ready. It leaves nothing decoded, since the client may be slow to take it.
fn drain(watch: &mut Watch, mut polled: Polled) -> Batch {
    let (mut events, mut bytes) = (Vec::new(), 0);
    let farewell = loop {
        match polled {
            Some(Some(Ok(event))) => {
                bytes += event.frame().len();
                events.push(event);
            }
            Some(Some(Err(error))) => {
                break Some(format!("event: error\ndata: {}\n\n", serde_json::json!(Problem::from(error))).into());
            }
            Some(None) => break Some(heartbeat(watch.cursor())),
            None => break None,
        }
        polled = (bytes < CHUNK_BYTES || watch.holds_events()).then(|| watch.next().now_or_never()).flatten();
    };
    Batch { events: events.len(), frames: frames::join(events), farewell }
}
