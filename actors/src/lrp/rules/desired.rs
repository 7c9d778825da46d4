//! Writing and removing desired LRPs, and settling the indices that this affects.

use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::check::Checks;
use trimtab_schemas::stored::{Id, Key, Tombstone};
use trimtab_schemas::{
    ActualState, Applied, DesiredLrp, Effect, Error, ErrorCode, Precondition, Presence, Result, Tag, UpdatePhase,
    WebhookAnswer,
};

use super::slot::SlotEdit;
use super::stop::retire_all;
use super::{failure, secrets, update, version};
use crate::lrp::Writes;
use crate::owners;
use crate::ports::range_named;
use crate::reads::Reads;

const EVERY_INDEX: Tombstone = Tombstone { first: 0, last: u32::MAX };

/// What a caller expects of the stored record.
#[derive(Clone)]
pub(crate) enum Expected {
    Meets(Precondition),
    /// It has these fields, and this tag if there is one.
    Equal(Arc<DesiredLrp>),
}

pub(in crate::lrp) fn missing(guid: &str) -> Error {
    Error::not_found(format_args!("the process {guid}"))
}

/// The stored record once it meets the precondition. Only `Precondition::None` lets an inner `Corrupt` through.
fn stored(tx: &mut Tx<'_>, guid: &Id, precondition: &Expected) -> Result<Result<Option<Arc<DesiredLrp>>>> {
    let stored = tx.get::<DesiredLrp>(&Key::Desired(guid.clone()));
    match precondition {
        Expected::Meets(precondition) => drop(precondition.admit(stored.clone(), format_args!("the process {guid}"))?),
        Expected::Equal(expected) => stored.clone()?.ok_or_else(|| missing(guid))?.must_match(expected)?,
    }
    Ok(stored)
}

pub(crate) fn put(tx: &mut Tx<'_>, lrp: &DesiredLrp, precondition: &Expected) -> Result<Applied<DesiredLrp>> {
    let guid = Id::from(lrp.process_guid.as_str());
    let stored = stored(tx, &guid, precondition)?;
    let old = stored.clone().ok().flatten();
    if old.is_none() && tx.exists(&Key::Task(guid.clone())) {
        let cause = format!("the process {guid} would share its name, and so its log, with a task");
        return Err(Error::new(ErrorCode::Conflict, cause));
    }
    // A range that was removed since must not stand in the way of scaling.
    if lrp.port_range.is_some() && old.as_ref().is_none_or(|old| old.port_range != lrp.port_range) {
        range_named(tx, "port_range", lrp.port_range.as_deref())?;
    }
    let mut new = lrp.applied_over(old.as_deref())?;
    let seen = match precondition {
        Expected::Meets(precondition) => *precondition,
        Expected::Equal(_) => Precondition::Tag(Tag::default()),
    };
    let owner = old.as_ref().map(|old| old.owned_by.as_deref());
    new.owned_by = owners::after_write(tx, owner, lrp.owned_by.as_deref(), seen, || format!("the process {guid}"))?;
    // An unreadable record may have wanted any index.
    let wanted_before =
        old.as_ref().map_or(if stored.is_ok() { 0 } else { DesiredLrp::INSTANCES_MAX }, |old| old.instances);
    // If only a secret has changed, that gets its own version soon.
    let unchanged = old.as_ref().filter(|old| old.changed_fields(&new).is_empty());
    new.secret_versions = unchanged.map_or_else(|| secrets::current(tx, &new), |old| old.secret_versions.clone());
    version::number(tx.unguarded(), old.as_deref(), &mut new);
    if let Some(old) = &old {
        let rolls = new.rolls();
        succeed(tx, old, &mut new, rolls);
    }
    Ok(save(tx, old.as_deref(), new, wanted_before))
}

/// Keeps the version that `new` replaces, and starts the update to it or carries on with the one under way.
fn succeed(tx: &mut Tx<'_>, old: &DesiredLrp, new: &mut DesiredLrp, rolls: bool) {
    if new.version_number() != old.version_number() {
        new.update_status = rolls.then(|| update::begin(tx.unguarded_world(), Some(old), new)).flatten();
        let is_unproved = old.updating().is_some_and(|status| status.phase == UpdatePhase::Proving);
        version::keep(tx, old, new, is_unproved.then_some("it was replaced before it had proved itself"));
        return;
    }
    // A process with no `update` is updating only if it was restarted.
    new.update_status = old.updating().filter(|_| rolls || !old.rolls()).cloned().map(Box::new);
    // Asking for the version that it went back to makes that no failure any more.
    if let Some(status) = new.update_status.as_mut().filter(|status| status.phase == UpdatePhase::Reverting) {
        (status.phase, status.failure) = (UpdatePhase::Rolling, None);
    }
}

/// Goes back to the definition of version `to`, or else of the version before.
pub(in crate::lrp) fn undo(tx: &mut Tx<'_>, guid: &Id, to: Option<u32>) -> Result<Applied<DesiredLrp>> {
    let old = tx.get::<DesiredLrp>(&Key::Desired(guid.clone()))?.ok_or_else(|| missing(guid))?;
    let target = match to {
        Some(number) if number == old.version_number() => &*old,
        Some(number) => {
            &version::find(tx.unguarded(), &old, number).ok_or_else(|| version::missing(&old, number))?.process
        }
        None => &version::previous(tx.unguarded(), &old)?.process,
    };
    let mut new = old.defined_as(target);
    // The instances that are left of that version have the secrets of their day.
    let secrets = secrets::current(tx, &new);
    if !old.changed_fields(&new).is_empty() && secrets::have_changed(&target.secret_versions, &secrets) {
        (new.secret_versions, new.template_id) = (secrets, None);
        version::number(tx.unguarded(), Some(&old), &mut new);
    }
    // Undoing a restart must stop the instances that it has started.
    succeed(tx, &old, &mut new, old.rolls() || old.updating().is_some());
    Ok(save(tx, Some(&old), new, old.instances))
}

/// Makes a new version of the same definition, and rolls it out even if the process has no `update`.
pub(in crate::lrp) fn restart(tx: &mut Tx<'_>, guid: &Id) -> Result<Applied<DesiredLrp>> {
    let old = tx.get::<DesiredLrp>(&Key::Desired(guid.clone()))?.ok_or_else(|| missing(guid))?;
    let new = renew(tx, &old, true);
    Ok(save(tx, Some(&old), new, old.instances))
}

/// The same definition under a new number, which makes every instance outdated.
pub(super) fn renew(tx: &mut Tx<'_>, old: &DesiredLrp, rolls: bool) -> DesiredLrp {
    let mut new = old.clone();
    (new.version, new.template_id) = (Some(version::next_number(tx.unguarded(), old)), None);
    succeed(tx, old, &mut new, rolls);
    new
}

pub(super) fn save(
    tx: &mut Tx<'_>,
    old: Option<&DesiredLrp>,
    mut new: DesiredLrp,
    wanted_before: u32,
) -> Applied<DesiredLrp> {
    let guid = Id::from(new.process_guid.as_str());
    if new.game_server.is_some() {
        new.template_id.get_or_insert_with(|| tx.new_epoch());
    }
    let applied = tx.put_version(Key::Desired(guid.clone()), old, new);
    let wanted = applied.record.instances;
    if applied.effect != Effect::Unchanged && applied.record.game_server.is_some() {
        tx.delete(Key::Tombstone(guid));
    } else if wanted != wanted_before {
        bury(tx, &guid, (wanted < wanted_before).then(|| Tombstone { first: wanted, last: wanted_before - 1 }), wanted);
    }
    applied
}

/// Stores what a fleet's webhooks have said. The planner sets the count by that.
pub(in crate::lrp) fn note_answers(tx: &mut Tx<'_>, old: &DesiredLrp, answers: Vec<WebhookAnswer>) {
    let mut new = old.clone();
    new.autoscale_status.get_or_insert_default().answers = answers;
    save(tx, Some(old), new, old.instances);
}

/// Validates the arguments of a [`scale`], and gives the process's guid.
pub(crate) fn checked_scale(process_guid: &str, instances: u32) -> Result<Id> {
    let bounds = 0..=DesiredLrp::INSTANCES_MAX.into();
    Checks::default().id("process_guid", process_guid).range("instances", instances, bounds).finish()?;
    Ok(process_guid.into())
}

pub(crate) fn scale(
    tx: &mut Tx<'_>,
    guid: &Id,
    instances: u32,
    precondition: Precondition,
) -> Result<Applied<DesiredLrp>> {
    let old = stored(tx, guid, &Expected::Meets(precondition))??.ok_or_else(|| missing(guid))?;
    if let Some(owner) = old.count_owner() {
        return Err(Error::new(ErrorCode::Conflict, format!("{guid} is scaled by {owner}; change that instead")));
    }
    if let Some(gang) = old.gang.filter(|gang| instances < gang.min_member) {
        return Err(Error::invalid(
            "instances",
            format!("must be at least the gang's min_member, {}", gang.min_member),
        ));
    }
    Ok(save(tx, Some(&old), (*old).clone().instances(instances), old.instances))
}

/// Without `leave_tombstone` this only deletes, and so works on a full database. Says whether there was a record.
pub(crate) fn remove(tx: &mut Tx<'_>, guid: &Id, precondition: &Expected, leave_tombstone: bool) -> Result<bool> {
    let existed = !matches!(stored(tx, guid, precondition)?, Ok(None));
    // Slots are not guarded: any found here only add to what the tombstone is for.
    if leave_tombstone && (existed || tx.unguarded().slots(guid, 0).next().is_some()) {
        bury(tx, guid, Some(EVERY_INDEX), 0);
    }
    tx.delete(Key::Desired(guid.clone()));
    Ok(existed)
}

/// Adds `dropped` to the process's tombstone, and takes out the indices that are wanted again.
fn bury(tx: &mut Tx<'_>, guid: &Id, dropped: Option<Tombstone>, wanted: u32) {
    let key = Key::Tombstone(guid.clone());
    let old = tombstone(tx, guid);
    let both = old.into_iter().chain(dropped);
    let joined = both.reduce(|a, b| Tombstone { first: a.first.min(b.first), last: a.last.max(b.last) });
    match joined.map(|all| Tombstone { first: all.first.max(wanted), ..all }).filter(|rest| rest.first <= rest.last) {
        new if new == old => {}
        Some(new) => tx.put(key, new),
        None => tx.delete(key),
    }
}

/// An unreadable tombstone counts as none, which stops nothing.
pub(super) fn tombstone(tx: &mut Tx<'_>, guid: &Id) -> Option<Tombstone> {
    tx.get::<Tombstone>(&Key::Tombstone(guid.clone())).ok().flatten().map(|tombstone| *tombstone)
}

/// Fills an index that is wanted, or retires one that is not, and ends the back-off of a definition that is no more.
pub(in crate::lrp) fn settle(tx: &mut Tx<'_>, guid: &Id, index: u32, may_retire: bool) -> Result<()> {
    let desired = tx.get::<DesiredLrp>(&Key::Desired(guid.clone()))?;
    let mut slot = SlotEdit::open(tx, guid, index)?;
    match desired.filter(|desired| desired.wants(index)) {
        Some(fleet) if fleet.game_server.is_some() => {}
        Some(desired) => {
            slot.fill(tx, &desired.domain);
            let crashed = slot.get_mut(Presence::Ordinary).filter(|record| record.state == ActualState::Crashed);
            crashed.map(|record| failure::forgive(tx.unguarded(), record, &desired));
            slot.save(tx);
        }
        None if may_retire => retire_all(tx, slot),
        None => {}
    }
    Ok(())
}

/// Deletes a tombstone whose instances are gone.
///
/// That absence needs no guard. Filling an index is guarded by the desired record, so none can land after
/// the write that left the tombstone; and a record that a cell reports later was not made unwanted by it.
pub(in crate::lrp) fn drop_spent_tombstone(tx: &mut Tx<'_>, guid: &Id) {
    if let Some(tombstone) = tombstone(tx, guid)
        && tx.unguarded().slots(guid, tombstone.first).next().is_none_or(|(index, _)| !tombstone.covers(index))
    {
        tx.delete(Key::Tombstone(guid.clone()));
    }
}
