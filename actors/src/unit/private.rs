//! A scheduler's private view of the units, for one cycle.

use std::fmt;
use std::sync::Arc;

use trimtab_engine::{Clock, STEP_KEYS_MAX, Settings, Snapshot, Tx, World, random_seed};
use trimtab_schemas::check::Validate;
use trimtab_schemas::stored::{Collection, Key, UnitRecord};
use trimtab_schemas::{Applied, Binding, Group, Member, Result, SchedulingStatus, Timing, Unit, UnitKey, UnitStatus};

use super::rules::bind::{Bind, Step};
use super::rules::{groups, members, unfinished_unit, upkeep};
use super::{NAME, UnitConfig, reads};

/// The units at one revision. It never follows the store, and taking or cloning one copies no record.
///
/// The calls are those of [`Units`](crate::Units). They act on this view alone, so a scheduler can try things out.
/// Assuming and forgetting do nothing.
#[derive(Clone)]
pub struct UnitSnapshot {
    contents: Snapshot,
    config: UnitConfig,
    timing: Timing,
    clock: Arc<dyn Clock>,
}

impl fmt::Debug for UnitSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnitSnapshot").field("revision", &self.revision()).finish_non_exhaustive()
    }
}

impl UnitSnapshot {
    /// An empty view.
    pub fn new_snapshot(config: UnitConfig) -> Self {
        let mut contents = Snapshot::default();
        contents.add_index(super::MemberIndex::default());
        Self::of(contents, config, &Settings::default())
    }

    pub(super) fn of(contents: Snapshot, config: UnitConfig, settings: &Settings) -> Self {
        Self { contents, config, timing: settings.timing.clone(), clock: settings.clock.clone() }
    }

    /// [`Units::NAME`](crate::Units::NAME).
    pub fn name(&self) -> &'static str {
        NAME
    }

    /// The revision that it was taken at; 0 if it began empty.
    pub fn revision(&self) -> u64 {
        self.contents.revision
    }

    fn run<T>(&mut self, rule: impl Fn(&mut Tx<'_>, &UnitConfig) -> Result<T>) -> Result<T> {
        loop {
            let now = self.clock.now();
            let world = World {
                snapshot: &self.contents,
                timing: &self.timing,
                now,
                in_touch_since: now,
                step_keys: STEP_KEYS_MAX,
            };
            let mut tx = Tx::new(world, random_seed());
            let (result, decision) = (rule(&mut tx, &self.config), tx.finish());
            match result.as_ref().err().and_then(unfinished_unit) {
                Some(key) => self.finish(&key)?,
                None => return result.inspect(|_| self.contents.apply(&decision)),
            }
        }
    }

    fn finish(&mut self, key: &Key) -> Result<()> {
        for members in Vec::from_iter(upkeep::stale_members(&self.contents, key)).chunks(STEP_KEYS_MAX) {
            self.run(|tx, _| upkeep::clear_some(tx, key, members))?;
        }
        self.run(|tx, _| upkeep::finish(tx, key).map(drop))
    }

    /// Every unit that has a group, a status or a member.
    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.contents.scan(Collection::Unit).filter_map(|(_, entry)| Some(&entry.record_as::<UnitRecord>()?.unit))
    }

    /// A unit's members, placed or not, by name and then uid.
    pub fn members(&self, key: &UnitKey) -> Result<Vec<Member>> {
        reads::members(&self.contents, key, |_| true)
    }

    /// A unit's status and placed members.
    pub fn get_unit_status(&self, key: &UnitKey) -> Result<UnitStatus> {
        reads::status(&self.contents, key)
    }

    /// A unit's status; `Unknown` if nothing is stored.
    pub fn get_unit_scheduling_status(&self, key: &UnitKey) -> Result<SchedulingStatus> {
        Ok(reads::unit(&self.contents, key)?.status)
    }

    /// Stores a status.
    pub fn set_unit_scheduling_status(&mut self, key: &UnitKey, status: SchedulingStatus) -> Result<Unit> {
        self.run(|tx, _| groups::set_status(tx, key, status))
    }

    /// Stores a member.
    pub fn add_member(&mut self, member: &Member) -> Result<Applied<Member>> {
        self.run(|tx, config| members::add(tx, config, member))
    }

    /// Replaces a member.
    pub fn update_member(&mut self, old: &Member, new: &Member) -> Result<Applied<Member>> {
        self.run(|tx, config| members::update(tx, config, &old.uid, new))
    }

    /// Removes a member.
    pub fn delete_member(&mut self, uid: &str) -> Result<bool> {
        self.run(|tx, _| members::delete(tx, uid))
    }

    /// Does nothing: only the live store holds places tentatively.
    pub fn assume_member(&mut self, _member: &Member) -> Result<()> {
        Ok(())
    }

    /// Does nothing.
    pub fn forget_member(&mut self, _uid: &str) -> Result<()> {
        Ok(())
    }

    /// Sets a group.
    pub fn add_group(&mut self, group: &Group) -> Result<Applied<Group>> {
        self.update_group(group, group)
    }

    /// Replaces a group.
    pub fn update_group(&mut self, old: &Group, new: &Group) -> Result<Applied<Group>> {
        self.run(|tx, _| groups::put(tx, &old.unit_key(), new))
    }

    /// Deletes a group.
    pub fn delete_group(&mut self, namespace: &str, name: &str) -> Result<bool> {
        self.run(|tx, _| groups::delete(tx, &UnitKey::group(namespace, name)))
    }

    /// Binds every member of the list or none.
    pub fn bind_gang(&mut self, binding: &Binding) -> Result<Unit> {
        binding.validate()?;
        let bind = Bind::new(binding.clone());
        loop {
            match self.run(|tx, _| bind.step(tx, false))? {
                Step::Bound(unit) | Step::Published(unit) => return Ok(unit),
                Step::Stage(positions) => {
                    positions
                        .chunks(STEP_KEYS_MAX)
                        .try_for_each(|positions| self.run(|tx, _| bind.stage(tx, positions)))?;
                }
            }
        }
    }
}
