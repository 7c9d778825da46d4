//! A pool of ports in memory, usable with no store.

use parking_lot::Mutex;
use trimtab_schemas::Result;

use super::pool::Pool;

/// Hands out ports. A call that fails changes nothing.
///
/// `ref_id` names the owner of a set of ports, and `id` one holder of that set. All holders of an
/// owner get the same ports, which stay taken until the last holder leaves.
pub trait Allocator: Send + Sync {
    /// Gives a new owner the lowest `count` free ports, or the lowest unbroken run of them; else `RangeFull`.
    ///
    /// A known owner gains the holder and gets its ports again, or `ShapeMismatch` if they are not what was asked for.
    fn allocate(&self, ref_id: &str, id: &str, count: usize, contiguous: bool) -> Result<Vec<u16>>;

    /// Drops a holder, and with the last one frees the owner's ports. An unknown owner or holder is fine.
    ///
    /// What is freed is the recorded set, whatever `ports` says: a stale list may name ports that are another's now.
    fn release(&self, ref_id: &str, id: &str, ports: &[u16]) -> Result<()>;

    /// Records ports that were chosen elsewhere. Those outside the range use up none of it.
    ///
    /// A port of another owner is `PortInUse`, and another set for a known owner is `ShapeMismatch`.
    fn set_used(&self, ref_id: &str, id: &str, ports: &[u16]) -> Result<()>;
}

/// An [`Allocator`] over one range. Threads may share it. It keeps nothing when the process ends.
#[derive(Debug)]
pub struct MinMaxAllocator(Mutex<Pool>);

impl MinMaxAllocator {
    /// An empty pool from `min` to `max`, both included. `InvalidRange` unless 1 <= `min` <= `max`.
    pub fn new(min: u16, max: u16) -> Result<Self> {
        Pool::new(min, max).map(Mutex::new).map(Self)
    }

    /// How many ports of the range are free.
    pub fn free(&self) -> usize {
        self.0.lock().free()
    }
}

impl Allocator for MinMaxAllocator {
    fn allocate(&self, ref_id: &str, id: &str, count: usize, contiguous: bool) -> Result<Vec<u16>> {
        self.0.lock().allocate(ref_id, id, count, contiguous)
    }

    fn release(&self, ref_id: &str, id: &str, _ports: &[u16]) -> Result<()> {
        self.0.lock().release(ref_id, id);
        Ok(())
    }

    fn set_used(&self, ref_id: &str, id: &str, ports: &[u16]) -> Result<()> {
        self.0.lock().set_used(ref_id, id, ports)
    }
}
