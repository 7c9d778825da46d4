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

/// Gives `add` cells, each with some of the process's instances that stay on it. A cell may come more than once.
pub(super) fn count_by_cell(snapshot: &Snapshot, guid: &Id, mut add: impl FnMut(&str, i64)) {
    let low = snapshot.slots(guid, 0).take_while(|(index, _)| *index < FIRST_INDEXED);
    low.for_each(|(_, entry)| cells(entry.read::<Slot>().as_deref()).for_each(|cell| add(cell, 1)));
    let high = snapshot.index::<SpreadIndex>().0.range((guid.clone(), Id::from(""))..);
    high.take_while(|((owner, _), _)| owner == guid).for_each(|((_, cell), count)| add(cell, *count));
}
