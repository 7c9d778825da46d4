//! Adding, changing and removing one member. The phase that this causes is part of the same write.

use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::check::Validate;
use trimtab_schemas::stored::{Key, MemberRecord};
use trimtab_schemas::{Applied, Effect, Error, ErrorCode, Member, Placement, Result, Timestamp, UnitKey};

use super::edit::UnitEdit;
use super::{already_placed, member_key, timed_out};
use crate::unit::{UnitConfig, Writes};

/// The units that one call touches: a member's old one and its new one.
#[derive(Default)]
struct Units(Vec<UnitEdit>);

impl Units {
    fn open(&mut self, tx: &mut Tx<'_>, unit: &UnitKey) -> Result<&mut UnitEdit> {
        let known = self.0.iter().position(|edit| edit.record.unit.key == *unit);
        if known.is_none() {
            self.0.push(UnitEdit::open(tx, unit)?);
        }
        let position = known.unwrap_or(self.0.len() - 1);
        Ok(&mut self.0[position])
    }

    /// The stored member. Its unit is opened, which makes sure that its record is not behind.
    fn stored(&mut self, tx: &mut Tx<'_>, key: &Key) -> Result<Option<Arc<Member>>> {
        let record = tx.get::<MemberRecord>(key)?.unwrap_or_default();
        record.either().map(|member| self.open(tx, &member.unit_key())).transpose()?;
        Ok(record.member.clone())
    }

    /// Writes or removes a member, and with it whatever a large bind has staged for it.
    fn replace(&mut self, tx: &mut Tx<'_>, key: &Key, mut new: Option<Member>) -> Result<Option<Member>> {
        let old = self.stored(tx, key)?;
        if let Some(new) = &mut new {
            let unit = self.open(tx, &new.unit_key())?;
            let here = old.as_deref().filter(|old| old.unit_key() == unit.record.unit.key);
            // Giving a place to a member of an earlier group that had none takes it over, as binding it does.
            let tied = here.filter(|old| unit.record.counts(old) || old.cell.is_some() || new.placement.is_none());
            new.generation = tied.map_or(unit.record.generation, |old| old.generation);
            let moves = new.placement.is_some()
                && tied.is_none_or(|old| (old.placement, old.placed_on()) != (new.placement, new.placed_on()));
            if moves && unit.has_timed_out() && unit.record.counts(new) {
                return Err(timed_out(&unit.record.unit.key));
            }
        }
        if old.as_deref() == new.as_ref() {
            return Ok(new);
        }
        if let Some(was) = tx.get::<MemberRecord>(key)?.as_ref().and_then(|record| record.either()) {
            self.open(tx, &was.unit_key())?.note(key, old.as_deref(), None)?;
        }
        match &new {
            Some(new) => {
                self.open(tx, &new.unit_key())?.note(key, None, Some(new))?;
                tx.put(key.clone(), MemberRecord::from(new.clone()));
            }
            None => tx.delete(key.clone()),
        }
        Ok(new)
    }

    fn save(self, tx: &mut Tx<'_>, reason: &str) {
        if tx.has_writes() {
            for mut unit in self.0 {
                unit.advance();
                unit.save(tx, reason);
            }
        }
    }

    fn put(mut self, tx: &mut Tx<'_>, new: Member) -> Result<Applied<Member>> {
        let key = member_key(&new.uid)?;
        let old = self.stored(tx, &key)?;
        let new = self.replace(tx, &key, Some(new.clone()))?.unwrap_or(new);
        let effect = old.map_or(Effect::Created, |old| if *old == new { Effect::Unchanged } else { Effect::Changed });
        self.save(tx, &format!("the member {} was {effect}", new.name));
        Ok(Applied::new(new, effect))
    }
}

fn expiry(tx: &Tx<'_>) -> Timestamp {
    tx.now().plus(tx.timing().assumption_ttl)
}

/// A member as the store keeps it. Saying the same assumption again does not renew it.
fn judged(tx: &Tx<'_>, config: &UnitConfig, given: &Member, old: Option<&Member>) -> Member {
    let mut new = given.clone();
    new.assumption.take_if(|_| given.cell.is_some());
    new.placement = new.placement_for(&config.scheduler_name);
    if let Some(assumption) = &mut new.assumption {
        let held = old.and_then(|old| old.assumption.as_ref()).filter(|held| held.cell == assumption.cell);
        assumption.expires = held.map_or(expiry(tx), |held| held.expires);
    }
    new
}

/// A copy takes no place away, and unbinds nothing: it may be older than what is stored.
pub(crate) fn add(tx: &mut Tx<'_>, config: &UnitConfig, given: &Member) -> Result<Applied<Member>> {
    given.validate()?;
    let mut units = Units::default();
    let old = units.stored(tx, &member_key(&given.uid)?)?;
    let new = judged(tx, config, given, old.as_deref());
    match old {
        Some(old) if old.placement > new.placement => Ok(Applied::new((*old).clone(), Effect::Unchanged)),
        _ => units.put(tx, new),
    }
}

pub(in crate::unit) fn update(
    tx: &mut Tx<'_>,
    config: &UnitConfig,
    old_uid: &str,
    given: &Member,
) -> Result<Applied<Member>> {
    given.validate()?;
    let (mut units, old_key) = (Units::default(), member_key(old_uid)?);
    let old = units.stored(tx, &old_key)?;
    if old_uid != given.uid {
        units.replace(tx, &old_key, None)?;
    }
    let new = judged(tx, config, given, old.as_deref());
    units.put(tx, new)
}

/// Says whether there was a member. An unreadable one is removed, and the next full pass puts its unit's counts right.
pub(in crate::unit) fn delete(tx: &mut Tx<'_>, uid: &str) -> Result<bool> {
    let (mut units, key) = (Units::default(), member_key(uid)?);
    if tx.get::<MemberRecord>(&key).is_err() {
        tx.delete(key);
        return Ok(true);
    }
    let Some(old) = units.stored(tx, &key)? else { return Ok(false) };
    units.replace(tx, &key, None)?;
    units.save(tx, &format!("the member {} was deleted", old.name));
    Ok(true)
}

/// Deletes members in one write, which must have room for them and their unit. Absent ones are fine.
pub(crate) fn delete_all(tx: &mut Tx<'_>, uids: &[String]) -> Result<()> {
    let (mut units, mut names) = (Units::default(), Vec::new());
    for uid in uids {
        let key = member_key(uid)?;
        if let Some(old) = units.stored(tx, &key)? {
            units.replace(tx, &key, None)?;
            names.push(old.name.clone());
        }
    }
    match &names[..] {
        [only] => units.save(tx, &format!("the member {only} was deleted")),
        all => units.save(tx, &format!("{} members were deleted", all.len())),
    }
    Ok(())
}

/// Fails unless `given` can be assumed, whatever is stored.
pub(in crate::unit) fn check_assumable(given: &Member) -> Result<&str> {
    given.validate()?;
    if let Some(cell) = &given.cell {
        return Err(already_placed(&given.uid, cell));
    }
    let cell = given.assumption.as_ref().map(|assumption| &*assumption.cell).filter(|cell| !cell.is_empty());
    cell.ok_or_else(|| Error::invalid("assumption.cell", "is required").with_code(ErrorCode::InvalidMember))
}

pub(in crate::unit) fn assume(tx: &mut Tx<'_>, given: &Member) -> Result<Member> {
    let (mut units, cell) = (Units::default(), check_assumable(given)?);
    let mut new = given.clone();
    if let Some(old) = units.stored(tx, &member_key(&given.uid)?)? {
        let lapsed = old.assumption.as_ref().is_some_and(|held| held.expires <= tx.now());
        if let Some(held) = old.placed_on().filter(|held| old.cell.is_some() || (*held != cell && !lapsed)) {
            return Err(already_placed(&given.uid, held));
        }
        if old.unit_key() != given.unit_key() {
            let cause = format!("must be as stored: the member is of {}, not {}", old.unit_key(), given.unit_key());
            return Err(Error::invalid("group", cause).with_code(ErrorCode::InvalidMember));
        }
        new = (*old).clone();
        new.assumption.clone_from(&given.assumption);
    }
    new.placement = Some(Placement::Assumed);
    new.assumption.iter_mut().for_each(|assumption| assumption.expires = expiry(tx));
    Ok(units.put(tx, new)?.record)
}

/// The member stays, with no place, so that it still counts as created.
pub(in crate::unit) fn forget(tx: &mut Tx<'_>, uid: &str) -> Result<()> {
    let mut units = Units::default();
    let Some(old) = units.stored(tx, &member_key(uid)?)? else { return Ok(()) };
    if let Some(cell) = &old.cell {
        return Err(Error::new(ErrorCode::NotAssumed, format!("the member {uid} is bound to {cell}")));
    }
    units.put(tx, unassumed(&old)).map(drop)
}

pub(super) fn unassumed(member: &Member) -> Member {
    let mut member = member.clone();
    (member.assumption, member.placement) = (None, None);
    member
}
