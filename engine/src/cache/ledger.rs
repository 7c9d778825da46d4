//! Counts the packed records that are being kept decoded too, so that the cache can pack them again.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;
use trimtab_schemas::stored::{Key, Packed, Record};

/// Past this nothing more is kept that need not be, and a sweep is due.
const WEIGHT_MAX: usize = 32 * 1024 * 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// One record may be over the limit alone, and must not be decoded again for each of its readers.
const SWEEP_GAP_MIN: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// Of all that is kept, in any snapshot.
    weight: AtomicUsize,
    /// The keys that have been decoded since the last sweep.
    keys: Mutex<HashSet<Key>>,
    sweeps: AtomicU32,
    full: Notify,
}

impl Ledger {
    pub(crate) fn weight(&self) -> usize {
        self.weight.load(Ordering::Relaxed)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.weight() < WEIGHT_MAX
    }

    pub(crate) fn sweeps(&self) -> u32 {
        self.sweeps.load(Ordering::Relaxed)
    }

    pub(crate) fn charge(&self, record: &Record, weight: u32) {
        self.keys.lock().extend(Packed::key_of(record));
        self.weight.fetch_add(weight as usize, Ordering::Relaxed);
        if !self.has_room() {
            self.full.notify_one();
        }
    }

    pub(crate) fn refund(&self, weight: u32) {
        self.weight.fetch_sub(weight as usize, Ordering::Relaxed);
    }

    /// Waits until a sweep is due, and gives the keys to pack again.
    pub(super) async fn next_sweep(&self) -> HashSet<Key> {
        tokio::time::sleep(SWEEP_GAP_MIN).await;
        let _ = tokio::time::timeout(SWEEP_INTERVAL - SWEEP_GAP_MIN, self.full.notified()).await;
        self.sweeps.fetch_add(1, Ordering::Relaxed);
        std::mem::take(&mut *self.keys.lock())
    }
}
