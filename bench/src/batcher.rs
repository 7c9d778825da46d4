//! The limit for guarded writes: the peer's opaque writes in shared, all-or-nothing transactions, with no watch.

use std::sync::Arc;

use etcd_client::{Compare, KvClient, TxnOp};
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::Result;
use crate::load::Caller;
use crate::peer::{Writer, commit};

const IN_FLIGHT: usize = 2;
const WRITES_MAX: usize = 128;

type Waiting = ((Compare, TxnOp), oneshot::Sender<i64>);

pub struct Sharer {
    writer: Writer,
    queue: mpsc::UnboundedSender<Waiting>,
}

/// The senders end when the callers are dropped.
pub fn share(writers: Vec<Writer>) -> Vec<Sharer> {
    let (queue, waiting) = mpsc::unbounded_channel();
    let waiting = Arc::new(Mutex::new(waiting));
    for writer in writers.iter().take(IN_FLIGHT) {
        tokio::spawn(send(writer.kv.clone(), waiting.clone()));
    }
    writers.into_iter().map(|writer| Sharer { writer, queue: queue.clone() }).collect()
}

async fn send(mut kv: KvClient, waiting: Arc<Mutex<mpsc::UnboundedReceiver<Waiting>>>) -> Result<()> {
    let mut batch = Vec::new();
    while waiting.lock().await.recv_many(&mut batch, WRITES_MAX).await > 0 {
        let ((guards, puts), callers): ((Vec<_>, Vec<_>), Vec<_>) = batch.drain(..).unzip();
        let revision = commit(&mut kv, guards, puts).await?;
        for caller in callers {
            caller.send(revision).map_err(|_| "a caller has left")?;
        }
    }
    Ok(())
}

impl Caller for Sharer {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let (caller, answer) = oneshot::channel();
            self.queue.send((self.writer.next_write(), caller)).map_err(|_| "the senders have ended")?;
            self.writer.revision = answer.await?;
            Ok(())
        })
    }
}
