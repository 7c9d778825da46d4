//! The in-memory copy of the store, kept by one watch and published as snapshots.

pub(crate) mod barrier;
mod echoes;
pub(crate) mod follow;
pub(crate) mod load;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;

use crate::snapshot::Snapshot;

/// Far longer than a healthy watch trails a write's reply.
const OWN_WRITES_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Mirror {
    latest: watch::Sender<Arc<Snapshot>>,
    /// The highest revision that someone is waiting for.
    wanted: watch::Sender<u64>,
    /// The revision of the last write that this process has answered for.
    pub(crate) acknowledged: AtomicU64,
    pub(crate) echoes: echoes::Echoes,
}

impl Mirror {
    pub(crate) fn new(snapshot: Snapshot) -> Self {
        Self {
            latest: watch::Sender::new(Arc::new(snapshot)),
            wanted: watch::Sender::new(0),
            acknowledged: AtomicU64::new(0),
            echoes: echoes::Echoes::default(),
        }
    }

    /// The newest snapshot, which may be behind the backend.
    pub(crate) fn latest(&self) -> Arc<Snapshot> {
        self.latest.borrow().clone()
    }

    pub(crate) fn revision(&self) -> u64 {
        self.latest.borrow().revision
    }

    /// How far the mirror is behind the newest revision that a read or write here has seen.
    pub(crate) fn lag(&self) -> u64 {
        let wanted = *self.wanted.borrow();
        wanted.max(self.acknowledged.load(Ordering::Acquire)).saturating_sub(self.revision())
    }

    /// Waits for a snapshot that `accepts`.
    pub(crate) async fn until(&self, mut accepts: impl FnMut(&Snapshot) -> bool) -> Arc<Snapshot> {
        let mut snapshots = self.latest.subscribe();
        let found = snapshots.wait_for(|snapshot| accepts(snapshot)).await;
        found.expect("the mirror holds the sender").clone()
    }

    /// Waits for a revision at which one of our keys was written.
    pub(crate) async fn see(&self, revision: u64) -> Arc<Snapshot> {
        self.until(|snapshot| snapshot.revision >= revision).await
    }

    /// Waits briefly to see this process's acknowledged writes, with no trip to the backend.
    ///
    /// Guards keep a rule safe without this. It is for choices, which should reflect the caller's last call.
    pub(crate) async fn see_own_writes(&self) {
        let revision = self.acknowledged.load(Ordering::Acquire);
        if self.revision() < revision {
            let _ = tokio::time::timeout(OWN_WRITES_PATIENCE, self.see(revision)).await;
        }
    }

    /// Waits for any revision. Other users of the cluster may have made it, so the watch is asked for progress.
    pub(crate) async fn reach(&self, revision: u64) -> Arc<Snapshot> {
        if self.revision() < revision {
            self.wanted.send_if_modified(|wanted| revision > std::mem::replace(wanted, revision.max(*wanted)));
        }
        self.see(revision).await
    }
}
