//! How many instances of a process each cell has, at a cost that does not grow with a large process.

use imbl::OrdMap;
use trimtab_engine::{Index, Snapshot};
use trimtab_schemas::stored::{Decoded, Id, Key, Slot, Stored};

use crate::reads::Reads;

/// The slots below this index are counted when they are asked for, so that small processes take no memory here.
const FIRST_INDEXED: u32 = 256;

/// By process and cell.
#[derive(Clone, Default)]
pub(super) struct SpreadIndex(OrdMap<(Id, Id), i64>);

/// An instance that an update is replacing will leave, so its cell is as good as any for the replacement.
fn cells(slot: Option<&Slot>) -> impl Iterator<Item = &str> {
    let records = slot.into_iter().flat_map(|slot| &slot.records);
    records.filter(|record| !record.stopping && !record.is_superseded()).filter_map(|record| record.cell_id.as_deref())
}

impl Index for SpreadIndex {
    fn name(&self) -> &str {
        "spread"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Slot(_, index) if *index >= FIRST_INDEXED)
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let [before, after] = [before, after].map(|value| Some(&**Slot::from_record(&value?.record)?));
        let Some(guid) = key.id().filter(|_| !cells(before).eq(cells(after))) else { return };
        for (cell, change) in cells(after).map(|cell| (cell, 1)).chain(cells(before).map(|cell| (cell, -1))) {
            let key = (guid.clone(), Id::from(cell));
            match self.0.get(&key).unwrap_or(&0) + change {
                0 => self.0.remove(&key),
                count => self.0.insert(key, count),
            };
        }
    }
}

/// Cells, each with some of the process's instances that stay on it. A cell may come more than once.
pub(super) fn instances_by_cell<'s>(snapshot: &'s Snapshot, guid: &Id) -> impl Iterator<Item = (&'s str, i64)> {
    let low = snapshot.slots(guid, 0).take_while(|(index, _)| *index < FIRST_INDEXED);
    let low = low.flat_map(|(_, entry)| cells(entry.record_as::<Slot>().map(|slot| &**slot)));
    let high = snapshot.index::<SpreadIndex>().0.range((guid.clone(), Id::from(""))..);
    let high = high.take_while(move |((owner, _), _)| owner == guid).map(|((_, cell), count)| (&**cell, *count));
    low.map(|cell| (cell, 1)).chain(high)
}
