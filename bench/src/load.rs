//! Closed loops: each caller makes its next call when the last one returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;

use crate::Result;

/// The two sides take turns this often, and each figure is the median.
const ROUNDS: usize = 3;
pub const ROUND_TIME: Duration = Duration::from_secs(2);
const SET_UP_CALLERS: usize = 256;

/// One caller, who checks each reply.
pub trait Caller: Send + 'static {
    fn call(&mut self) -> BoxFuture<'_, Result<()>>;
}

impl<F: FnMut() -> Call + Send + 'static, Call: Future<Output = Result<()>> + Send + 'static> Caller for F {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self())
    }
}

/// Every round of a row, for us and for the peer.
pub type Rounds = (Vec<Sample>, Vec<Sample>);

pub async fn rounds(mut round: impl AsyncFnMut() -> Result<(Sample, Sample)>) -> Result<Rounds> {
    let mut all = Rounds::default();
    for _ in 0..ROUNDS {
        all.extend([round().await?]);
    }
    Ok(all)
}

/// One round's result.
#[derive(Clone, Copy)]
pub struct Sample {
    /// A rate for each second, unless it is a size or a count.
    pub figure: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Sample {
    pub const fn of(figure: f64) -> Self {
        Self { figure, p50_ms: 0.0, p99_ms: 0.0 }
    }

    pub fn lasting(time: Duration) -> Self {
        Tally { latencies: vec![time], elapsed: time }.sample()
    }

    /// The time that one piece of work takes.
    pub async fn time(work: impl Future<Output = Result<()>>) -> Result<Self> {
        let started = Instant::now();
        work.await?;
        Ok(Self::lasting(started.elapsed()))
    }

    /// A process's resident memory.
    pub fn resident_kib(pid: u32) -> Result<Self> {
        Self::kib(pid, "VmRSS:")
    }

    /// The most that it has been.
    pub fn peak_kib(pid: u32) -> Result<Self> {
        Self::kib(pid, "VmHWM:")
    }

    fn kib(pid: u32, field: &str) -> Result<Self> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
        let figure = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(Self::of(figure.ok_or("no figure for memory")?.parse()?))
    }
}

/// The calls of one round, and how long they took in all.
#[derive(Default)]
pub struct Tally {
    pub latencies: Vec<Duration>,
    pub elapsed: Duration,
}

impl Tally {
    /// Runs the callers until they have made `calls` between them, or the round's time is up.
    pub async fn add(&mut self, callers: Vec<impl Caller>, calls: usize) -> Result<()> {
        let (started, time_left, made) =
            (Instant::now(), ROUND_TIME.saturating_sub(self.elapsed), Arc::new(AtomicUsize::new(0)));
        let mut tasks: JoinSet<Result<Vec<Duration>>> = JoinSet::new();
        for mut caller in callers {
            let made = made.clone();
            tasks.spawn(async move {
                let (mut latencies, mut last) = (Vec::new(), Instant::now());
                while last - started < time_left && made.fetch_add(1, Ordering::Relaxed) < calls {
                    caller.call().await?;
                    let now = Instant::now();
                    latencies.push(now - std::mem::replace(&mut last, now));
                }
                Ok(latencies)
            });
        }
        let latencies = tasks.join_all().await;
        self.elapsed += started.elapsed();
        self.latencies.extend(latencies.into_iter().collect::<Result<Vec<_>>>()?.concat());
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.elapsed >= ROUND_TIME
    }

    pub fn sample(mut self) -> Sample {
        self.latencies.sort_unstable();
        let percentile = |percent: usize| self.latencies[self.latencies.len() * percent / 100].as_secs_f64() * 1000.0;
        Sample {
            figure: self.latencies.len() as f64 / self.elapsed.as_secs_f64(),
            p50_ms: percentile(50),
            p99_ms: percentile(99),
        }
    }
}

pub async fn closed_loop(callers: Vec<impl Caller>) -> Result<Sample> {
    let mut tally = Tally::default();
    tally.add(callers, usize::MAX).await?;
    Ok(tally.sample())
}

/// Does work that is off the clock, many calls at a time. The results are in the order that they came.
pub async fn for_each<T, R>(items: impl IntoIterator<Item = T>, call: impl AsyncFn(T) -> Result<R>) -> Result<Vec<R>> {
    stream::iter(items).map(|item| call(item)).buffer_unordered(SET_UP_CALLERS).try_collect().await
}
