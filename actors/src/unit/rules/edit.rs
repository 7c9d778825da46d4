//! Editing one unit. Counts, phase, status and shortfall are kept here, so that no rule can forget them.

use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::stored::{Key, MemberRecord, UnitRecord};
use trimtab_schemas::{
    Error, ErrorCode, Group, GroupPhase, Member, Placement, Result, RoleCounts, SchedulingStatus, Unit, UnitKey,
};

use super::members::unassumed;
use crate::unit::reads::records;
use crate::unit::{MemberIndex, Writes};

pub(super) struct UnitEdit {
    pub(super) key: Key,
    before: Option<Arc<UnitRecord>>,
    pub(super) record: UnitRecord,
    /// The members written in this transaction, and whether each is still the unit's.
    written: Vec<(Key, bool)>,
}

/// The unit whose members' records must catch up before the call that failed so can be made again.
pub(in crate::unit) fn unfinished_unit(error: &Error) -> Option<Key> {
    error.key().filter(|_| error.code() == ErrorCode::Contention).map(Key::parse)
}

impl UnitEdit {
    /// Opens a unit whose members' records say all that is so. An absent one opens blank.
    pub(super) fn open(tx: &mut Tx<'_>, unit: &UnitKey) -> Result<Self> {
        let edit = Self::open_as_it_is(tx, unit)?;
        if edit.record.is_unfinished() {
            let cause = format!("{unit} is finishing a change to many members; try again shortly");
            return Err(Error::new(ErrorCode::Contention, cause).with_key(&edit.key));
        }
        Ok(edit)
    }

    pub(super) fn open_as_it_is(tx: &mut Tx<'_>, unit: &UnitKey) -> Result<Self> {
        let key = unit.stored();
        let before = tx.get::<UnitRecord>(&key)?;
        let record = before.as_deref().cloned().unwrap_or_else(|| UnitRecord::blank(unit.clone()));
        let mut edit = Self { key, before, record, written: Vec::new() };
        if edit.before.is_none() {
            edit.recount(tx);
        }
        Ok(edit)
    }

    /// Counts the stored members afresh. Call it before any of them is written.
    pub(super) fn recount(&mut self, tx: &Tx<'_>) {
        let unit = &mut self.record.unit;
        (unit.created, unit.assumed, unit.bound) = (0, 0, 0);
        let roles = unit.group.iter().flat_map(|group| group.min_roles.keys());
        unit.roles = roles.map(|role| (role.clone(), RoleCounts::default())).collect();
        for (_, record) in records(tx.unguarded(), &self.key) {
            count(&mut self.record, record.member.as_deref(), 1);
        }
    }

    /// Notes that a member's record is written, and whether it is the unit's afterwards.
    pub(super) fn note_written(&mut self, key: &Key, stays: bool) {
        self.written.push((key.clone(), stays));
    }

    /// The same, and counts what the member is in this unit in place of what it was.
    pub(super) fn note(&mut self, key: &Key, old: Option<&Member>, new: Option<&Member>) -> Result<()> {
        self.note_written(key, new.is_some());
        self.swap(old, new)
    }

    /// Counts `new` in place of `old`.
    pub(super) fn swap(&mut self, old: Option<&Member>, new: Option<&Member>) -> Result<()> {
        let most = self.record.unit.created.max(Group::MEMBERS_MAX);
        count(&mut self.record, old, -1);
        count(&mut self.record, new, 1);
        if self.record.unit.created > most {
            let cause = format!("would be more than the {} that a unit may have", Group::MEMBERS_MAX);
            return Err(Error::invalid("members", cause).with_code(ErrorCode::InvalidGroup));
        }
        Ok(())
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.record.unit.group.is_some() && self.record.unit.status == SchedulingStatus::Timeout
    }

    /// Sets the group's phase, and the status that follows from it.
    pub(super) fn enter(&mut self, phase: GroupPhase) {
        let unit = &mut self.record.unit;
        unit.status = phase.into();
        unit.group.iter_mut().for_each(|group| group.phase = Some(phase));
    }

    /// Moves a group that is not final to the phase that its counts give. Only convergence looks at the deadline.
    pub(super) fn advance(&mut self) {
        match &self.record.unit {
            unit if unit.group.is_none() || unit.status.is_final() => {}
            unit if unit.lacks_bound().is_none() => self.enter(GroupPhase::Scheduled),
            unit if unit.lacks_created().is_none() => self.enter(GroupPhase::PreScheduling),
            _ => self.enter(GroupPhase::Pending),
        }
    }

    pub(super) fn has_members(&self, tx: &Tx<'_>) -> bool {
        let unwritten = |key: &Key| self.written.iter().all(|(written, _)| written != key);
        self.written.iter().any(|(_, stays)| *stays)
            || tx.unguarded().index::<MemberIndex>().of(&self.key).any(unwritten)
    }

    /// Writes the unit if it or a member changed, or deletes it if it says nothing. Returns it as readers will see it.
    pub(super) fn save(mut self, tx: &mut Tx<'_>, reason: &str) -> Unit {
        if self.has_timed_out() && !self.record.is_unfinished() {
            self.record.staging = None;
            self.drop_assumptions(tx);
        }
        let blank = Unit::blank(self.record.unit.key.clone());
        let unit = &mut self.record.unit;
        unit.deadline = unit.group.as_ref().and_then(Group::deadline);
        unit.shortfall = if unit.status == SchedulingStatus::Scheduled { unit.missing_bound() } else { 0 };
        if unit.differs_from(self.before.as_ref().map_or(&blank, |before| &before.unit)) {
            (unit.since, unit.reason) = (Some(tx.now()), reason.to_owned());
        }
        let unit = unit.clone();
        if !unit.differs_from(&blank) && self.record.staging.is_none() && !self.has_members(tx) {
            tx.delete(self.key);
        } else if !self.written.is_empty() || self.before.as_deref() != Some(&self.record) {
            tx.put(self.key, self.record);
        }
        unit
    }

    /// They all end with this write. If there are too many to rewrite in it, their records catch up later.
    fn drop_assumptions(&mut self, tx: &mut Tx<'_>) {
        if std::mem::take(&mut self.record.unit.assumed) == 0 {
            return;
        }
        let members =
            records(tx.unguarded(), &self.key).filter_map(|(key, record)| Some((key, record.member.as_ref()?)));
        let assumed =
            members.filter(|(_, member)| member.placement == Some(Placement::Assumed) && self.record.counts(member));
        let assumed: Vec<_> = assumed.take(tx.step_keys() + 1).collect();
        if assumed.len() > tx.step_keys() {
            return self.record.dropping_assumptions = true;
        }
        assumed.into_iter().for_each(|(key, member)| tx.put(key.clone(), MemberRecord::from(unassumed(member))));
    }
}

fn count(record: &mut UnitRecord, member: Option<&Member>, sign: i32) {
    if let Some(member) = member.filter(|member| record.counts(member)) {
        record.unit.count(member, sign);
    }
}
