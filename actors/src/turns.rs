//! Lets callers who queue for the same long job share one run of it.

use tokio::sync::Mutex;
use tokio::time::Instant;
use trimtab_schemas::Result;

/// Runs one pass at a time, and keeps the last full one with when it started.
pub(crate) struct Turns<T>(Mutex<Option<(Instant, Result<T>)>>);

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Turns<T> {
    /// Callers who queue for a full pass during one pass share the next, so the queue costs two passes at most.
    pub(crate) async fn take(&self, full: bool, pass: impl Future<Output = Result<T>>) -> Result<T> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            _ if !full => pass.await,
            Some((started, outcome)) if *started > asked => outcome.clone(),
            _ => last.insert((Instant::now(), pass.await)).1.clone(),
        }
    }
}
