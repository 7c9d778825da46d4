//! Keeps the snapshots that unfinished listings are reading, so that all their pages come from one revision.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tokio::time::Instant;
use trimtab_schemas::{Epoch, Error, ErrorCode, Result};

use crate::cache::rewind;
use crate::core::Core;
use crate::snapshot::Snapshot;

/// A pinned snapshot keeps alive every record that has changed since, so pins are few and brief.
const PINS_MAX: usize = 32;
const PIN_IDLE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Pins {
    snapshots: DashMap<(Epoch, u64), (Arc<Snapshot>, Instant)>,
    /// Held while an old revision is made from the backend's history.
    loading: tokio::sync::Mutex<()>,
}

impl Pins {
    fn get(&self, epoch: Epoch, revision: u64) -> Option<Arc<Snapshot>> {
        self.snapshots.get(&(epoch, revision)).map(|pin| pin.0.clone())
    }

    pub(crate) fn expire(&self) {
        self.snapshots.retain(|_, (_, used)| used.elapsed() < PIN_IDLE_LIMIT);
    }
}

impl Core {
    /// Keeps a snapshot for a listing's next page.
    pub fn pin(&self, snapshot: &Arc<Snapshot>) {
        let pins = &self.pins.snapshots;
        pins.insert((snapshot.epoch(), snapshot.revision), (snapshot.clone(), Instant::now()));
        if pins.len() > PINS_MAX {
            let oldest = pins.iter().map(|pin| (pin.value().1, *pin.key())).min_by_key(|(used, _)| *used);
            oldest.and_then(|(_, key)| pins.remove(&key));
        }
    }

    /// The snapshot of a listing's first page. If another process served that, or long ago, it is made again.
    pub async fn pinned(&self, epoch: Epoch, revision: u64) -> Result<Arc<Snapshot>> {
        if let Some(snapshot) = self.pins.get(epoch, revision) {
            return Ok(snapshot);
        }
        let core = self.detached();
        // The task holds the lock and keeps the result, so a caller who gives up and asks again does not start the work again.
        let reload = async move {
            let _loading = core.within_deadline(async { Ok(core.pins.loading.lock().await) }).await?;
            let snapshot = match core.pins.get(epoch, revision) {
                Some(pinned) => pinned,
                None => match core.current_or_partial().await? {
                    now if now.revision <= revision || now.epoch() != epoch => now,
                    now => Arc::new(rewind::to(&core, &now, revision).await?),
                },
            };
            if (snapshot.epoch(), snapshot.revision) != (epoch, revision) {
                let cause = "that listing was of another store, or before a restore; list again";
                return Err(Error::new(ErrorCode::Compacted, cause));
            }
            core.pin(&snapshot);
            Ok(snapshot)
        };
        self.on_store_thread(reload).await
    }
}
