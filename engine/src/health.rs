//! What has gone wrong lately: the backend's last fault, for time-outs to cite, since when all has been well, and panics.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use trimtab_schemas::{Error, Timestamp};

use crate::clock::Clock;

/// How long `status` tells of a panic.
const PANIC_SHOWN_FOR: Duration = Duration::from_secs(60 * 60);

pub(crate) struct Health {
    /// For each part that has panicked: how often, and the last time and cause.
    panics: Mutex<BTreeMap<String, (u64, Instant, String)>>,
    fault: Mutex<Option<String>>,
    clock: Arc<dyn Clock>,
    /// None while the database is full.
    in_touch_since: Mutex<Option<Timestamp>>,
    /// Tells the cache that a read saw the backend behind it.
    pub(crate) rewind_suspected: Notify,
}

impl Health {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        let in_touch_since = Mutex::new(Some(clock.now()));
        Self {
            panics: Mutex::default(),
            fault: Mutex::default(),
            clock,
            in_touch_since,
            rewind_suspected: Notify::new(),
        }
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

    /// Notes that a part has panicked, and goes on or is started again.
    pub(crate) fn note_panic(&self, part: &str, panic: &Error) {
        tracing::error!(part, error = %panic, "a part of the store panicked, and goes on");
        let mut panics = self.panics.lock();
        let count = panics.get(part).map_or(1, |(count, ..)| count + 1);
        panics.insert(part.to_owned(), (count, Instant::now(), panic.to_string()));
    }

    pub(crate) fn recent_panics(&self) -> Vec<String> {
        let panics = self.panics.lock();
        let recent = panics.iter().filter(|(_, (_, at, _))| at.elapsed() < PANIC_SHOWN_FOR);
        let describe = |(part, (count, _, cause)): (&String, &(u64, Instant, String))| match count {
            1 => format!("{part} has recovered from {cause}"),
            _ => format!("{part} has panicked {count} times, and last recovered from {cause}"),
        };
        recent.map(describe).collect()
    }

    pub(crate) fn last_fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }
}
