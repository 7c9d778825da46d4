//! What the core needs from storage: guarded transactions, ranges, watches, leases and compaction.

#[cfg(feature = "etcd")]
pub mod etcd;
mod fault;
pub mod local;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use fault::Fault;
pub(crate) use fault::retry;
use futures_util::stream::BoxStream;
use tokio::sync::Notify;

/// Names a lease. Never 0.
pub type LeaseId = i64;

/// A store of keys with one rising revision. Keys are relative to the store's prefix.
///
/// Every call has a deadline of its own and makes one attempt; callers retry.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Facts that never change.
    fn traits(&self) -> Traits;

    /// Connects or opens, unless that is done. Nothing is written.
    async fn ready(&self) -> Result<(), Fault>;

    /// Refuses a set-up that answers calls, but on which a store could not work. It is asked once, at the opening.
    async fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Applies a batch at one revision. Every guard sees the state before the batch.
    async fn commit(&self, batch: &Batch) -> Result<Committed, Fault>;

    /// Reads keys in order, linearizably unless a revision is named.
    async fn range(&self, range: Range) -> Result<Page, Fault>;

    /// The current revision, linearizably.
    async fn revision(&self) -> Result<u64, Fault>;

    /// Follows every change after revision `after`; `with_before` adds the value that each one replaced.
    ///
    /// Only a watch `with_before` may be read slowly: it is a subscriber's, and holds up no other call.
    async fn watch(&self, after: u64, with_before: bool) -> Result<Feed, Fault>;

    /// Starts a lease that lasts at least `ttl`.
    async fn grant(&self, ttl: Duration) -> Result<Lease, Fault>;

    /// Starts a lease's time again, or fails with `LeaseGone`.
    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Fault>;

    /// Ends a lease and deletes its keys. One that has ended is fine.
    async fn revoke(&self, lease: LeaseId) -> Result<(), Fault>;

    /// Forgets history before `revision`. Having done so already is fine.
    async fn compact(&self, revision: u64) -> Result<(), Fault>;

    /// Says what is in use, for `status`.
    async fn describe(&self) -> Result<Description, Fault>;

    /// Releases files and connections.
    async fn close(&self);
}

/// What kind of backend this is.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// No other process can use it while we do.
    pub exclusive: bool,
    /// A batch fits if its outer writes, its inner transactions and the widest of those add up to no more.
    pub batch_ops_max: usize,
    /// How many batches are worth having in flight.
    pub workers: usize,
}

/// What a guard requires of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expect {
    /// It was last written at this revision; 0 means that it is absent.
    Revision(u64),
    /// It exists, whatever its value.
    Present,
}

impl Expect {
    /// Whether a key last written at `revision`, or absent at 0, meets the precondition.
    pub fn holds(self, revision: u64) -> bool {
        match self {
            Self::Revision(expected) => revision == expected,
            Self::Present => revision > 0,
        }
    }
}

/// A condition on one key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    /// The key.
    pub key: Vec<u8>,
    /// What is required of it.
    pub expect: Expect,
}

/// A put or a delete.
#[derive(Clone, Debug)]
pub struct Write {
    /// The key.
    pub key: Vec<u8>,
    /// The new value; none deletes.
    pub value: Option<Vec<u8>>,
    /// The lease that the key ends with.
    pub lease: Option<LeaseId>,
}

/// Writes that happen only if every guard holds.
#[derive(Clone, Debug, Default)]
pub struct Txn {
    /// The conditions.
    pub guards: Vec<Guard>,
    /// The writes.
    pub writes: Vec<Write>,
}

impl Txn {
    /// Puts or deletes one key, if it was last written at `revision`.
    pub fn swap(key: impl ToString, revision: u64, value: Option<Vec<u8>>) -> Self {
        let key = key.to_string().into_bytes();
        Self {
            guards: vec![Guard { key: key.clone(), expect: Expect::Revision(revision) }],
            writes: vec![Write { key, value, lease: None }],
        }
    }
}

/// Transactions sent together. No key may be written twice.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// If its guards fail, nothing happens at all.
    pub outer: Txn,
    /// Each succeeds or fails alone.
    pub inner: Vec<Txn>,
}

impl From<Txn> for Batch {
    fn from(outer: Txn) -> Self {
        Self { outer, inner: Vec::new() }
    }
}

/// The result of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The backend's revision after it.
    pub revision: u64,
    /// Which inner transactions were applied; none if the outer guards failed.
    pub applied: Option<Vec<bool>>,
}

/// Which keys to read.
#[derive(Clone, Debug, Default)]
pub struct Range {
    /// The lowest key.
    pub start: Vec<u8>,
    /// Only that key.
    pub exact: bool,
    /// Read as of this revision.
    pub revision: Option<u64>,
    /// The most keys to return; at least 1.
    pub limit: usize,
}

impl Range {
    /// One key, as it is now.
    pub fn key(key: impl ToString) -> Self {
        Self { start: key.to_string().into_bytes(), exact: true, revision: None, limit: 1 }
    }
}

/// Some keys of a range.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The revision that was read.
    pub revision: u64,
    /// The keys, in order.
    pub items: Vec<(Vec<u8>, Value)>,
    /// Whether the limit left some out.
    pub more: bool,
}

/// What a key holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// The value itself.
    pub bytes: Vec<u8>,
    /// When it was written.
    pub revision: u64,
    /// The lease that it ends with.
    pub lease: Option<LeaseId>,
}

/// One write, as a watch reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyChange {
    /// The key.
    pub key: Vec<u8>,
    /// The revision of the write.
    pub revision: u64,
    /// The value before, if there was one and it was asked for.
    pub before: Option<Vec<u8>>,
    /// The value after; none for a delete.
    pub after: Option<Value>,
}

/// Whole revisions from a watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    /// The writes, by revision.
    pub changes: Vec<KeyChange>,
    /// Every change up to this revision has now been reported.
    pub through: u64,
}

/// An open watch.
pub struct Feed {
    /// Ends only after an error.
    pub updates: BoxStream<'static, Result<Update, Fault>>,
    /// Asks for an update even if nothing has changed. The request may be dropped, so repeat it.
    pub progress: Arc<Notify>,
}

impl Feed {
    /// The next update. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Update, Fault> {
        let next = futures_util::StreamExt::next(&mut self.updates).await;
        next.unwrap_or_else(|| Err(Fault::Interrupted("the watch ended".to_owned())))
    }
}

/// A granted lease.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    /// Its id.
    pub id: LeaseId,
    /// How long it lasts, which may be more than was asked.
    pub ttl: Duration,
}

/// A backend's account of itself.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// What it is and where.
    pub summary: String,
    /// The size of its database.
    pub database_bytes: Option<u64>,
    /// The size at which it refuses writes.
    pub quota_bytes: Option<u64>,
    /// What an operator should look into.
    pub warnings: Vec<String>,
}
