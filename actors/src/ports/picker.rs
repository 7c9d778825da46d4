//! The one way to take ports on a cell, for every family.
//!
//! Which ports are held is spread over many keys, so each write that takes some also rewrites the
//! cell's latch. Of two processes that saw the same port free, only one can land. Freeing needs no latch.

use std::collections::BTreeSet;

use trimtab_schemas::stored::{Collection, Id, Key, Latch};
use trimtab_schemas::{Error, PortRange, Result};

use super::pool::{gaps, in_use, lowest};
use crate::snapshot::Snapshot;
use crate::tx::Tx;

const LATCH_SCOPE: &str = "cell";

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

    /// Takes these very ports, in a range or not.
    pub(crate) fn take(&mut self, ports: impl IntoIterator<Item = u16>) -> Result<()> {
        let mut is_free =
            |port: u16| self.snapshot.ports.held(&self.cell, port..=port).next().is_none() && self.chosen.insert(port);
        ports.into_iter().try_for_each(|port| if is_free(port) { Ok(()) } else { Err(in_use(port)) })
    }

    /// Takes the lowest free ports of a range, or its lowest unbroken run.
    pub(crate) fn pick(&mut self, range: &PortRange, count: usize, contiguous: bool) -> Result<Vec<u16>> {
        let range = range.min..=range.max;
        let mut taken: Vec<u16> = self.snapshot.ports.held(&self.cell, range.clone()).collect();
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
            latch_cell(tx, self.cell);
        }
    }
}

/// For every write that takes ports, memory or disk on a cell.
pub(crate) fn latch_cell(tx: &mut Tx<'_>, cell: Id) {
    tx.put(Key::Latch(LATCH_SCOPE.into(), cell), Latch {});
}

/// Whether `key` is the latch of a forgotten cell on which nothing is held. A rule that saw it absent is then right again.
pub(crate) fn is_idle_latch(snapshot: &Snapshot, key: &Key) -> bool {
    matches!(key, Key::Latch(scope, cell) if **scope == *LATCH_SCOPE
        && snapshot.entry(&Key::Cell(cell.clone())).is_none()
        && snapshot.placement.usage(cell).instances == 0
        && snapshot.ports.held(cell, 0..=u16::MAX).next().is_none())
}
