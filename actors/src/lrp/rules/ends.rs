//! The history of how a process's instances ended.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use trimtab_engine::{Snapshot, Tx, World};
use trimtab_schemas::stored::{Collection, Id, Key};
use trimtab_schemas::{ActualLrp, DesiredLrp, EndCause, Ending, Instance, InstanceEnd, Timestamp};

use super::version::definition_of;
use crate::lrp::Writes;
use crate::reads::Reads;

/// Failures and other ends are counted apart, so that scaling down does not push the crashes out.
const KEPT_OF_EACH: usize = 10;
const KEPT_WITHOUT_PROCESS: Duration = Duration::from_secs(60 * 60);
/// How long placement remembers that a cell could not start a process.
const AVOIDED_FOR: Duration = Duration::from_secs(5 * 60);

pub(super) fn key_of(instance: &Instance) -> Key {
    Key::End(instance.process_guid.as_str().into(), instance.index, instance.instance_guid.as_str().into())
}

pub(crate) fn of_process<'s>(snapshot: &'s Snapshot, guid: &str) -> impl Iterator<Item = (&'s Key, &'s InstanceEnd)> {
    let is_its = move |key: &Key| matches!(key, Key::End(owner, ..) if **owner == *guid);
    let entries = snapshot.from(Collection::End.first_key(guid)).take_while(move |(key, _)| is_its(key));
    entries.filter_map(|(key, entry)| Some((key, &**entry.record_as::<InstanceEnd>()?)))
}

/// When an instance of the process was last stopped on request.
pub(super) fn last_stop(snapshot: &Snapshot, guid: &str) -> Option<Timestamp> {
    of_process(snapshot, guid).filter(|(_, end)| end.ending.cause == EndCause::Stopped).map(|(_, end)| end.at).max()
}

/// Why a holder has left its record, when its cell has not said.
pub(super) fn presumed(snapshot: &Snapshot, holder: &ActualLrp) -> Ending {
    match (&holder.ending, holder.cell_id.as_deref()) {
        (Some(announced), _) => (**announced).clone(),
        (_, Some(cell)) if !snapshot.is_present(cell) => {
            Ending::new(EndCause::Lost, format!("was lost: its cell {cell} was absent"))
        }
        _ => Ending::new(EndCause::Stopped, "was stopped"),
    }
}

pub(super) fn remember(tx: &mut Tx<'_>, holder: &ActualLrp, ending: Ending) {
    let Some(instance) = holder.holder() else { return };
    let mut end = InstanceEnd::new(instance, &holder.domain, tx.now(), ending);
    if end.ending.cause == EndCause::StartFailed {
        let lrp = tx.unguarded().get::<DesiredLrp>(&Key::Desired(holder.process_guid.as_str().into()));
        end.definition = lrp.ok().flatten().map(|lrp| definition_of(tx.unguarded(), lrp, holder).fingerprint());
    }
    tx.put(key_of(&end.instance), end);
}

/// The cells that have lately failed to start a process as it is defined now.
pub(crate) fn failed_cells<'s>(world: World<'s>, lrp: &DesiredLrp) -> BTreeSet<&'s str> {
    let current = LazyCell::new(|| lrp.fingerprint());
    let ends = of_process(world.snapshot, &lrp.process_guid).map(|(_, end)| end);
    ends.filter(|end| world.now.since(end.at) < AVOIDED_FOR && end.definition.is_some_and(|failed| failed == *current))
        .map(|end| end.instance.cell_id.as_str())
        .collect()
}

/// The keys of the ends that a process no longer keeps.
pub(in crate::lrp) fn spent(world: World<'_>, guid: &Id) -> Vec<Key> {
    let mut ends = Vec::from_iter(of_process(world.snapshot, guid));
    ends.sort_by_key(|(_, end)| Reverse(end.at));
    let mut seen = [0, 0];
    let is_orphan = || world.snapshot.entry(&Key::Desired(guid.clone())).is_none();
    ends.retain(|(_, end)| {
        let newer = &mut seen[usize::from(end.ending.cause.is_failure())];
        *newer += 1;
        *newer > KEPT_OF_EACH || (world.now.since(end.at) > KEPT_WITHOUT_PROCESS && is_orphan())
    });
    ends.into_iter().map(|(key, _)| key.clone()).collect()
}
