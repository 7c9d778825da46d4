//! Derives events from a key's value before and after a commit, and from nothing else.
//!
//! The one exception is the write that binds or times out a large gang: see [`publishes`].

use std::sync::Arc;

use super::Change;
use super::options::has_events;
use crate::stored::{CellRecord, Key, Kind, MemberRecord, Record, Slot, UnitRecord};
use crate::{ActualLrp, ActualState, Allocation, InstanceEnd, Member, StopRequest, Unit};

/// Opens a snapshot.
pub const RESET: Change = Change::Reset {};

/// Closes a snapshot.
pub fn synced(revision: u64) -> Change {
    Change::Synced { revision }
}

/// The change from one side to the other of a record that is simply created, changed and removed.
macro_rules! lifecycle {
    ($sides:expr, $created:ident, $changed:ident, $removed:ident) => {
        match $sides {
            (None, Some(after)) => Some(Change::$created { after }),
            (Some(before), Some(after)) if before != after => Some(Change::$changed { before, after }),
            (Some(before), None) => Some(Change::$removed { before }),
            _ => None,
        }
    };
}

/// The changes that one write of `key` stands for, in the order that subscribers see them.
///
/// A readable value that replaces an unreadable one counts as created.
pub fn derive(key: &Key, before: Option<&Record>, after: Option<&Record>) -> Vec<Change> {
    if !has_events(key) {
        return Vec::new();
    }
    if let (_, Some(Record::Unreadable(cause))) | (Some(Record::Unreadable(cause)), None) = (before, after) {
        return vec![Change::Corrupt { key: key.to_string(), cause: cause.to_string(), removed: after.is_none() }];
    }
    let change = match key {
        Key::Slot(..) => {
            let (before, after) = sides::<Slot>(before, after);
            return of_slot(&before.unwrap_or_default(), &after.unwrap_or_default());
        }
        Key::Allocation(..) => {
            let (before, after) = sides::<Allocation>(before, after);
            let removed = before.map(|before| Change::AllocationRemoved { before });
            return removed.into_iter().chain(after.map(|after| Change::AllocationCreated { after })).collect();
        }
        Key::Desired(_) => lifecycle!(sides(before, after), DesiredCreated, DesiredChanged, DesiredRemoved),
        Key::Presence(_) => lifecycle!(sides(before, after), CellAppeared, CellChanged, CellDisappeared),
        Key::Range(_) => lifecycle!(sides(before, after), PortRangeCreated, PortRangeChanged, PortRangeRemoved),
        Key::Holding(..) => {
            lifecycle!(sides(before, after), PortHoldingCreated, PortHoldingChanged, PortHoldingRemoved)
        }
        Key::Server(..) => lifecycle!(sides(before, after), GameServerCreated, GameServerChanged, GameServerRemoved),
        Key::Interpreter(_) => {
            lifecycle!(sides(before, after), InterpreterCreated, InterpreterChanged, InterpreterRemoved)
        }
        Key::Object(..) => lifecycle!(sides(before, after), ObjectCreated, ObjectChanged, ObjectRemoved),
        Key::Route(..) => lifecycle!(sides(before, after), RouteCreated, RouteChanged, RouteRemoved),
        Key::Rollout(..) => lifecycle!(sides(before, after), RolloutCreated, RolloutChanged, RolloutRemoved),
        Key::Member(_) => match sides::<MemberRecord>(before, after) {
            (Some(_), Some(after)) if after.caught_up => None,
            (before, after) => {
                of_member(before.and_then(|old| old.member.clone()), after.and_then(|new| new.member.clone()))
            }
        },
        Key::Unit(..) => of_unit(sides(before, after)),
        Key::Cell(id) => match sides::<CellRecord>(before, after) {
            (Some(_), None) => Some(Change::CellForgotten { cell_id: id.to_string() }),
            (before, Some(after)) if before.as_ref().map_or(&[][..], |cell| &cell.taints) != after.taints => {
                Some(Change::CellTainted { cell_id: id.to_string(), taints: after.taints.clone() })
            }
            _ => None,
        },
        Key::End(..) => sides::<InstanceEnd>(before, after).1.map(|end| Change::InstanceEnded { end }),
        Key::Stop(..) => sides::<StopRequest>(before, after).1.map(|request| Change::StopRequested { request }),
        _ => None,
    };
    change.into_iter().collect()
}

fn sides<T: Kind>(before: Option<&Record>, after: Option<&Record>) -> (Option<Arc<T>>, Option<Arc<T>>) {
    (before.and_then(T::from_record).cloned(), after.and_then(T::from_record).cloned())
}

fn of_member(before: Option<Arc<Member>>, after: Option<Arc<Member>>) -> Option<Change> {
    lifecycle!((before, after), MemberCreated, MemberChanged, MemberRemoved)
}

fn of_unit((before, after): (Option<Arc<UnitRecord>>, Option<Arc<UnitRecord>>)) -> Option<Change> {
    let blank = Unit::blank(before.as_ref().or(after.as_ref())?.unit.key.clone());
    let [before, after] = [&before, &after].map(|side| side.as_ref().map_or(&blank, |record| &record.unit));
    before
        .differs_from(after)
        .then(|| Change::UnitChanged { before: Arc::new(before.clone()), after: Arc::new(after.clone()) })
}

/// The unit, if this write of it changes many members at once. Their events come first among that write's own.
pub fn publishes<'r>(before: Option<&Record>, after: Option<&'r Record>) -> Option<&'r UnitRecord> {
    let was_unfinished = before.and_then(UnitRecord::from_record).is_some_and(|unit| unit.is_unfinished());
    UnitRecord::from_record(after?).map(|unit| &**unit).filter(|unit| unit.is_unfinished() && !was_unfinished)
}

/// What that write does to a member, given its record at that revision.
pub fn of_published(unit: &UnitRecord, member: &Record) -> Option<Change> {
    let record = MemberRecord::from_record(member)?;
    of_member(record.member.clone(), record.seen_through(unit))
}

/// Crashes come first, then whatever leaves a record running, and removals last: a router that
/// follows the events never sees a gap between a copy and its replacement.
fn of_slot(before: &Slot, after: &Slot) -> Vec<Change> {
    let mut changes: Vec<Change> = after.records.iter().filter_map(|new| crash(before.version_of(new)?, new)).collect();
    for running in [true, false] {
        for new in after.records.iter().filter(|new| (new.state == ActualState::Running) == running) {
            match before.version_of(new) {
                None => changes.push(Change::ActualCreated { after: new.clone() }),
                Some(old) if old != new => {
                    changes.push(Change::ActualChanged { before: old.clone(), after: new.clone() })
                }
                Some(_) => {}
            }
        }
    }
    let removed = before.records.iter().filter(|old| after.version_of(old).is_none());
    changes.extend(removed.map(|old| Change::ActualRemoved { before: old.clone() }));
    changes
}

/// Judged by the instance and not the count, which a long run resets.
fn crash(old: &ActualLrp, new: &ActualLrp) -> Option<Change> {
    let instance =
        new.last_crashed_instance.as_ref().filter(|_| old.last_crashed_instance != new.last_crashed_instance)?;
    Some(Change::ActualCrashed {
        process_guid: new.process_guid.clone(),
        index: new.index,
        domain: new.domain.clone(),
        instance_guid: instance.clone(),
        cell_id: old.cell_id.clone().unwrap_or_default(),
        crash_count: new.crash_count,
        crash_reason: new.crash_reason.clone().unwrap_or_default(),
    })
}
