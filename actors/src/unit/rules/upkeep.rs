//! What convergence does for a unit: deadlines, expired assumptions, and members' records that are behind.

use std::sync::Arc;
use std::time::Duration;

use trimtab_engine::controller::Next;
use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Key, MemberRecord, UnitRecord};
use trimtab_schemas::{GroupPhase, Member, Result, SchedulingStatus, Timestamp, UnitKey};

use super::edit::UnitEdit;
use super::members::unassumed;
use crate::unit::Writes;
use crate::unit::reads::records;

/// A caller who has published a gang finishes the job itself. The daemon would only race it before this.
const PUBLISHER_GRACE: Duration = Duration::from_secs(5);

/// A member's record once it has caught up with its unit and shed a dead attempt, unless it is so already.
fn cleared(unit: &UnitRecord, record: &MemberRecord) -> Option<MemberRecord> {
    let live = unit.staging.filter(|staging| !staging.published).map(|staging| staging.attempt);
    let (member, staged) =
        (record.seen_through(unit), record.staged.clone().filter(|staged| Some(staged.attempt) == live));
    let caught_up = member != record.member;
    (caught_up || staged != record.staged).then_some(MemberRecord { member, staged, caught_up })
}

/// The members of a unit that [`clear`] would write.
pub(in crate::unit) fn stale_members<'a>(snapshot: &'a Snapshot, key: &'a Key) -> impl Iterator<Item = Key> {
    let unit = snapshot.get::<UnitRecord>(key).ok().flatten();
    records(snapshot, key)
        .filter(move |(_, record)| unit.is_some_and(|unit| cleared(unit, record).is_some()))
        .map(|(key, _)| key.clone())
}

/// Readers see no change from this. The caller must have guarded `unit`.
fn clear(tx: &mut Tx<'_>, unit: &UnitRecord, members: &[Key]) {
    for key in members {
        let record = tx.get::<MemberRecord>(key).ok().flatten();
        let ours = record.filter(|record| record.either().is_some_and(|member| member.unit_key() == unit.unit.key));
        match ours.and_then(|record| cleared(unit, &record)) {
            Some(record) if record.either().is_some() => tx.put(key.clone(), record),
            Some(_) => tx.delete(key.clone()),
            None => {}
        }
    }
}

pub(in crate::unit) fn clear_some(tx: &mut Tx<'_>, key: &Key, members: &[Key]) -> Result<()> {
    tx.get::<UnitRecord>(key)?.inspect(|unit| clear(tx, unit, members));
    Ok(())
}

/// Takes one step toward a unit whose members' records hold no stale staging, and says whether there was one to take.
pub(in crate::unit) fn finish(tx: &mut Tx<'_>, key: &Key) -> Result<bool> {
    let Some(unit) = tx.get::<UnitRecord>(key)? else { return Ok(false) };
    let members: Vec<Key> = stale_members(tx.unguarded(), key).take(tx.step_keys()).collect();
    clear(tx, &unit, &members);
    if members.is_empty() && unit.is_unfinished() {
        let staging = unit.staging.filter(|staging| !staging.published);
        tx.put(key.clone(), UnitRecord { staging, dropping_assumptions: false, ..Arc::unwrap_or_clone(unit) });
    }
    Ok(tx.has_writes())
}

fn expires(member: &Member) -> Option<Timestamp> {
    member.assumption.as_ref().map(|assumption| assumption.expires)
}

pub(in crate::unit) fn reconcile(tx: &mut Tx<'_>, key: &Key, full: bool) -> Result<Next> {
    let Some(unit_key) = UnitKey::of_stored(key) else { return Ok(Next::Never) };
    let (mut unit, now) = (UnitEdit::open_as_it_is(tx, &unit_key)?, tx.now());
    let publisher_until =
        unit.record.staging.filter(|staging| staging.published).map(|staging| staging.since.plus(PUBLISHER_GRACE));
    if let Some(until) = publisher_until.filter(|until| !full && now < *until) {
        return Ok(Next::At(until));
    }
    // The deadline does not wait for dead staging to be cleared.
    let deadline = unit.record.unit.deadline.filter(|_| !unit.record.unit.status.is_final());
    let is_late = deadline.is_some_and(|deadline| now > deadline);
    if (unit.record.is_unfinished() || !is_late) && finish(tx, key)? {
        return Ok(Next::Now);
    }

    // Only now: a phase or a status that a caller has just set should last until the next full pass.
    if full || is_late {
        unit.recount(tx);
        unit.advance();
    }
    if is_late && !unit.record.unit.status.is_final() {
        unit.enter(GroupPhase::Timeout);
        unit.save(tx, "the deadline passed");
        return Ok(Next::Now);
    }
    if full && unit.record.unit.group.is_none() && !unit.has_members(tx) {
        unit.record.unit.status = SchedulingStatus::Unknown;
    }
    let abandoned_at = unit.record.staging.map(|staging| staging.since.plus(tx.timing().staging_limit));
    unit.record.staging.take_if(|_| abandoned_at <= Some(now));

    let members = || records(tx.unguarded(), key).filter_map(|(key, record)| Some((key, record.member.as_ref()?)));
    let first_expiry = members().filter_map(|(_, member)| expires(member)).min();
    let expired = members().filter(|(_, member)| expires(member).is_some_and(|expires| expires <= now));
    for (key, old) in expired.take(tx.step_keys()).collect::<Vec<_>>() {
        let new = unassumed(old);
        unit.note(key, Some(old), Some(&new))?;
        tx.put(key.clone(), MemberRecord::from(new));
    }
    unit.save(tx, "convergence put the status right");
    let just_after = |deadline: Timestamp| deadline.plus(Duration::from_nanos(1));
    let due = deadline.map(just_after).into_iter().chain(abandoned_at).chain(first_expiry).min();
    Ok(if tx.has_writes() { Next::Now } else { due.map_or(Next::Never, Next::At) })
}
