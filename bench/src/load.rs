//! Closed loops: each caller makes its next call when the last one returns.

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

pub async fn closed_loop(callers: Vec<impl Caller>) -> Result<Sample> {
    let started = Instant::now();
    let mut tasks: JoinSet<Result<Vec<Duration>>> = JoinSet::new();
    for mut caller in callers {
        tasks.spawn(async move {
            let (mut latencies, mut last) = (Vec::new(), Instant::now());
            while last - started < ROUND_TIME {
                caller.call().await?;
                let now = Instant::now();
                latencies.push(now - std::mem::replace(&mut last, now));
            }
            Ok(latencies)
        });
    }
    let latencies = tasks.join_all().await;
    let elapsed = started.elapsed();
    let mut latencies = latencies.into_iter().collect::<Result<Vec<_>>>()?.concat();
    latencies.sort_unstable();
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1000.0;
    Ok(Sample {
        per_second: latencies.len() as f64 / elapsed.as_secs_f64(),
        p50_ms: percentile(50),
        p99_ms: percentile(99),
    })
}
