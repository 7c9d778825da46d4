//! The server's own threads, each with a runtime, so that it never waits for its embedder's.

use std::io;

use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::LocalSet;
use tokio_util::sync::CancellationToken;

/// Runs `work` on a new thread until it ends or `stop` is cancelled. The future gives its result.
pub(super) fn run<W: AsyncFnOnce() -> io::Result<()> + Send + 'static>(
    name: &str,
    stop: CancellationToken,
    work: W,
) -> io::Result<impl Future<Output = io::Result<()>> + use<W>> {
    let (ended, result) = oneshot::channel();
    let run = move || {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, stop.run_until_cancelled(work())).unwrap_or(Ok(()))
    };
    std::thread::Builder::new().name(name.to_owned()).spawn(move || ended.send(run()))?;
    Ok(async { result.await.map_err(|_| io::Error::other("a thread of the server has panicked"))? })
}
