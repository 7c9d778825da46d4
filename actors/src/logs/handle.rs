//! The handle for logs.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use async_stream::try_stream;
use futures_util::future::join_all;
use futures_util::stream::{BoxStream, SelectAll};
use futures_util::{Stream, StreamExt};
use tokio::sync::watch;
use trimtab_engine::Core;
use trimtab_schemas::check::{Checks, Validate};
use trimtab_schemas::{Error, LogBatch, LogLine, LogQuery, Result};

use super::feed;
use super::source::{self, Source};

/// How often a stream that follows looks for new cells, and for the end of its task.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Instances' output, which their cells keep.
#[derive(Clone)]
pub struct Logs {
    pub(crate) core: Core,
}

/// Lines of output. Those that had been written come in order of index and then time, and later ones as they arrive.
pub struct LogStream(BoxStream<'static, Result<LogLine>>);

impl LogStream {
    #[doc(hidden)]
    pub fn new(lines: impl Stream<Item = Result<LogLine>> + Send + 'static) -> Self {
        Self(lines.boxed())
    }
}

impl Stream for LogStream {
    type Item = Result<LogLine>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for LogStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogStream").finish_non_exhaustive()
    }
}

impl Logs {
    /// Reads the output of a process, a task, or one instance or game server, from every cell that has some.
    ///
    /// A cell that cannot send its part gives a line that is a `warning`. On a store, only a cell that runs on that
    /// store, or that has this process's server among its own, can send it.
    pub async fn read(&self, name: &str, query: &LogQuery) -> Result<LogStream> {
        self.read_at(name, query, None).await
    }
}

#[doc(hidden)]
impl Logs {
    /// `daemon` is the URL at which cells reach this process.
    pub async fn read_at(&self, name: &str, query: &LogQuery, daemon: Option<String>) -> Result<LogStream> {
        Checks::default().id("name", name).include(query).finish()?;
        let (core, name, query) = (self.core.clone(), name.to_owned(), query.clone());
        let first = source::find(&*core.current().await?, &name, &query);
        let first = first.ok_or_else(|| Error::not_found(format_args!("a process, task or instance named {name}")))?;
        let (opened_at, follows) = (core.settings.clock.now(), watch::Sender::new(query.follow && !first.is_over));
        Ok(LogStream::new(try_stream! {
            let open = |cell: &String, source: &Source| {
                feed::lines(core.clone(), cell.clone(), source.clone(), daemon.clone(), follows.subscribe())
            };
            let mut feeds = Vec::from_iter(first.cells.iter().map(|cell| open(cell, &first)));
            let mut heads = Vec::from_iter(join_all(feeds.iter_mut().map(StreamExt::next)).await.into_iter().map(Option::flatten));
            while let Some(earliest) = earliest(&heads) {
                let next = feeds[earliest].next().await.flatten();
                if let Some(line) = std::mem::replace(&mut heads[earliest], next) {
                    yield line;
                }
            }
            let (mut feeds, mut asked) = (SelectAll::from_iter(feeds), first.cells.clone());
            let (mut looks, mut revision) = (tokio::time::interval(LOOK_INTERVAL), 0);
            while *follows.borrow() || !feeds.is_empty() {
                let is_following = *follows.borrow();
                let next = tokio::select! {
                    line = feeds.next(), if !feeds.is_empty() => Ok(line),
                    _ = looks.tick(), if is_following => Ok(None),
                    () = core.until_closed() => Err(Error::unavailable("the store has shut down")),
                };
                if let Some(line) = next? {
                    if let Some(line) = line {
                        yield line;
                    }
                    continue;
                }
                let snapshot = core.cache.latest();
                if std::mem::replace(&mut revision, snapshot.revision) == revision {
                    continue;
                }
                let now = source::find(&snapshot, &name, &query).filter(|now| now.query == first.query);
                if first.is_task && now.as_ref().is_none_or(|now| now.is_over) {
                    follows.send_if_modified(std::mem::take);
                }
                let Some(mut now) = now else { continue };
                // All that a new cell has written since the stream was opened is wanted, and nothing older.
                if now.query.tail.take().is_some() && !now.is_task {
                    now.query.since = now.query.since.max(Some(opened_at));
                }
                feeds.extend(now.cells.iter().filter(|cell| asked.insert((*cell).clone())).map(|cell| open(cell, &now)));
            }
        }))
    }

    /// Takes a cell's batch, and says whether its reader had room. It is `NotFound` if the reader is not here.
    pub fn feed(&self, cell_id: &str, feed: &str, batch: LogBatch) -> Result<bool> {
        batch.validate()?;
        feed::deliver(&self.core, cell_id, feed, batch)
    }
}

/// Which of the cells' next lines comes first.
fn earliest(heads: &[Option<LogLine>]) -> Option<usize> {
    let lines = heads.iter().enumerate().filter_map(|(position, line)| Some((position, line.as_ref()?)));
    lines.min_by_key(|(_, line)| (line.index, line.time)).map(|(position, _)| position)
}
