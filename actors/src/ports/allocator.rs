//! A pool of ports in memory, usable with no store.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use parking_lot::Mutex;
use trimtab_schemas::check::Validate;
use trimtab_schemas::{PortRange, Result};

use super::pool::{Wish, gaps, in_use, lowest};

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

#[derive(Debug)]
struct Pool {
    range: PortRange,
    /// Each owner's ports and holders.
    owners: BTreeMap<String, (Vec<u16>, BTreeSet<String>)>,
    /// Every owner's ports, those outside the range too.
    taken: BTreeSet<u16>,
}

impl Pool {
    fn gaps(&self) -> impl Iterator<Item = Range<u32>> {
        let range = self.range.min..=self.range.max;
        gaps(range.clone(), self.taken.range(range).copied())
    }

    fn grant(&mut self, owner: &str, holder: &str, wish: Wish) -> Result<Vec<u16>> {
        wish.check(owner, holder)?;
        if wish.is_for_nothing() {
            return Ok(Vec::new());
        }
        if let Some((ports, holders)) = self.owners.get_mut(owner) {
            wish.must_fit(owner, ports)?;
            holders.insert(holder.to_owned());
            return Ok(ports.clone());
        }
        let ports = match wish {
            Wish::Any { count, contiguous } => lowest(self.gaps(), count, contiguous)?,
            Wish::These(ports) => ports,
        };
        if let Some(port) = ports.iter().find(|port| self.taken.contains(port)) {
            return Err(in_use(*port));
        }
        self.taken.extend(&ports);
        self.owners.insert(owner.to_owned(), (ports.clone(), [holder.to_owned()].into()));
        Ok(ports)
    }
}

impl MinMaxAllocator {
    /// An empty pool from `min` to `max`, both included. `InvalidRange` unless 1 <= `min` <= `max`.
    pub fn new(min: u16, max: u16) -> Result<Self> {
        let range = PortRange::new("memory", min, max);
        range.validate()?;
        Ok(Self(Mutex::new(Pool { range, owners: BTreeMap::new(), taken: BTreeSet::new() })))
    }

    /// How many ports of the range are free.
    pub fn free(&self) -> usize {
        self.0.lock().gaps().map(|gap| gap.len()).sum()
    }
}

impl Allocator for MinMaxAllocator {
    fn allocate(&self, ref_id: &str, id: &str, count: usize, contiguous: bool) -> Result<Vec<u16>> {
        self.0.lock().grant(ref_id, id, Wish::Any { count, contiguous })
    }

    fn release(&self, ref_id: &str, id: &str, _ports: &[u16]) -> Result<()> {
        let Pool { owners, taken, .. } = &mut *self.0.lock();
        let Some((ports, holders)) = owners.get_mut(ref_id) else { return Ok(()) };
        holders.remove(id);
        if holders.is_empty() {
            for port in ports {
                taken.remove(port);
            }
            owners.remove(ref_id);
        }
        Ok(())
    }

    fn set_used(&self, ref_id: &str, id: &str, ports: &[u16]) -> Result<()> {
        self.0.lock().grant(ref_id, id, Wish::these(ports)).map(drop)
    }
}
