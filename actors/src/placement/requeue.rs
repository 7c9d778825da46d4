//! Sends a gang with `requeue` back to the queue once it has been below its minimum for its time-out.
//!
//! It gets a new group first, whose uid is marked. Its instances are stopped for as long as such a group is not
//! scheduled, so a leader that dies in between leaves nothing half done.

use std::time::Duration;

use trimtab_engine::World;
use trimtab_schemas::stored::{Id, Slot};
use trimtab_schemas::{ActualLrp, Presence, Timestamp};

use super::gang::{Standing, new_group};
use super::plan::{Action, Planner};
use crate::reads::Reads;

pub(super) const MARK: &str = "requeued-";

/// Stops what a requeued gang still runs, and says whether any of that is left.
pub(super) fn gives_up_room(planner: &mut Planner<'_>, gang: &Standing<'_>, slots: &[&Slot]) -> bool {
    if gang.is_scheduled() || !gang.unit.is_some_and(|(_, group)| group.uid.contains(MARK)) {
        return false;
    }
    let held = || slots.iter().flat_map(|slot| &slot.records).filter(|record| record.cell_id.is_some());
    let retire = |record: &ActualLrp| Action::Retire { process_guid: record.process_guid.clone(), index: record.index };
    planner.plan.actions.extend(held().filter(|record| !record.stopping).map(|record| retire(record)));
    held().next().is_some()
}

/// When the gang's time-out ends, if too many of its indices have no instance on a present cell.
fn deadline(world: World<'_>, gang: &Standing<'_>) -> Option<Timestamp> {
    let (snapshot, guid) = (world.snapshot, Id::from(gang.lrp.process_guid.as_str()));
    let is_here = |record: &ActualLrp| record.cell_id.as_deref().is_some_and(|cell| snapshot.is_present(cell));
    let slots = snapshot.slots(&guid, 0).take_while(|(index, _)| gang.lrp.wants(*index));
    let empty = slots
        .filter_map(|(_, entry)| entry.record_as::<Slot>())
        .filter(|slot| !slot.records.iter().any(|it| is_here(it)));
    let mut since = Vec::from_iter(empty.filter_map(|slot| Some(slot.get(Presence::Ordinary)?.since)));
    since.sort_unstable();
    let fell_short = since.get(gang.lrp.instances.saturating_sub(gang.gang.min_member) as usize)?;
    Some(world.in_touch_since.max(*fell_short).plus(Duration::from_millis(gang.gang.timeout_ms)))
}

/// Requeues one gang at a time, from the youngest, since its room may be all that another lacks.
pub(super) fn plan(planner: &mut Planner<'_>, scheduled: &[Standing<'_>], pending: &[Standing<'_>]) {
    let world = planner.world;
    let is_placing = planner.plan.actions.iter().any(|action| !matches!(action, Action::Fail { .. }));
    let mut is_held_up = is_placing || pending.iter().any(|gang| gang.is_leaving);
    for gang in scheduled.iter().rev().filter(|gang| gang.gang.requeue) {
        match deadline(world, gang) {
            Some(due) if due > world.now => planner.plan.due = planner.plan.due.into_iter().chain([due]).min(),
            Some(_) if !std::mem::replace(&mut is_held_up, true) => {
                let group = new_group(planner, gang.lrp, gang.gang, MARK);
                planner.plan.actions.push(Action::SetGroup(group));
            }
            _ => {}
        }
    }
}
