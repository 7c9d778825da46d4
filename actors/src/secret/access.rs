//! Which values of a secret a cell may read.

use std::collections::BTreeSet;

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Collection, Id, Key, Slot};
use trimtab_schemas::{DesiredLrp, Task};

use crate::lrp::rules::version::defined_at;
use crate::reads::Reads;

/// The keys of `name` that the work which was placed on `cell` needs.
///
/// A cell can claim an index, or report an instance, by itself. Only a scheduler makes a record `placed`.
pub(super) fn keys_for(snapshot: &Snapshot, cell: &Id, name: &str) -> BTreeSet<String> {
    let slots = snapshot.on_cell(cell.clone(), Collection::Slot).filter_map(|(_, entry)| entry.read::<Slot>());
    let slots = Vec::from_iter(slots);
    let placed =
        slots.iter().flat_map(|slot| &slot.records).filter(|it| it.placed && it.cell_id.as_deref() == Some(cell));
    let versions = BTreeSet::from_iter(placed.map(|record| (record.process_guid.as_str(), record.version_number())));
    let of_processes = versions.into_iter().filter_map(|(guid, version)| {
        let lrp = snapshot.read::<DesiredLrp>(&Key::Desired(guid.into())).ok()??;
        // A later definition must not open its secrets to a cell that only runs an earlier one.
        Some(defined_at(snapshot, &lrp, version))
            .filter(|it| it.version_number() == version)
            .map(|it| it.secrets_needed())
    });
    let tasks = snapshot.on_cell(cell.clone(), Collection::Task).filter_map(|(_, entry)| entry.read::<Task>());
    let needed = of_processes.chain(tasks.map(|task| task.as_process().secrets_needed())).flatten();
    needed.filter(|value| value.name == name).map(|value| value.key).collect()
}
