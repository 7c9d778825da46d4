//! One cell's part of a log: asking for it, taking its batches in, and asking again if they stop.

use std::time::Duration;

use async_stream::stream;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use trimtab_engine::{Core, Lifetime, random_seed};
use trimtab_schemas::stored::Key;
use trimtab_schemas::{
    Capability, CellRegistration, Error, LogBatch, LogLine, LogPosition, LogQuery, LogRequest, Result,
};

use super::source::Source;
use super::{LogFamily, Writes};

/// A cell that follows sends a batch every 2 seconds, with lines or none.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);
const REQUEST_TTL: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);
const BATCHES_HELD_MAX: usize = 2;

pub(super) struct Inbox {
    batches: mpsc::Sender<LogBatch>,
    /// The number of the last batch that was taken.
    taken: u64,
}

/// Hands a batch to its reader, and says whether that had room. It never waits, so a slow reader holds nothing up.
pub(super) fn deliver(core: &Core, cell: &str, feed: &str, batch: LogBatch) -> Result<bool> {
    let family = core.controller::<LogFamily>();
    let inbox = family.inboxes.get_mut(&(cell.to_owned(), feed.to_owned()));
    let number = batch.number;
    // A cell that has restarted would count from 1 again, and its new batches would pass for repeats.
    let inbox = inbox.filter(|inbox| number > 0 || inbox.taken == 0);
    let mut inbox = inbox.ok_or_else(|| Error::not_found("a reader for that feed"))?;
    if number > inbox.taken && inbox.batches.try_send(batch).is_ok() {
        inbox.taken = number;
    }
    Ok(number <= inbox.taken)
}

/// The reader's end of an inbox. Once it is dropped, the cell's next batch tells it so.
struct Feed {
    core: Core,
    key: (String, String),
    batches: mpsc::Receiver<LogBatch>,
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.core.controller::<LogFamily>().inboxes.remove(&self.key);
    }
}

/// The error says why the cell will send nothing.
async fn ask(core: &Core, request: LogRequest) -> Result<Feed, String> {
    let snapshot = core.cache.latest();
    match snapshot.get::<CellRegistration>(&Key::Presence(request.cell_id.as_str().into())).ok().flatten() {
        None => return Err("is absent".to_owned()),
        Some(cell) if !cell.can(Capability::Logs) => return Err("cannot send logs".to_owned()),
        Some(_) => {}
    }
    let ((sender, batches), key) = (mpsc::channel(BATCHES_HELD_MAX), (request.cell_id.clone(), request.feed.clone()));
    core.controller::<LogFamily>().inboxes.insert(key.clone(), Inbox { batches: sender, taken: 0 });
    let feed = Feed { core: core.clone(), key, batches };
    let stored = core.decide::<LogFamily, _>(move |tx| {
        let key = Key::LogRequest(request.cell_id.as_str().into(), request.feed.as_str().into());
        tx.put_for(key, request.clone(), Lifetime::AtLeast(REQUEST_TTL));
        Ok(())
    });
    stored.await.map(|()| feed).map_err(|error| format!("could not be asked ({})", error.detail()))
}

/// A cell's lines, with a `None` after those that had been written when they were asked for.
///
/// While `follows` holds, a cell that fails is asked again. Once it no longer does, the cell is asked for the rest.
pub(super) fn lines(
    core: Core,
    cell: String,
    Source { name, query: first, .. }: Source,
    daemon: Option<String>,
    mut follows: watch::Receiver<bool>,
) -> BoxStream<'static, Option<LogLine>> {
    let lines = stream! {
        let (mut position, mut has_caught_up, mut is_in_trouble) = (LogPosition::default(), false, false);
        loop {
            let follow = *follows.borrow_and_update();
            let query: LogQuery = position.resume(&first, has_caught_up).follow(follow);
            let request = LogRequest::new(&cell, format!("{:016x}", random_seed()), &name, query, daemon.clone());
            let trouble = match ask(&core, request).await {
                Err(trouble) => Some(trouble),
                Ok(mut feed) => loop {
                    let batch = tokio::select! {
                        batch = timeout(SILENCE_LIMIT, feed.batches.recv()) => batch.ok().flatten(),
                        Ok(()) = follows.changed() => break None,
                    };
                    let Some(batch) = batch else {
                        break Some("does not answer, or cannot reach this daemon at its --advertise URL".to_owned());
                    };
                    for mut line in batch.lines.into_iter().filter(|line| position.advance(line)) {
                        line.cell_id.clone_from(&cell);
                        yield Some(line);
                    }
                    if batch.caught_up {
                        (has_caught_up, is_in_trouble) = (true, false);
                        position.end_backlog();
                        yield None;
                        if !follow {
                            return;
                        }
                    }
                },
            };
            let Some(trouble) = trouble else { continue };
            if !std::mem::replace(&mut is_in_trouble, true) {
                let effect = if follow { "held up" } else { "missing" };
                let mut warning = LogLine::warning(format!("the cell {cell} {trouble}, so its lines are {effect}"));
                warning.cell_id.clone_from(&cell);
                yield Some(warning);
            }
            yield None;
            if !follow {
                return;
            }
            sleep(PAUSE).await;
        }
    };
    lines.boxed()
}
