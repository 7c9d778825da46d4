//! The instances of a process that may take requests.

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Id, Slot};
use trimtab_schemas::{ActualLrp, ActualState};

use crate::reads::Reads;

/// Those that run and are not stopping, in order of index. An index has one at most.
pub(super) fn serving<'a>(snapshot: &'a Snapshot, guid: &'a Id) -> impl Iterator<Item = &'a ActualLrp> {
    let slots = snapshot.slots(guid, 0).filter_map(|(_, entry)| entry.record_as::<Slot>());
    let records = slots.flat_map(|slot| &slot.records).map(|record| &**record);
    records.filter(|record| record.state == ActualState::Running && !record.stopping)
}
