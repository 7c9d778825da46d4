//! The one way to take ports on a cell, for every family.
//!
//! Which ports are held is spread over many keys, so each write that takes some also rewrites the
//! cell's guard key. Of two processes that saw the same port free, only one can land. Freeing needs no guard key.

use std::collections::BTreeSet;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Collection, GuardValue, Id, Key, Stored};
use trimtab_schemas::{Error, PortHolding, PortRange, Result};

use super::pool::{gaps, in_use, lowest};
use crate::ports::{PortIndex, Writes};

const GUARD_SCOPE: &str = "cell";

/// Ports chosen on one cell. They are held once a record that names them is written beside [`commit`](Self::commit).
pub(crate) struct Picker<'a> {
    snapshot: &'a Snapshot,
    cell: Id,
    chosen: BTreeSet<u16>,
}

impl<'a> Picker<'a> {
    /// An unreadable holding might hold any port of its cell, so that is `Corrupt`.
    pub(crate) fn new(snapshot: &'a Snapshot, cell: Id) -> Result<Self> {
        match snapshot.unreadable(|key| key.is_in(Collection::Holding) && key.id() == Some(&cell)).first() {
            Some(value) => Err(Error::corrupt(&value.key, &value.cause)),
            None => Ok(Self { snapshot, cell, chosen: BTreeSet::new() }),
        }
    }

    /// Counts as taken the ports of holdings that this transaction has written, which no index has yet.
    pub(super) fn avoid_written(&mut self, tx: &Tx<'_>) {
        let written = tx.decision().writes.iter().filter_map(|(_, put)| PortHolding::from_record(&put.as_ref()?.0));
        self.chosen.extend(written.filter(|holding| *holding.cell_id == *self.cell).flat_map(|holding| &holding.ports));
    }

    /// Takes these very ports, in a range or not.
    pub(crate) fn take(&mut self, ports: impl IntoIterator<Item = u16>) -> Result<()> {
        let mut is_free = |port: u16| {
            self.snapshot.index::<PortIndex>().held(&self.cell, port..=port).next().is_none()
                && self.chosen.insert(port)
        };
        ports.into_iter().try_for_each(|port| if is_free(port) { Ok(()) } else { Err(in_use(port)) })
    }

    /// Takes the lowest free ports of a range, or its lowest unbroken run.
    pub(crate) fn pick(&mut self, range: &PortRange, count: usize, contiguous: bool) -> Result<Vec<u16>> {
        let range = range.min..=range.max;
        let mut taken: Vec<u16> = self.snapshot.index::<PortIndex>().held(&self.cell, range.clone()).collect();
        taken.extend(self.chosen.range(range.clone()));
        taken.sort();
        let ports = lowest(gaps(range, taken.into_iter()), count, contiguous)?;
        self.chosen.extend(&ports);
        Ok(ports)
    }

    /// Takes the first free ports from `start` on, or else the lowest.
    pub(crate) fn pick_from(&mut self, range: &PortRange, count: usize, start: u16) -> Result<Vec<u16>> {
        let upper = PortRange::new("", start, range.max);
        self.pick(&upper, count, false).or_else(|_| self.pick(range, count, false))
    }

    pub(crate) fn commit(self, tx: &mut Tx<'_>) {
        if !self.chosen.is_empty() {
            guard_cell(tx, self.cell);
        }
    }
}

/// For every write that takes ports, memory or disk on a cell.
pub(crate) fn guard_cell(tx: &mut Tx<'_>, cell: Id) {
    tx.put(Key::Guard(GUARD_SCOPE.into(), cell), GuardValue {});
}

/// The cell whose guard key this is.
pub(crate) fn guarded_cell(key: &Key) -> Option<&Id> {
    if let Key::Guard(scope, cell) = key
        && **scope == *GUARD_SCOPE
    {
        Some(cell)
    } else {
        None
    }
}
