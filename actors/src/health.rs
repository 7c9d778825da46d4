//! The last thing that went wrong with the backend, for time-outs to cite, and since when all has been well.

use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use trimtab_schemas::Timestamp;

use crate::clock::Clock;

pub(crate) struct Health {
    fault: Mutex<Option<String>>,
    clock: Arc<dyn Clock>,
    /// None while the database is full.
    in_touch_since: Mutex<Option<Timestamp>>,
    /// Tells the mirror that a read saw the backend behind it.
    pub(crate) rewind_suspected: Notify,
}

impl Health {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        let in_touch_since = Mutex::new(Some(clock.now()));
        Self { fault: Mutex::default(), clock, in_touch_since, rewind_suspected: Notify::new() }
    }

    /// Notes that callers may have been unable to write until now.
    pub(crate) fn note_gap(&self) {
        self.in_touch_since.lock().iter_mut().for_each(|since| *since = self.clock.now());
    }

    /// Reads still work on a full database, so only somebody's write shows that this is over.
    pub(crate) fn note_full(&self) {
        *self.in_touch_since.lock() = None;
    }

    pub(crate) fn note_write(&self) {
        self.in_touch_since.lock().get_or_insert_with(|| self.clock.now());
    }

    pub(crate) fn in_touch_since(&self) -> Option<Timestamp> {
        *self.in_touch_since.lock()
    }

    /// Logs only the first fault of an outage.
    pub(crate) fn note(&self, fault: &impl Display) {
        self.note_gap();
        if self.fault.lock().replace(fault.to_string()).is_none() {
            tracing::warn!(%fault, "the backend failed; trying again");
        }
    }

    pub(crate) fn clear(&self) {
        if self.fault.lock().take().is_some() {
            self.note_gap();
            tracing::info!("the backend answers again");
        }
    }

    pub(crate) fn last_fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }
}
