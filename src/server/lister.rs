//! One thread for the long replies: listings, snapshots and backlogs. They take turns there, so that no number of them
//! delays a heartbeat.

use std::io;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use hyper::body::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::threads;
use crate::{Error, Result};

/// Hands work to the thread.
pub(super) struct Lister(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

impl Lister {
    pub(super) fn start(stop: CancellationToken) -> io::Result<Self> {
        let (sender, mut tasks) = mpsc::unbounded_channel();
        let work = async move || {
            while let Some(task) = tasks.recv().await {
                tokio::spawn(task);
            }
            Ok(())
        };
        threads::run("trimtab-lister", stop, work).map(|_| Self(sender))
    }

    /// Runs `work` on the thread, unless that has gone.
    pub(super) async fn call<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let (sender, result) = oneshot::channel();
        self.0.send(async move { drop(sender.send(work.await)) }.boxed()).ok()?;
        result.await.ok()
    }

    /// Polls `source` on the thread, one piece ahead of the reader.
    pub(super) fn run(
        &self,
        mut source: BoxStream<'static, Result<Bytes>>,
    ) -> impl Stream<Item = Result<Bytes>> + use<> {
        let (sender, mut pieces) = mpsc::channel(1);
        let task = async move { while sender.send(source.next().await).await.is_ok() {} };
        // If the thread has gone, so has the sender.
        let _ = self.0.send(task.boxed());
        async_stream::try_stream! {
            while let Some(piece) = pieces.recv().await.ok_or_else(|| Error::unavailable("the listing broke off"))? {
                yield piece?;
            }
        }
    }
}
