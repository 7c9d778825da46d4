//! What this process remembers between allocations. It only speeds a choice up, or varies it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use trimtab_schemas::stored::Id;

/// Each lost race lets allocations draw from this many more of the best candidates, and each won race from fewer.
const WINDOW_STEP: usize = 32;
const WINDOW_MAX: usize = 512;

#[derive(Default)]
pub(crate) struct Steering {
    window: AtomicUsize,
    /// The cell that each search last chose. Searches that share a place only cost each other time.
    last_cells: [Mutex<Option<Id>>; 32],
}

impl Steering {
    /// From how many of the best candidates a command draws, after it has lost this many races.
    pub(super) fn window(&self, losses: u32) -> usize {
        WINDOW_MAX.min(self.window.load(Relaxed) + WINDOW_STEP * losses as usize)
    }

    pub(super) fn note_success(&self, losses: u32) {
        let widened = self.window(losses);
        self.window.store(widened.saturating_sub(1 + widened / 128), Relaxed);
    }

    pub(super) fn last_cell(&self, search: u64) -> &Mutex<Option<Id>> {
        &self.last_cells[search as usize % self.last_cells.len()]
    }
}
