//! Closed loops: each caller makes its next call when the last one returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use crate::Result;

const ROUND_TIME: Duration = Duration::from_secs(2);

/// One caller, who checks each reply.
pub trait Caller: Send + 'static {
    fn call(&mut self) -> BoxFuture<'_, Result<()>>;
}

/// One round's result.
#[derive(Clone, Copy)]
pub struct Sample {
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Sample {
    /// A process's resident memory, in place of a rate.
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
        Ok(Self { per_second: figure.ok_or("no figure for memory")?.parse()?, p50_ms: 0.0, p99_ms: 0.0 })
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
            per_second: self.latencies.len() as f64 / self.elapsed.as_secs_f64(),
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
