//! Setting and deleting groups, and setting a status directly.

use trimtab_engine::Tx;
use trimtab_schemas::check::Validate;
use trimtab_schemas::{Applied, Effect, Error, ErrorCode, Group, GroupPhase, Result, SchedulingStatus, Unit, UnitKey};

use super::edit::UnitEdit;
use crate::unit::Writes;

/// Takes the group out. Its members stay listed until a group of another uid comes.
fn clear(unit: &mut UnitEdit) -> Option<Group> {
    let record = &mut unit.record;
    (record.unit.status, record.staging) = (SchedulingStatus::Unknown, None);
    record.unit.roles.clear();
    let group = record.unit.group.take()?;
    (record.generation, record.last_group) = (record.generation.saturating_add(1), Some(group.uid.clone()));
    Some(group)
}

/// Sets a group. If it `replaces` one of another name, that one is deleted in the same write.
pub(crate) fn put(tx: &mut Tx<'_>, replaces: &UnitKey, given: &Group) -> Result<Applied<Group>> {
    given.validate()?;
    let mut unit = UnitEdit::open(tx, &given.unit_key())?;
    let stored = unit.record.unit.group.clone();
    let mut renamed = None;
    if *replaces != given.unit_key() {
        replaces.validate()?;
        let mut old_unit = UnitEdit::open(tx, replaces)?;
        renamed = clear(&mut old_unit);
        old_unit.save(tx, "the group was renamed");
    }
    let earlier = stored.iter().chain(&renamed).find(|earlier| earlier.uid == given.uid);
    if stored.as_ref().is_some_and(|stored| stored.uid != given.uid) {
        clear(&mut unit);
    }
    if unit.record.last_group.take().is_some_and(|last| last != given.uid) {
        unit.record.counted_from = unit.record.generation;
    }

    let mut group = given.clone();
    group.creation_time = earlier.and_then(|earlier| earlier.creation_time).or(given.creation_time).or(Some(tx.now()));
    unit.record.unit.group = Some(group);
    unit.recount(tx);
    let status = SchedulingStatus::from;
    let phase = match (earlier.and_then(|earlier| earlier.phase), given.phase) {
        (Some(kept), new) if status(kept).is_final() && new.is_none_or(|new| status(new) != status(kept)) => kept,
        (_, new) => new.unwrap_or(GroupPhase::Pending),
    };
    unit.enter(phase);
    if phase != GroupPhase::Unknown {
        unit.advance();
    }
    let group = unit.save(tx, "the group was set").group.unwrap_or_else(|| given.clone());
    let effect =
        stored.map_or(Effect::Created, |stored| if stored == group { Effect::Unchanged } else { Effect::Changed });
    Ok(Applied::new(group, effect))
}

/// Says whether there was a group. An unreadable unit is removed.
pub(crate) fn delete(tx: &mut Tx<'_>, key: &UnitKey) -> Result<bool> {
    key.validate()?;
    match UnitEdit::open(tx, key) {
        Err(error) if error.code() == ErrorCode::Corrupt => {
            tx.delete(key.stored());
            Ok(true)
        }
        opened => {
            let mut unit = opened?;
            let existed = clear(&mut unit).is_some();
            unit.save(tx, "the group was deleted");
            Ok(existed)
        }
    }
}

/// A group's phase follows, so that the two never disagree.
pub(in crate::unit) fn set_status(tx: &mut Tx<'_>, key: &UnitKey, status: SchedulingStatus) -> Result<Unit> {
    key.validate()?;
    let mut unit = UnitEdit::open(tx, key)?;
    match unit.record.unit.status {
        stored if stored == status => {}
        stored if stored.is_final() => {
            return Err(Error::new(ErrorCode::AlreadyFinal, format!("{key} is {stored}, which is final")));
        }
        _ => unit.enter(status.as_str().parse()?),
    }
    Ok(unit.save(tx, "the status was set"))
}
