//! The local backend: one process on redb, on disk or in memory, with no replication.

mod engine;
mod tables;

use std::path::PathBuf;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use engine::Engine;

use super::{Backend, Batch, Committed, Description, Fault, Feed, Lease, LeaseId, Page, Range, Traits};

const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A store in one file, or in memory.
pub struct LocalBackend {
    engine: Arc<Engine>,
    expiry: Once,
}

impl LocalBackend {
    /// Whether the folder has a store.
    pub fn exists_in(folder: &std::path::Path) -> bool {
        // One that may not be looked at is there, and opening it says why it cannot.
        folder.join(engine::FILE_NAME).try_exists().unwrap_or(true)
    }

    /// A store in `folder`, or in memory without one. Nothing is opened until the first call.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { engine: Arc::new(Engine::new(folder)), expiry: Once::new() }
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.expiry.call_once(|| drop(tokio::spawn(expire_leases(Arc::downgrade(&self.engine)))));
        blocking(self.engine.clone(), work).await
    }
}

async fn blocking<T: Send + 'static>(
    engine: Arc<Engine>,
    work: impl FnOnce(&Engine) -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let result = tokio::task::spawn_blocking(move || work(&engine)).await;
    result.unwrap_or_else(|error| Err(Fault::Interrupted(format!("the local store failed: {error}"))))
}

async fn expire_leases(engine: Weak<Engine>) {
    loop {
        tokio::time::sleep(EXPIRY_CHECK_INTERVAL).await;
        let Some(engine) = engine.upgrade() else { return };
        let expired = engine.expired();
        if !expired.is_empty()
            && let Err(fault) = blocking(engine, move |engine| engine.revoke(&expired)).await
        {
            tracing::debug!(%fault, "cannot end expired leases yet");
        }
    }
}

#[async_trait]
impl Backend for LocalBackend {
    fn traits(&self) -> Traits {
        Traits { exclusive: true, batch_ops_max: 1024, workers: 1 }
    }

    async fn ready(&self) -> Result<(), Fault> {
        if self.engine.is_open() { Ok(()) } else { self.run(|engine| engine.with(|_| Ok(()))).await }
    }

    async fn commit(&self, batch: &Batch) -> Result<Committed, Fault> {
        let batch = batch.clone();
        self.run(move |engine| engine.commit(&batch)).await
    }

    async fn range(&self, range: Range) -> Result<Page, Fault> {
        self.run(move |engine| engine.range(&range)).await
    }

    async fn revision(&self) -> Result<u64, Fault> {
        self.ready().await?;
        Ok(*self.engine.revision.borrow())
    }

    async fn watch(&self, mut after: u64, with_before: bool) -> Result<Feed, Fault> {
        let engine = self.engine.clone();
        let mut revision = engine.revision.subscribe();
        let updates = try_stream! {
            loop {
                let update = blocking(engine.clone(), move |engine| engine.changes(after, with_before)).await?;
                after = update.through;
                yield update;
                // The engine holds the sender, so this cannot fail.
                let _ = revision.wait_for(|current| *current > after).await;
            }
        };
        // Every revision here has a change, so there is no progress to ask for.
        Ok(Feed { updates: Box::pin(updates), progress: Arc::default() })
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Fault> {
        self.run(move |engine| engine.grant(ttl)).await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Fault> {
        self.ready().await?;
        self.engine.keep_alive(lease)
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Fault> {
        self.run(move |engine| engine.revoke(&[lease])).await
    }

    async fn compact(&self, revision: u64) -> Result<(), Fault> {
        while self.run(move |engine| engine.write(|writer| writer.compact_some(revision))).await?.0 {}
        Ok(())
    }

    async fn describe(&self) -> Result<Description, Fault> {
        let path = self.engine.path();
        Ok(Description {
            summary: path
                .as_ref()
                .map_or("local, in memory".to_owned(), |path| format!("local, in {}", path.display())),
            database_bytes: path.and_then(|path| path.metadata().ok()).map(|file| file.len()),
            ..Description::default()
        })
    }

    async fn close(&self) {
        let engine = self.engine.clone();
        // Closing cannot fail, and a panic in it has been reported by the hook.
        let _ = tokio::task::spawn_blocking(move || engine.close()).await;
    }
}
