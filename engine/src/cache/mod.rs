//! The in-memory copy of the store, kept by one watch and published as snapshots.

pub(crate) mod echoes;
pub(crate) mod follow;
pub(crate) mod ledger;
pub mod load;
pub(crate) mod read_index;
pub(crate) mod rewind;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;

use crate::snapshot::Snapshot;
use crate::time::Timeout;

/// Far longer than a healthy watch trails a write's reply.
const OWN_WRITES_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Cache {
    /// Holds no record, and every index.
    pub(crate) blank: Snapshot,
    /// The revision at which the store was opened.
    pub(crate) first_revision: u64,
    /// Rings when a key changes that decides who may lead, so that candidates sleep through all other writes.
    elections: watch::Sender<()>,
    latest: watch::Sender<Arc<Snapshot>>,
    /// The highest revision that someone is waiting for.
    wanted: watch::Sender<u64>,
    /// The revision of the last write that this process has answered for.
    pub(crate) acknowledged: AtomicU64,
    pub(crate) echoes: echoes::Echoes,
    own_writes_timeout: Timeout,
}

impl Cache {
    pub(crate) fn new(blank: Snapshot, snapshot: Snapshot) -> Self {
        Self {
            blank,
            first_revision: snapshot.revision,
            elections: watch::Sender::new(()),
            latest: watch::Sender::new(Arc::new(snapshot)),
            wanted: watch::Sender::new(0),
            acknowledged: AtomicU64::new(0),
            echoes: echoes::Echoes::default(),
            own_writes_timeout: Timeout::new(OWN_WRITES_TIMEOUT),
        }
    }

    /// The newest snapshot, which may be behind the backend.
    pub fn latest(&self) -> Arc<Snapshot> {
        self.latest.borrow().clone()
    }

    pub(crate) fn revision(&self) -> u64 {
        self.latest.borrow().revision
    }

    /// How far the cache is behind the newest revision that a read or write here has seen.
    pub(crate) fn lag(&self) -> u64 {
        let wanted = *self.wanted.borrow();
        wanted.max(self.acknowledged.load(Ordering::Acquire)).saturating_sub(self.revision())
    }

    /// Waits until a condition holds that depends only on candidates' keys and the import's.
    pub(crate) async fn until_elections(&self, holds: impl Fn(&Snapshot) -> bool) {
        let mut changes = self.elections.subscribe();
        changes.wait_for(|()| holds(&self.latest())).await.expect("the cache holds the sender");
    }

    /// Waits for a revision at which one of our keys was written.
    pub(crate) async fn see(&self, revision: u64) -> Arc<Snapshot> {
        let mut snapshots = self.latest.subscribe();
        snapshots.wait_for(|snapshot| snapshot.revision >= revision).await.expect("the cache holds the sender").clone()
    }

    /// Waits briefly to see this process's acknowledged writes, with no trip to the backend.
    ///
    /// Guards keep a rule safe without this. It is for choices, which should reflect the caller's last call.
    pub async fn see_own_writes(&self) {
        let revision = self.acknowledged.load(Ordering::Acquire);
        if self.revision() < revision {
            self.own_writes_timeout.run(self.see(revision)).await;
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
