//! 1,000 watchers: on 10 connections over HTTP/2, and each on its own over HTTP/1.1.

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use super::api::Api;
use super::records::{Updater, age, process};
use crate::load::{ROUND_TIME, Sample, Tally, for_each};
use crate::{Result, fan_out};

const WATCHERS: usize = 1_000;
const CLIENTS: usize = 10;
const WRITERS: usize = 8;
const WRITE_INTERVAL: Duration = Duration::from_millis(10);
const PACED_WRITES: usize = (ROUND_TIME.as_millis() / WRITE_INTERVAL.as_millis()) as usize;
const PATIENCE: Duration = Duration::from_secs(120);

/// No other line of either side's stream is this long.
const RECORD_BYTES_MIN: usize = 200;

/// What a watcher receives. On either side an event's record is one line.
type Chunks = BoxStream<'static, Result<Bytes>>;

/// Yields how many events have just come.
fn count(chunks: Chunks) -> impl Stream<Item = Result<usize>> {
    let mut begun = 0;
    chunks.map_ok(move |chunk| {
        let (mut events, mut start) = (0, 0);
        for end in memchr::memchr_iter(b'\n', &chunk) {
            events += usize::from(take(&mut begun) + end - replace(&mut start, end) >= RECORD_BYTES_MIN);
        }
        begun += chunk.len() - start;
        events
    })
}

/// Yields the ages of the events that have just come.
fn ages(chunks: Chunks) -> impl Stream<Item = Result<Vec<Duration>>> {
    let mut unfinished = Vec::new();
    chunks.map_ok(move |chunk| {
        unfinished.extend_from_slice(&chunk);
        let (mut ages, mut start) = (Vec::new(), 0);
        for end in memchr::memchr_iter(b'\n', &unfinished) {
            ages.extend(age(&unfinished[replace(&mut start, end)..end]));
        }
        unfinished.drain(..start);
        ages
    })
}

pub struct Watched {
    api: Arc<Api>,
    group: &'static str,
    updater: Updater,
}

impl Watched {
    pub async fn new(api: &Arc<Api>, group: &'static str) -> Result<Self> {
        let updater = Updater::new(api, group, PACED_WRITES, |stamp| process(group, stamp)).await?;
        Ok(Self { api: api.clone(), group, updater })
    }

    async fn watchers(&self) -> Result<Vec<Chunks>> {
        let (path, clients) = (self.api.watch_path(self.group).await?, [(); CLIENTS].map(|()| self.api.another()));
        let open = async |number: usize| {
            Ok(clients[number % CLIENTS].open(&path).await?.into_data_stream().err_into().boxed())
        };
        for_each(0..WATCHERS, open).await
    }

    /// The events that arrive while a few writers run flat out.
    pub async fn flat_out(&self) -> Result<Sample> {
        let watchers = self.watchers().await?.into_iter().map(count);
        fan_out::measure(watchers.collect(), vec![self.updater.clone(); WRITERS]).await
    }

    /// At 100 writes a second, the time from when each was due until each watcher has it.
    pub async fn paced(&self) -> Result<Sample> {
        let mut tasks: JoinSet<Result<Vec<Duration>>> = JoinSet::new();
        for mut watcher in self.watchers().await?.into_iter().map(ages) {
            tasks.spawn(async move {
                let mut ages = Vec::new();
                while ages.len() < PACED_WRITES {
                    ages.extend(watcher.next().await.ok_or("a watch ended early")??);
                }
                Ok(ages)
            });
        }
        let started = Instant::now();
        for due in (0..PACED_WRITES as u32).map(|turn| started + WRITE_INTERVAL * turn) {
            sleep_until(due.into()).await;
            let updater = self.updater.clone();
            tasks.spawn(async move { updater.update(due).await.map(|()| Vec::new()) });
        }
        let ages = timeout(PATIENCE, tasks.join_all()).await?.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(Tally { latencies: ages.concat(), elapsed: started.elapsed() }.sample())
    }
}
