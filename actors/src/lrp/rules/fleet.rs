//! Decides a fleet's size: which indices to create, and which to retire.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Id, Slot};
use trimtab_schemas::{ActualLrp, ActualState, DesiredLrp, Presence};

use super::converge::Order;
use crate::game_server::fleet::{Usage, usage_on};
use crate::reads::Reads;

/// A changed template replaces this part of a fleet at a time, and at least one server.
const REPLACING_DIVISOR: usize = 4;

/// In the order in which scaling down picks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Unplaceable,
    Waiting,
    Starting,
    Idle,
    Busy,
    /// Busy, and to be stopped once free.
    Draining,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    stage: Stage,
    is_current: bool,
    index: Reverse<u32>,
    /// It is not running, and its last instance failed within seconds.
    is_retrying: bool,
}

pub(in crate::lrp) struct FleetPlan {
    /// The count that the fleet should have.
    pub(in crate::lrp) instances: u32,
    /// Any other index is kept.
    pub(in crate::lrp) orders: BTreeMap<u32, Order>,
}

/// None for a record that is on its way out.
fn stage_of(record: &ActualLrp, usage: Usage) -> Option<Stage> {
    Some(match (record.state, usage) {
        // It keeps its index and its crash count, so a server at a new index would bypass its back-off.
        _ if record.ending.as_ref().is_some_and(|ending| ending.cause.is_failure()) => Stage::Waiting,
        _ if record.stopping || usage == Usage::Ended || (record.draining && !usage.is_protected()) => return None,
        _ if record.draining => Stage::Draining,
        (_, Usage::Busy) => Stage::Busy,
        (ActualState::Running, _) => Stage::Idle,
        (ActualState::Claimed, _) => Stage::Starting,
        _ if record.placement_error.is_some() => Stage::Unplaceable,
        _ => Stage::Waiting,
    })
}

/// A server on an absent cell is not counted, so another is started. One that is in a match is counted until that ends.
pub(in crate::lrp) fn plan(snapshot: &Snapshot, guid: &Id, fleet: &DesiredLrp) -> FleetPlan {
    let (mut rows, mut lost) = (Vec::new(), Vec::new());
    for (index, record) in
        snapshot.slots(guid, 0).filter_map(|(index, entry)| Some((index, entry.record_as::<Slot>()?.records.first()?)))
    {
        let usage = usage_on(snapshot, record);
        let is_absent = record.cell_id.as_ref().is_some_and(|cell| !snapshot.is_present(cell));
        if is_absent {
            lost.extend((!usage.is_protected() && record.presence == Presence::Suspect).then_some(index));
            continue;
        }
        let is_current = record.state == ActualState::Unclaimed || record.template_id == fleet.template_id;
        let has_failed = record.retry.as_ref().is_some_and(|retry| retry.failed_cell.is_some());
        rows.extend(stage_of(record, usage).map(|stage| {
            let is_retrying = has_failed && matches!(stage, Stage::Waiting | Stage::Starting);
            Row { stage, is_current, index: Reverse(index), is_retrying }
        }));
    }
    // A buffer's count rises and falls with each server that allocates itself and dies. If every fall retired the
    // index that failed, no crash count would ever reach its back-off.
    rows.sort_by_key(|row| (row.stage >= Stage::Idle, row.is_retrying && fleet.buffer.is_some(), *row));
    let in_use = u32::try_from(count(&rows, |row| row.stage >= Stage::Busy)).unwrap_or(u32::MAX);
    let instances = fleet.buffer.map_or(fleet.instances, |buffer| {
        let most = fleet.max_instances.unwrap_or(DesiredLrp::INSTANCES_MAX);
        in_use.saturating_add(buffer).max(fleet.min_instances.unwrap_or(0)).min(most)
    });
    // An absent cell may only be cut off, so its free servers stay until they have been made up for.
    lost.retain(|_| count(&rows, |row| row.stage >= Stage::Idle) >= instances as usize);

    let (retired, missing) = resize(rows, instances as usize);
    let mut taken = snapshot.slots(guid, 0).map(|(index, _)| index).peekable();
    let created = (0..=u32::MAX).filter(|index| taken.next_if_eq(index).is_none()).take(missing);
    let retired = retired.into_iter().chain(lost).map(|index| (index, Order::Retire));
    FleetPlan { instances, orders: created.map(|index| (index, Order::Create)).chain(retired).collect() }
}

fn count(rows: &[Row], counts: impl Fn(&Row) -> bool) -> usize {
    rows.iter().filter(|row| counts(row)).count()
}

/// The indices to retire, and how many to create. `rows` are in order.
fn resize(mut rows: Vec<Row>, wanted: usize) -> (Vec<u32>, usize) {
    let mut retired = Vec::new();
    let mut retire = |rows: &mut Vec<Row>, most: usize, picks: &dyn Fn(&Row) -> bool| {
        let mut left = most;
        rows.retain_mut(|row| {
            if left == 0 || !picks(row) {
                return true;
            }
            left -= 1;
            retired.push(row.index.0);
            let stays = row.stage == Stage::Busy;
            row.stage = Stage::Draining;
            stays
        });
    };
    let is_old_and_idle = |row: &Row| !row.is_current && row.stage == Stage::Idle;
    retire(&mut rows, usize::MAX, &|row| !row.is_current && !matches!(row.stage, Stage::Idle | Stage::Draining));

    // An old server goes when a new one has come. If there is no room for that, one old one makes room.
    let is_stuck = count(&rows, |row| row.stage == Stage::Unplaceable) > 0
        && count(&rows, |row| row.stage == Stage::Starting) == 0;
    let spare = (count(&rows, |row| row.stage >= Stage::Idle) + usize::from(is_stuck)).saturating_sub(wanted);
    retire(&mut rows, spare, &is_old_and_idle);

    let target = wanted + count(&rows, is_old_and_idle).min(wanted.div_ceil(REPLACING_DIVISOR));
    let (surplus, missing) = (rows.len().saturating_sub(target), target.saturating_sub(rows.len()));
    retire(&mut rows, surplus, &|row| row.stage < Stage::Busy);
    let surplus = count(&rows, |row| row.stage == Stage::Busy).saturating_sub(wanted);
    retire(&mut rows, surplus, &|row| row.stage == Stage::Busy);
    (retired, missing)
}
