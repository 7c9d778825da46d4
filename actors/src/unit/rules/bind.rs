//! Binding a gang, all or none.
//!
//! A small one is one transaction. A large one is *staged* in its members' records, where readers pass
//! over it, and then *published* by one write of the unit, which checks everything again. Timing out
//! and clearing abandoned staging write that same key, so exactly one of them wins.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Key, MemberRecord, Staged, Staging, UnitRecord};
use trimtab_schemas::{Binding, Epoch, Error, ErrorCode, Member, Place, Placement, Result, SchedulingStatus, Unit};

use super::edit::UnitEdit;
use super::{already_placed, timed_out};
use crate::unit::Writes;

/// For this long an attempt is not displaced by another, so that two which keep trying cannot both fail for ever.
const RIGHT_OF_WAY: Duration = Duration::from_secs(5);

/// A valid binding, and the attempt that it is.
pub(in crate::unit) struct Bind {
    pub(in crate::unit) binding: Binding,
    attempt: Epoch,
}

/// What is left to do after a step.
pub(in crate::unit) enum Step {
    Bound(Unit),
    /// Stage the members at these positions, and step again.
    Stage(Vec<usize>),
    /// It has taken effect. Its members' records should catch up.
    Published(Unit),
}

fn key_of(place: &Place) -> Key {
    Key::Member(place.uid.as_str().into())
}

impl Bind {
    pub(in crate::unit) fn new(binding: Binding) -> Self {
        Self { attempt: BuildHasherDefault::<DefaultHasher>::default().hash_one(&binding).into(), binding }
    }

    fn is_staging(&self, unit: &UnitRecord) -> bool {
        unit.staging.is_some_and(|staging| staging.attempt == self.attempt && !staging.published)
    }

    /// A member's record, and the member once it is bound, unless it is so already.
    fn outcome<'s>(
        &self,
        snapshot: &'s Snapshot,
        unit: &UnitRecord,
        position: usize,
    ) -> Result<Option<(Option<&'s MemberRecord>, Member)>> {
        let (Binding { namespace, name: group, .. }, place) = (&self.binding, &self.binding.members[position]);
        let record = snapshot.get::<MemberRecord>(&key_of(place))?.map(|record| &**record);
        if let Some(other) =
            record.and_then(MemberRecord::either).filter(|other| (&other.namespace, &other.group) != (namespace, group))
        {
            if record.is_some_and(|record| record.member.is_none()) {
                return Err(Error::new(
                    ErrorCode::Contention,
                    format!("a bind of another group is creating {}", place.uid),
                ));
            }
            let cause = format!("{} is a member of {}", place.uid, other.unit_key());
            return Err(Error::invalid(format!("members[{position}].uid"), cause).with_code(ErrorCode::InvalidMember));
        }
        let old = record.and_then(|record| record.member.as_deref());
        if let Some((old, cell)) = old.and_then(|old| Some((old, old.cell.as_ref()?))) {
            return if *cell == place.cell && unit.counts(old) {
                Ok(None)
            } else {
                Err(already_placed(&place.uid, cell))
            };
        }
        let created = || Member::new(&place.uid, namespace, place.name.as_ref().unwrap_or(&place.uid)).group(group);
        let mut new = old.cloned().unwrap_or_else(created).cell(&place.cell);
        (new.assumption, new.placement, new.generation) = (None, Some(Placement::Bound), unit.generation);
        new.role = place.role.clone().or(new.role);
        Ok(Some((record, new)))
    }

    /// Checks the whole binding, and binds it, begins to stage it, or publishes it.
    ///
    /// Members that are only read need no guard, since any write of one rewrites the unit.
    pub(in crate::unit) fn step(&self, tx: &mut Tx<'_>, has_rivals: bool) -> Result<Step> {
        let key = self.binding.unit_key();
        let mut unit = UnitEdit::open(tx, &key)?;
        if unit.record.unit.group.as_ref().is_none_or(|group| group.uid != self.binding.uid) {
            return Err(Error::new(
                ErrorCode::GroupNotFound,
                format!("{key} has no group with the uid {}", self.binding.uid),
            ));
        }
        if unit.has_timed_out() {
            return Err(timed_out(&key));
        }
        let (as_it_is, mut changes) = (unit.record.unit.clone(), Vec::new());
        for position in 0..self.binding.members.len() {
            let Some((record, new)) = self.outcome(tx.unguarded(), &unit.record, position)? else { continue };
            unit.swap(record.and_then(|record| record.member.as_deref()), Some(&new))?;
            changes.push((position, record, new));
        }
        if let Some(lack) = unit.record.unit.lacks_bound().filter(|_| as_it_is.status != SchedulingStatus::Scheduled) {
            return Err(Error::new(ErrorCode::BelowMinimum, format!("{key} would still lack {lack}")));
        }
        unit.advance();

        let (staging, now) = (self.is_staging(&unit.record), tx.now());
        if !staging && changes.len() <= tx.step_keys() {
            for (position, _, new) in changes {
                let key = key_of(&self.binding.members[position]);
                unit.note_written(&key, true);
                tx.put(key, MemberRecord::from(new));
            }
            return Ok(Step::Bound(unit.save(tx, "the gang was bound")));
        }
        changes.retain(|(_, record, new)| {
            record.and_then(|record| record.staged_by(Some(self.attempt))).is_none_or(|staged| **staged != *new)
        });
        if staging && changes.is_empty() {
            unit.record.staging = Some(Staging { attempt: self.attempt, since: now, published: true });
            return Ok(Step::Published(unit.save(tx, "the gang was bound")));
        }
        let is_recent = unit.record.staging.is_some_and(|staging| now.since(staging.since) < RIGHT_OF_WAY);
        if is_recent && !staging && has_rivals {
            return Err(Error::new(
                ErrorCode::Contention,
                format!("another large bind of {key} is under way; try again shortly"),
            ));
        }
        // A retry of an old attempt starts its time again, so that convergence does not take it for abandoned.
        if !(is_recent && staging) {
            unit.record.unit = as_it_is;
            unit.record.staging = Some(Staging { attempt: self.attempt, since: now, published: false });
            unit.save(tx, "");
        }
        Ok(Step::Stage(changes.into_iter().map(|(position, ..)| position).collect()))
    }

    /// Stages some members. If the attempt is no longer the unit's, the next step says why.
    pub(in crate::unit) fn stage(&self, tx: &mut Tx<'_>, positions: &[usize]) -> Result<()> {
        let unit = tx.get::<UnitRecord>(&self.binding.unit_key().stored())?;
        let Some(unit) = unit.filter(|unit| self.is_staging(unit)) else { return Ok(()) };
        for &position in positions {
            let Some((old, new)) = self.outcome(tx.unguarded(), &unit, position)? else { continue };
            let staged = Some(Staged { attempt: self.attempt, member: Arc::new(new) });
            let record = MemberRecord { member: old.and_then(|old| old.member.clone()), staged, caught_up: false };
            if old != Some(&record) {
                tx.put(key_of(&self.binding.members[position]), record);
            }
        }
        Ok(())
    }

    /// Gives the attempt up, unless it is published. What it staged is then garbage.
    pub(in crate::unit) fn abandon(&self, tx: &mut Tx<'_>) -> Result<()> {
        let mut unit = UnitEdit::open_as_it_is(tx, &self.binding.unit_key())?;
        if self.is_staging(&unit.record) {
            unit.record.staging = None;
            unit.save(tx, "");
        }
        Ok(())
    }
}
