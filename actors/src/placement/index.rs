//! What the planner needs to know without scanning every record.

use imbl::{OrdMap, OrdSet};
use trimtab_schemas::stored::{Id, Key, Kind, Record, Slot};
use trimtab_schemas::{ActualLrp, ActualState};

use super::gang;

/// What a cell's holders have of it. The sums are wide, so that no sizes overflow them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) instances: i64,
    pub(super) memory_mb: i128,
    pub(super) disk_mb: i128,
}

impl Usage {
    /// Adds a holder, or with a `sign` of -1 takes it out.
    pub(super) fn add(&mut self, memory_mb: u64, disk_mb: u64, sign: i8) {
        self.instances += i64::from(sign);
        self.memory_mb += i128::from(sign) * i128::from(memory_mb);
        self.disk_mb += i128::from(sign) * i128::from(disk_mb);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PlacementIndex {
    /// The slots that have an unclaimed record.
    pub(super) unclaimed: OrdSet<Key>,
    /// The desired LRPs that are gangs, and the units that the planner has made for gangs.
    pub(super) gangs: OrdSet<Key>,
    usage: OrdMap<Id, Usage>,
}

fn records(record: Option<&Record>) -> impl Iterator<Item = &ActualLrp> {
    record.and_then(Slot::from_record).into_iter().flat_map(|slot| &slot.records).map(|record| &**record)
}

fn holders(record: Option<&Record>) -> impl Iterator<Item = (&str, u64, u64)> {
    records(record).filter_map(|record| Some((record.cell_id.as_deref()?, record.memory_mb, record.disk_mb)))
}

fn is_unclaimed(record: Option<&Record>) -> bool {
    records(record).any(|record| record.state == ActualState::Unclaimed)
}

fn is_of_a_gang(record: Option<&Record>) -> bool {
    match record {
        Some(Record::Desired(lrp)) => lrp.gang.is_some(),
        Some(Record::Unit(record)) => record.unit.group.as_ref().is_some_and(gang::is_ours),
        _ => false,
    }
}

impl PlacementIndex {
    pub(crate) fn update(&mut self, key: &Key, before: Option<&Record>, after: Option<&Record>) {
        let keep = |set: &mut OrdSet<Key>, belongs: fn(Option<&Record>) -> bool| match (belongs(before), belongs(after))
        {
            (false, true) => set.insert(key.clone()),
            (true, false) => set.remove(key),
            _ => None,
        };
        keep(&mut self.unclaimed, is_unclaimed);
        keep(&mut self.gangs, is_of_a_gang);
        if holders(before).eq(holders(after)) {
            return;
        }
        for ((cell, memory_mb, disk_mb), sign) in
            holders(after).map(|held| (held, 1)).chain(holders(before).map(|held| (held, -1)))
        {
            let usage = self.usage.entry(cell.into()).or_default();
            usage.add(memory_mb, disk_mb, sign);
            if usage.instances == 0 {
                self.usage.remove(cell);
            }
        }
    }

    pub(crate) fn usage(&self, cell: &str) -> Usage {
        self.usage.get(cell).copied().unwrap_or_default()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.unclaimed.is_empty() || !self.gangs.is_empty()
    }
}
