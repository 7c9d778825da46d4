//! Derives events from a key's value before and after a commit, and from nothing else.
//!
//! The one exception is the write that binds or times out a large gang: see [`publishes`].

use std::sync::Arc;

use super::Change;
use crate::stored::{CellRecord, Collection, EncryptedSecret, Key, MemberRecord, Record, Slot, Stored, UnitRecord};
use crate::{ActualLrp, ActualState, Allocation, GameServer, InstanceEnd, LogRequest, Member, StopRequest, Unit};

/// Opens a snapshot.
pub const RESET: Change = Change::Reset {};

/// Closes a snapshot.
pub fn synced(revision: u64) -> Change {
    Change::Synced { revision }
}

/// The changes that one write of `key` stands for, in the order that subscribers see them.
///
/// A readable value that replaces an unreadable one counts as created.
pub fn derive(key: &Key, before: Option<&Record>, after: Option<&Record>) -> Vec<Change> {
    let Some(collection) = key.collection().filter(|collection| !collection.events().is_empty()) else {
        return Vec::new();
    };
    if let (_, Some(Record::Unreadable(cause))) | (Some(Record::Unreadable(cause)), None) = (before, after) {
        return vec![Change::Corrupt { key: key.to_string(), cause: cause.to_string(), removed: after.is_none() }];
    }
    collection.changes(before, after)
}

/// Whether commands that all write `key` may be coalesced, since many such writes need no event of their own.
pub fn may_coalesce(key: &Key) -> bool {
    let has_quiet_writes = |collection| matches!(collection, Collection::Unit | Collection::Server);
    key.collection().is_none_or(|collection| collection.events().is_empty() || has_quiet_writes(collection))
}

/// Whether subscribers lose nothing if two writes of `key` land as one, and they never see the value `between`.
///
/// That is so if either write is no event, or if both allocate one server and the second overwrites nothing of the first.
pub fn may_skip(key: &Key, [stored, between, new]: [Option<&Record>; 3]) -> bool {
    match [stored, between, new].map(|side| side.and_then(GameServer::from_record)) {
        [Some(stored), Some(between), Some(new)] => {
            between.status.last_allocated > stored.status.last_allocated && new.extends(between)
        }
        _ => derive(key, between, new).is_empty() || derive(key, stored, between).is_empty(),
    }
}

/// A record before and after a write.
type Sides<T> = (Option<Arc<T>>, Option<Arc<T>>);

pub(crate) fn sides<T: Stored>(before: Option<&Record>, after: Option<&Record>) -> Sides<T> {
    (before.and_then(T::from_record).cloned(), after.and_then(T::from_record).cloned())
}

pub(crate) fn of_stop((_, after): Sides<StopRequest>) -> Option<Change> {
    after.map(|request| Change::StopRequested { request })
}

pub(crate) fn of_end((_, after): Sides<InstanceEnd>) -> Option<Change> {
    after.map(|end| Change::InstanceEnded { end })
}

pub(crate) fn of_log_request((_, after): Sides<LogRequest>) -> Option<Change> {
    after.map(|request| Change::LogRequested { request })
}

/// Not even the ciphertext is in an event.
pub(crate) fn of_secret((before, after): Sides<EncryptedSecret>) -> Option<Change> {
    match [before, after].map(|side| side.map(|secret| Arc::new(secret.outline()))) {
        [None, Some(after)] => Some(Change::SecretCreated { after }),
        [Some(before), Some(after)] if before != after => Some(Change::SecretChanged { before, after }),
        [Some(before), None] => Some(Change::SecretRemoved { before }),
        _ => None,
    }
}

pub(crate) fn of_allocation((before, after): Sides<Allocation>) -> impl Iterator<Item = Change> {
    let removed = before.map(|before| Change::AllocationRemoved { before });
    removed.into_iter().chain(after.map(|after| Change::AllocationCreated { after }))
}

pub(crate) fn of_cell(sides: Sides<CellRecord>) -> Option<Change> {
    match sides {
        (Some(before), None) => Some(Change::CellForgotten { cell_id: before.registration.cell_id.clone() }),
        (before, Some(after)) if before.as_ref().map_or(&[][..], |cell| &cell.taints) != after.taints => {
            Some(Change::CellTainted { cell_id: after.registration.cell_id.clone(), taints: after.taints.clone() })
        }
        _ => None,
    }
}

pub(crate) fn of_member(sides: Sides<MemberRecord>) -> Option<Change> {
    match sides {
        (Some(_), Some(after)) if after.caught_up => None,
        (old, new) => member_change((old.and_then(|old| old.member.clone()), new.and_then(|new| new.member.clone()))),
    }
}

fn member_change(sides: Sides<Member>) -> Option<Change> {
    match sides {
        (None, Some(after)) => Some(Change::MemberCreated { after }),
        (Some(before), Some(after)) if before != after => Some(Change::MemberChanged { before, after }),
        (Some(before), None) => Some(Change::MemberRemoved { before }),
        _ => None,
    }
}

pub(crate) fn of_unit((before, after): Sides<UnitRecord>) -> Option<Change> {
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
    member_change((record.member.clone(), record.seen_through(unit)))
}

/// Crashes come first, then whatever leaves a record running, and removals last: a router that
/// follows the events never sees a gap between an instance and its replacement.
pub(crate) fn of_slot((before, after): Sides<Slot>) -> Vec<Change> {
    let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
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
