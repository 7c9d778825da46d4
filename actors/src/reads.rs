//! What several families read: a process's slots, what concerns a cell, and what a cell's caller may touch.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use trimtab_engine::{Entry, Index, Snapshot, Tx};
use trimtab_schemas::stored::{CellRecord, Collection, Decoded, Id, Key, Slot, Stored};
use trimtab_schemas::{ActualLrp, ActualState, Census, DRAINING_TAINT, Result};

/// The slots, stop requests, holdings, game servers, tasks and log requests of each cell.
#[derive(Clone, Default)]
pub(crate) struct CellIndex(OrdMap<Id, OnCell>);

#[derive(Clone, Default)]
struct OnCell {
    keys: OrdSet<Key>,
    running: Census,
}

/// The running records of a value, each as its cell and instance.
fn running(value: Option<&Decoded>) -> impl Iterator<Item = (&str, &str)> {
    let records = value.and_then(|value| Slot::from_record(&value.record)).into_iter().flat_map(|slot| &slot.records);
    let running = records.filter(|record| record.state == ActualState::Running);
    running.filter_map(|record| record.cell_id.as_deref().zip(record.instance_guid.as_deref()))
}

impl CellIndex {
    pub(crate) const COLLECTIONS: [Collection; 6] = [
        Collection::Slot,
        Collection::Stop,
        Collection::Holding,
        Collection::Server,
        Collection::Task,
        Collection::LogRequest,
    ];
}

impl Index for CellIndex {
    fn name(&self) -> &str {
        "cells"
    }

    fn covers(&self, key: &Key) -> bool {
        key.collection().is_some_and(|collection| Self::COLLECTIONS.contains(&collection))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let old_cells = || before.into_iter().flat_map(|value| value.record.cells());
        let new_cells = || after.into_iter().flat_map(|value| value.record.cells());
        let has_moved = !old_cells().eq(new_cells());
        for cell in new_cells().filter(|_| has_moved) {
            match self.0.get_mut(cell) {
                Some(on_cell) => drop(on_cell.keys.insert(key.clone())),
                None => {
                    drop(self.0.insert(cell.into(), OnCell { keys: OrdSet::unit(key.clone()), ..OnCell::default() }))
                }
            }
        }
        if let Key::Slot(guid, index) = key
            && !running(before).eq(running(after))
        {
            for ((cell, instance), sign) in running(after).map(|it| (it, 1)).chain(running(before).map(|it| (it, -1))) {
                self.0.get_mut(cell).into_iter().for_each(|on_cell| on_cell.running.add(guid, *index, instance, sign));
            }
        }
        for cell in old_cells().filter(|old| has_moved && new_cells().all(|new| new != *old)) {
            if self.0.get_mut(cell).is_some_and(|on_cell| on_cell.keys.remove(key).is_some() && on_cell.keys.is_empty())
            {
                self.0.remove(cell);
            }
        }
    }
}

/// Reads of a snapshot. They guard nothing.
pub(crate) trait Reads<'s>: Copy {
    fn snapshot(self) -> &'s Snapshot;

    fn is_present(self, cell: &str) -> bool {
        self.snapshot().entry(&Key::Presence(cell.into())).is_some()
    }

    fn is_draining(self, cell: &str) -> bool {
        let record = self.snapshot().get::<CellRecord>(&Key::Cell(cell.into())).ok().flatten();
        record.is_some_and(|record| record.taints.iter().any(|taint| taint.key == DRAINING_TAINT))
    }

    /// A process's slots from index `first` on, in order.
    fn slots(self, guid: &Id, first: u32) -> impl Iterator<Item = (u32, &'s Entry)> {
        self.snapshot().from(Key::Slot(guid.clone(), first)).map_while(move |(key, entry)| match key {
            Key::Slot(owner, index) if owner == guid => Some((*index, entry)),
            _ => None,
        })
    }

    /// The readable records of those slots, one at a time.
    fn each_record(self, guid: &Id, first: u32) -> impl Iterator<Item = Arc<ActualLrp>> {
        let slots = self.slots(guid, first).filter_map(|(_, entry)| entry.read::<Slot>());
        slots.flat_map(|slot| Arc::unwrap_or_clone(slot).records)
    }

    /// Lends them all.
    fn records(self, guid: &Id, first: u32) -> impl Iterator<Item = &'s ActualLrp> {
        let slots = self.slots(guid, first).filter_map(|(_, entry)| entry.record_as::<Slot>());
        slots.flat_map(|slot| &slot.records).map(|record| &**record)
    }

    /// The keys that concern `cell`, from `start` on, in order.
    fn of_cell(self, cell: Id, start: Key) -> impl Iterator<Item = (&'s Key, &'s Entry)> {
        let snapshot = self.snapshot();
        let keys = snapshot.index::<CellIndex>().0.get(&cell).map(|on_cell| on_cell.keys.range(start..));
        keys.into_iter().flatten().filter_map(|key| Some((key, snapshot.entry(key)?)))
    }

    /// The cells that any key concerns.
    fn cells(self) -> impl Iterator<Item = &'s Id> {
        self.snapshot().index::<CellIndex>().0.keys()
    }

    /// The instances that are listed as running on `cell`.
    fn census(self, cell: &str) -> Census {
        self.snapshot().index::<CellIndex>().0.get(cell).map(|on_cell| on_cell.running).unwrap_or_default()
    }

    /// The first `count` of the same, with the cell's own keys and every unreadable one.
    fn about_cell(self, cell: Id, start: Key, count: usize) -> impl Iterator<Item = (&'s Key, &'s Entry)> {
        let (snapshot, own) = (self.snapshot(), [Key::Cell(cell.clone()), Key::Presence(cell.clone())]);
        let more = own.iter().chain(snapshot.unreadable_keys()).filter_map(|key| snapshot.key_and_entry(key));
        let mut keys = BTreeMap::from_iter(more.filter(|(key, _)| **key >= start));
        keys.extend(self.of_cell(cell, start).take(count));
        keys.into_iter().take(count)
    }

    /// The keys of one collection that concern `cell`, in order.
    fn on_cell(self, cell: Id, collection: Collection) -> impl Iterator<Item = (&'s Key, &'s Entry)> {
        self.of_cell(cell, collection.first_key("")).take_while(move |(key, _)| key.is_in(collection))
    }
}

impl<'s> Reads<'s> for &'s Snapshot {
    fn snapshot(self) -> &'s Snapshot {
        self
    }
}

/// A caller who is limited to an identity is that cell.
pub(crate) trait Caller {
    /// Fails with `Forbidden` unless the caller may act on what is on `cell`.
    fn may_act_on(&self, cell: Option<&str>) -> Result<()>;
}

impl Caller for Tx<'_> {
    fn may_act_on(&self, cell: Option<&str>) -> Result<()> {
        trimtab_schemas::check::may_act_on(self.caller.as_deref(), cell)
    }
}
