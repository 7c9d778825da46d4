//! Counts the events that reach subscribers while writers run flat out.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt};
use tokio::task::JoinSet;

use crate::Result;
use crate::load::{Caller, Sample, closed_loop};

/// Lets etcd cancel a round's watches before the next round starts.
const SETTLE_TIME: Duration = Duration::from_millis(500);

/// Each subscriber yields how many events it just got. The sample's latencies are the writers'.
pub async fn measure(
    subscribers: Vec<impl Stream<Item = Result<usize>> + Send + Unpin + 'static>,
    writers: Vec<impl Caller>,
) -> Result<Sample> {
    let delivered = Arc::new(AtomicUsize::new(0));
    let mut tasks: JoinSet<Result<()>> = JoinSet::new();
    for mut subscriber in subscribers {
        let delivered = delivered.clone();
        tasks.spawn(async move {
            while let Some(events) = subscriber.next().await {
                delivered.fetch_add(events?, Ordering::Relaxed);
            }
            Err("a subscriber's stream ended".into())
        });
    }
    let started = Instant::now();
    let writes = closed_loop(writers).await?;
    let figure = delivered.load(Ordering::Relaxed) as f64 / started.elapsed().as_secs_f64();
    if let Some(failed) = tasks.try_join_next() {
        failed??;
    }
    tasks.shutdown().await;
    tokio::time::sleep(SETTLE_TIME).await;
    Ok(Sample { figure, ..writes })
}
