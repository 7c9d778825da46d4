//! The event stream, as server-sent events.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use hyper::body::Bytes;
use hyper::header::HeaderName;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep_until, timeout};
use trimtab_schemas::event::streams;

use super::bodies::EventsQuery;
use super::call::Call;
use super::callers::revoked;
use super::handlers::{Reply, live};
use super::problem::Problem;
use super::tokens::Role;
use super::{State, frames, pace};
use crate::{Cursor, Error, ErrorCode, Event, Result, Watch};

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
#[derive(Default)]
struct Batch {
    events: usize,
    frames: Bytes,
    farewell: Option<Bytes>,
    /// More is likely to be ready: the rest of a snapshot, or of a backlog.
    is_behind: bool,
}

/// What ended a stream's wait.
enum Woken {
    By(Option<Result<Arc<Event>>>),
    ForHeartbeat,
    ToCatchUp,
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
    let (first, revoked) = (drain(&mut watch, first), revoked(&call));
    let rest = chunks(call.state, call.permit, revoked, watch, first);
    live("text/event-stream", stream::iter([heartbeat(&start)]).chain(rest).map(Ok))
}

fn chunks(
    state: Arc<State>,
    permit: OwnedSemaphorePermit,
    revoked: impl Future<Output = Error>,
    mut watch: Watch,
    mut batch: Batch,
) -> impl Stream<Item = Bytes> {
    async_stream::stream! {
        let _permit = permit;
        let mut revoked = pin!(revoked);
        let mut ticks = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let Batch { events, frames, farewell, is_behind } = batch;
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
            batch = match wait(&state, &mut revoked, &mut ticks, &mut watch, is_behind).await {
                Woken::By(next) => drain(&mut watch, Some(next)),
                Woken::ForHeartbeat => Batch { frames: heartbeat(watch.cursor()), is_behind, ..Batch::default() },
                Woken::ToCatchUp => {
                    let Some(done) = state.lister.call(catch_up(watch)).await else { break };
                    watch = done.0;
                    done.1
                }
            };
        }
    }
}

async fn wait(
    state: &State,
    revoked: impl Future<Output = Error>,
    ticks: &mut Interval,
    watch: &mut Watch,
    is_behind: bool,
) -> Woken {
    tokio::select! {
        biased;
        error = revoked => Woken::By(Some(Err(error))),
        next = watch.next(), if !is_behind => Woken::By(next),
        // A server cut off from the backend must not look like a quiet store.
        _ = ticks.tick() => match state.store.core().must_be_in_touch(PROOF_AGE_MAX).await {
            Ok(()) => Woken::ForHeartbeat,
            Err(error) => Woken::By(Some(Err(error))),
        },
        () = std::future::ready(()), if is_behind => Woken::ToCatchUp,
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
    let is_behind = bytes >= CHUNK_BYTES || *watch.cursor() == Cursor::nowhere();
    Batch { events: events.len(), frames: frames::join(events), farewell, is_behind }
}
