//! Sends a log to the daemon that has a reader for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_ok;
use tokio::time::{Instant, sleep};
use trimtab_engine::Backoff;
use trimtab_schemas::LogBatch;

use super::{Reader, indices, path};
use crate::cell::{Cell, is_transient};
use crate::connection::Endpoint;
use crate::{LogLine, LogRequest};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// How often a feed with nothing to send shows that it is there, and looks for the logs of new indices.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const BATCH_BYTES: usize = 64 * 1024;
/// About what a line costs beside its text.
const LINE_OVERHEAD_BYTES: usize = 128;
const PAUSES: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500));
/// A daemon asks again long before this, if it is still there.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);

/// The reader has gone.
struct Closed;

struct Feed<'a> {
    request: &'a LogRequest,
    daemon: Endpoint,
    batch: LogBatch,
    bytes: usize,
    sent_at: Instant,
}

impl<'a> Feed<'a> {
    /// Only the daemon that has the reader takes an empty batch.
    async fn open(cell: &Cell, request: &'a LogRequest) -> crate::Result<Self> {
        let ask = async |daemon: Endpoint| {
            daemon.feed_logs(&request.cell_id, &request.feed, &LogBatch::default()).await.map(|_| daemon)
        };
        let daemons = cell.client.each_server(request.daemon.as_deref());
        let (daemon, _) = select_ok(daemons.into_iter().map(|daemon| ask(daemon).boxed())).await?;
        Ok(Self { request, daemon, batch: LogBatch::default(), bytes: 0, sent_at: Instant::now() })
    }

    /// Waits for as long as the reader is behind. Only this feed waits: the instance writes to its file.
    async fn flush(&mut self, caught_up: bool) -> Result<(), Closed> {
        (self.batch.number, self.batch.caught_up) = (self.batch.number + 1, caught_up);
        let (mut backoff, mut heard_at) = (PAUSES, Instant::now());
        loop {
            match self.daemon.feed_logs(&self.request.cell_id, &self.request.feed, &self.batch).await {
                Ok(true) => break,
                Ok(false) => heard_at = Instant::now(),
                Err(error) if is_transient(&error) && heard_at.elapsed() < SILENCE_LIMIT => {}
                Err(_) => return Err(Closed),
            }
            backoff.pause().await;
        }
        (self.batch.lines, self.bytes, self.sent_at) = (Vec::new(), 0, Instant::now());
        Ok(())
    }

    async fn add(&mut self, lines: Vec<LogLine>) -> Result<(), Closed> {
        for line in lines {
            self.bytes += line.text.len() + LINE_OVERHEAD_BYTES;
            self.batch.lines.push(line);
            if self.bytes >= BATCH_BYTES {
                self.flush(false).await?;
            }
        }
        if self.sent_at.elapsed() >= HEARTBEAT_INTERVAL { self.flush(false).await } else { Ok(()) }
    }

    async fn give_up(&mut self, cause: &str) -> Result<(), Closed> {
        self.add(vec![LogLine::warning(format!("the cell {} {cause}", self.request.cell_id))]).await?;
        self.flush(true).await
    }

    async fn send(&mut self, cell: &Cell) -> Result<(), Closed> {
        let LogRequest { name, query, .. } = self.request;
        let (logs, mut readers, mut listed_at) = (cell.folder.logs(), BTreeMap::new(), None::<Instant>);
        for pass in 0_u64.. {
            if listed_at.is_none_or(|then| then.elapsed() >= HEARTBEAT_INTERVAL / 2) {
                listed_at = Some(Instant::now());
                let mut query = query.clone();
                query.tail = query.tail.filter(|_| pass == 0);
                for index in query.index.map_or_else(|| indices(&logs, name), |index| vec![index]) {
                    readers
                        .entry(index)
                        .or_insert_with(|| Reader::new(path(&logs, name, index), index, query.clone(), true));
                }
            }
            // Each reader that follows holds a file open, and instances come first.
            let _shares = Vec::from_iter(readers.values().filter(|_| query.follow).map(|_| cell.fitness.share()));
            if query.follow && cell.fitness.must_have_files().is_err() {
                return self.give_up("has too few open files to spare for following this log").await;
            }
            for (index, mut reader) in std::mem::take(&mut readers) {
                loop {
                    let (lines, is_last) = match reader.read() {
                        Ok(read) => read,
                        Err(error) => return self.give_up(&format!("cannot read its log: {error}")).await,
                    };
                    self.add(lines).await?;
                    // The cell's heartbeats share this thread.
                    tokio::task::yield_now().await;
                    if is_last {
                        break;
                    }
                }
                readers.extend(query.follow.then_some((index, reader)));
            }
            self.add(Vec::new()).await?;
            if pass == 0 || !self.batch.lines.is_empty() {
                self.flush(pass == 0).await?;
            }
            if !query.follow {
                break;
            }
            sleep(LOOK_INTERVAL).await;
        }
        Ok(())
    }
}

/// Returns when the log has been sent, or its reader has gone.
pub(in crate::cell) async fn send(cell: Arc<Cell>, request: Arc<LogRequest>) {
    let mut feed = match Feed::open(&cell, &request).await {
        Ok(feed) => feed,
        Err(error) => return tracing::debug!(%error, daemon = request.daemon, "cannot find the reader of a log"),
    };
    let _ = match cell.feeds.try_acquire() {
        Ok(_turn) => feed.send(&cell).await,
        Err(_) => feed.give_up("is sending too many logs already").await,
    };
}
