//! The held ports of each cell, derived from the records that hold them.

use std::ops::RangeInclusive;

use imbl::OrdMap;
use trimtab_engine::Index;
use trimtab_schemas::stored::{Decoded, Id, Key};

/// Counts each port's holders, because one revision may give a port to one key before it takes it from another.
pub(crate) type HeldPorts = OrdMap<u16, u32>;

#[derive(Clone, Debug, Default)]
pub(crate) struct PortIndex(OrdMap<Id, HeldPorts>);

impl Index for PortIndex {
    fn name(&self) -> &str {
        "ports"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Slot(..) | Key::Server(..) | Key::Holding(..))
    }

    fn update(&mut self, _: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let [before, after] = [before, after].map(|value| value.map(Decoded::held_ports).unwrap_or_default());
        if before == after {
            return;
        }
        for (cell, port) in after {
            *self.0.entry(cell.into()).or_default().entry(port).or_default() += 1;
        }
        for (cell, port) in before {
            let Some(held) = self.0.get_mut(cell) else { continue };
            if let Some(holders @ 2..) = held.remove(&port) {
                held.insert(port, holders - 1);
            }
            if held.is_empty() {
                self.0.remove(cell);
            }
        }
    }
}

impl PortIndex {
    pub(crate) fn of(&self, cell: &str) -> Option<HeldPorts> {
        self.0.get(cell).cloned()
    }

    /// The cell's held ports within `range`, ascending.
    pub(crate) fn held(&self, cell: &str, range: RangeInclusive<u16>) -> impl Iterator<Item = u16> {
        self.0.get(cell).into_iter().flat_map(move |held| held.range(range.clone()).map(|(port, _)| *port))
    }
}
