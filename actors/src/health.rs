//! The last thing that went wrong with the backend, for time-outs to cite.

use std::fmt::Display;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Health {
    fault: Mutex<Option<String>>,
    /// Tells the mirror that a read saw the backend behind it.
    pub(crate) rewind_suspected: Notify,
}

impl Health {
    /// Logs only the first fault of an outage.
    pub(crate) fn note(&self, fault: &impl Display) {
        if self.fault.lock().replace(fault.to_string()).is_none() {
            tracing::warn!(%fault, "the backend failed; trying again");
        }
    }

    pub(crate) fn clear(&self) {
        if self.fault.lock().take().is_some() {
            tracing::info!("the backend answers again");
        }
    }

    pub(crate) fn last_fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }
}
