//! Plans for the processes that are gangs.
//!
//! Each has a group of its name in the namespace of its domain, with one member for each ordinary record,
//! whose uid is that record's epoch. The minimum is bound in one call, and claims follow the binding.

use std::collections::BTreeMap;
use std::time::Duration;

use trimtab_engine::Entry;
use trimtab_schemas::stored::{Collection, Id, Key, Slot, UnitRecord};
use trimtab_schemas::{
    ActualLrp, ActualState, Binding, DesiredLrp, Gang, Group, Member, Place, Presence, SchedulingStatus, Timestamp,
    UnitKey,
};

use super::cluster::{CellNumber, Need};
use super::plan::{Action, Planner, short_name};
use super::requeue;
use crate::reads::Reads;
use crate::unit::reads;

/// Our groups' uids are this, the tag of the desired LRP that they were made for, and a random part.
const UID_PREFIX: &str = "lrp-";
/// How many writes one plan spends on deleting one gang's members.
const DELETIONS_MAX: usize = 8;

pub(super) fn is_ours(group: &Group) -> bool {
    group.uid.starts_with(UID_PREFIX)
}

/// How one gang stands.
pub(super) struct Standing<'a> {
    pub(super) lrp: &'a DesiredLrp,
    pub(super) gang: Gang,
    /// What the version takes that its next members are to run.
    need: Need<'a>,
    /// None until it has its group.
    pub(super) unit: Option<(&'a UnitRecord, &'a Group)>,
    /// The records that can be bound now.
    waiting: Vec<&'a ActualLrp>,
    /// How many other indices have neither a holder nor a promise of room.
    lacking: usize,
    /// It has been requeued, and its instances are still stopping.
    pub(super) is_leaving: bool,
    /// Each of its indices has a holder on a present cell.
    is_whole: bool,
}

/// Keeps every gang's group and members in order, and gives the gangs from the oldest.
pub(super) fn survey<'a>(planner: &mut Planner<'a>) -> Vec<Standing<'a>> {
    let (snapshot, now) = (planner.world.snapshot, planner.world.now);
    let mut gangs = Vec::new();
    for (guid, pending) in planner.woken.clone() {
        let (key, actions) = (Key::Desired(guid.clone()), planner.plan.actions.len());
        let is_listed = pending.keys.contains(&key) || snapshot.entry(&key).is_some_and(Entry::is_unreadable);
        let desired = if is_listed { snapshot.get::<DesiredLrp>(&key) } else { Ok(None) };
        for unit in pending.keys.range(Collection::Unit.first_key("")..).filter_map(UnitKey::of_stored) {
            if desired.as_ref().is_ok_and(|lrp| lrp.is_none_or(|lrp| lrp.domain != unit.namespace())) {
                dissolve(planner, unit);
            }
        }
        let standing = desired.ok().flatten().and_then(|lrp| Some(look_at(planner, lrp, lrp.gang?)));
        let is_settled = standing.as_ref().is_none_or(|gang| gang.as_ref().is_some_and(Standing::is_settled));
        planner.restless.extend((!is_settled || planner.plan.actions.len() > actions).then_some(&**guid));
        gangs.extend(standing.flatten());
    }
    gangs.sort_by_key(|gang| gang.queued_at().unwrap_or(now));
    gangs
}

/// Binds each gang that fits. The oldest that does not, but could, has room saved for it, and is returned.
pub(super) fn bind_in_order<'g, 'a>(
    planner: &mut Planner<'a>,
    pending: &'g [Standing<'a>],
) -> Option<&'g Standing<'a>> {
    let mut saver = None;
    for gang in pending {
        if gang.status() == Some(SchedulingStatus::Timeout) {
            planner.fail(&gang.waiting, "the gang timed out waiting for room; change it, or run `trimtab gang retry`");
            continue;
        }
        let minimum = gang.unit.map_or(gang.gang.min_member, |(record, _)| record.unit.missing_bound().max(1)) as usize;
        if !gang.bind(planner, minimum) && saver.is_none() && !gang.is_leaving {
            saver = planner.cluster.save_room(&gang.need, minimum).then_some(gang);
        }
    }
    saver
}

/// The members go first, since the group is what marks them as ours.
fn dissolve(planner: &mut Planner<'_>, unit: UnitKey) {
    let key = unit.stored();
    let members = reads::records(planner.world.snapshot, &key).filter_map(|(_, record)| record.either());
    let actions = deletions(planner, members.map(|member| member.uid.clone()));
    planner.plan.actions.extend(if actions.is_empty() { vec![Action::DeleteGroup(unit)] } else { actions });
}

/// Deletes some of these members. Every such write rewrites their unit, so they go one after another, and the rest are
/// left to the next plan, which places whatever has come meanwhile.
fn deletions(planner: &Planner<'_>, uids: impl Iterator<Item = String>) -> Vec<Action> {
    let each = (planner.world.step_keys - 1).max(1);
    let uids = Vec::from_iter(uids.take(each * DELETIONS_MAX));
    uids.chunks(each).map(|some| Action::DeleteMembers(some.to_vec())).collect()
}

/// A group that starts the gang afresh. `mark` is part of its uid.
pub(super) fn new_group(planner: &mut Planner<'_>, lrp: &DesiredLrp, gang: Gang, mark: &str) -> Group {
    let uid = format!("{UID_PREFIX}{}-{mark}{:08x}", lrp.tag.unwrap_or_default(), planner.random.u32(..));
    Group::new(uid, &lrp.domain, &lrp.process_guid, gang.min_member).timeout(Duration::from_millis(gang.timeout_ms))
}

/// The group that a gang should have, unless it has it.
fn missing_group(planner: &mut Planner<'_>, lrp: &DesiredLrp, gang: Gang, unit: Option<&UnitRecord>) -> Option<Group> {
    let tag = lrp.tag.unwrap_or_default();
    let timed_out = unit.is_some_and(|record| record.unit.status == SchedulingStatus::Timeout);
    if timed_out && gang.requeue {
        return Some(new_group(planner, lrp, gang, requeue::MARK));
    }
    let lasts_while = if timed_out { format!("{UID_PREFIX}{tag}-") } else { format!("{UID_PREFIX}{}-", tag.epoch) };
    let stored = unit.and_then(|record| record.unit.group.as_ref()).filter(|group| group.uid.starts_with(&lasts_while));
    if stored.is_some_and(|group| (group.min_member, group.timeout_ms) == (gang.min_member, gang.timeout_ms)) {
        return None;
    }
    let mut group = new_group(planner, lrp, gang, "");
    stored.into_iter().for_each(|stored| group.uid.clone_from(&stored.uid));
    Some(group)
}

fn look_at<'a>(planner: &mut Planner<'a>, lrp: &'a DesiredLrp, gang: Gang) -> Option<Standing<'a>> {
    let (snapshot, guid) = (planner.world.snapshot, Id::from(lrp.process_guid.as_str()));
    let slots: Vec<&Slot> =
        snapshot.slots(&guid, 0).filter_map(|(_, entry)| Some(&**entry.record_as::<Slot>()?)).collect();
    let unit =
        snapshot.get::<UnitRecord>(&UnitKey::group(&lrp.domain, &lrp.process_guid).stored()).ok()?.map(|unit| &**unit);
    let group = unit.and_then(|record| record.unit.group.as_ref());
    let ordinary =
        || slots.iter().filter_map(|slot| slot.get(Presence::Ordinary)).filter(|record| lrp.wants(record.index));
    // One plan binds one version, and what replaces a loss goes before what is on trial.
    let next = ordinary().filter(|record| record.state == ActualState::Unclaimed).min_by_key(|record| record.trial);
    let need = match Need::of(planner.world, lrp, next.map_or(lrp.version_number(), |record| lrp.version_for(record))) {
        _ if group.is_some_and(|group| !is_ours(group)) => Err(format!("another group is named {}/{guid}", lrp.domain)),
        need => need.map_err(|error| error.to_string()),
    };
    let need = need.inspect_err(|why| {
        let waiting: Vec<&ActualLrp> = slots.iter().filter_map(|slot| planner.unclaimed(lrp, slot)).collect();
        planner.fail(&waiting, why);
    });
    let lacking = (lrp.instances as usize).saturating_sub(ordinary().filter(|record| record.cell_id.is_some()).count());
    let mut standing = Standing {
        lrp,
        gang,
        need: need.ok()?,
        unit: unit.zip(group),
        waiting: Vec::new(),
        lacking,
        is_leaving: false,
        is_whole: lacking == 0 && ordinary().flat_map(|record| &record.cell_id).all(|cell| snapshot.is_present(cell)),
    };
    if let Some(group) = missing_group(planner, lrp, gang, unit) {
        planner.plan.actions.push(Action::SetGroup(group));
    } else if requeue::gives_up_room(planner, &standing, &slots) {
        standing.is_leaving = true;
    } else {
        standing.follow_binding(planner, &slots);
    }
    Some(standing)
}

impl<'a> Standing<'a> {
    fn status(&self) -> Option<SchedulingStatus> {
        self.unit.map(|(record, _)| record.unit.status)
    }

    pub(super) fn is_scheduled(&self) -> bool {
        self.status() == Some(SchedulingStatus::Scheduled)
    }

    /// Whether it asks nothing of a plan, and is in no other's way.
    fn is_settled(&self) -> bool {
        self.is_whole && self.is_scheduled()
    }

    fn queued_at(&self) -> Option<Timestamp> {
        self.unit?.1.creation_time
    }

    /// Keeps the members in step with the records, and promises and claims the places that are bound.
    fn follow_binding(&mut self, planner: &mut Planner<'a>, slots: &[&'a Slot]) {
        let (Some((unit, _)), lrp) = (self.unit, self.lrp) else { return };
        let key = unit.unit.key.stored();
        let seen = reads::records(planner.world.snapshot, &key).filter_map(|(_, record)| record.seen_through(unit));
        let mut members: BTreeMap<String, _> = seen.map(|member| (member.uid.clone(), member)).collect();
        let (mut upkeep, mut unwanted, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
        for slot in slots {
            let Some(record) =
                slot.get(Presence::Ordinary).filter(|record| !record.stopping && lrp.wants(record.index))
            else {
                continue;
            };
            let uid = record.tag.epoch.to_string();
            let Some(member) = members.remove(&uid) else {
                let mut member = Member::new(uid, &lrp.domain, short_name(record)).group(&lrp.process_guid);
                member.cell = record.cell_id.clone().filter(|_| unit.unit.status != SchedulingStatus::Timeout);
                upkeep.push(Action::AddMember(member));
                continue;
            };
            let holds_its_place = match (&member.cell, &record.cell_id) {
                _ if !unit.counts(&member) => false,
                (None, None) => {
                    let is_next = lrp.version_for(record) == self.need.lrp.version_number();
                    waiting.extend(planner.unclaimed(lrp, slot).filter(|_| is_next));
                    true
                }
                (Some(bound), None) => self.claim(planner, record, bound),
                (bound, held) => bound == held || unit.unit.status == SchedulingStatus::Timeout,
            };
            unwanted.extend((!holds_its_place).then_some(uid));
        }
        upkeep.extend(deletions(planner, unwanted.into_iter().chain(members.into_keys())));
        if upkeep.is_empty() {
            (self.lacking, self.waiting) = (self.lacking.saturating_sub(waiting.len()), waiting);
        }
        planner.plan.actions.extend(upkeep);
    }

    /// Promises a record the place that it is bound to, and claims that unless it has crashed. Says whether it still fits.
    fn claim(&mut self, planner: &mut Planner<'a>, record: &ActualLrp, bound: &str) -> bool {
        let version = self.lrp.version_for(record);
        let other = (version != self.need.lrp.version_number())
            .then(|| Need::of(planner.world, self.lrp, version).ok())
            .flatten();
        let need = other.as_ref().unwrap_or(&self.need);
        let Some(cell) = planner.cluster.find(bound).filter(|cell| planner.cluster.promise(*cell, need).is_ok()) else {
            return false;
        };
        self.lacking = self.lacking.saturating_sub(1);
        if record.state == ActualState::Unclaimed {
            planner.place(record, cell);
        }
        true
    }

    /// Binds a scheduled gang's replacements, and keeps other work off the room of those that are yet to come.
    pub(super) fn fill_up(&self, planner: &mut Planner<'a>) {
        self.bind(planner, 1);
        if self.lacking > 0 {
            planner.cluster.place_each(&self.need, std::iter::repeat_n(None::<&str>, self.lacking));
        }
    }

    /// Binds all that fit if that is at least `minimum`, and says whether it did.
    fn bind(&self, planner: &mut Planner<'a>, minimum: usize) -> bool {
        let Some((_, group)) = self.unit.filter(|_| self.waiting.len() >= minimum) else { return false };
        let (cells, why) = planner.cluster.place(&self.need, &self.waiting);
        if cells.len() < minimum {
            let why = match cells.len() {
                _ if minimum == 1 => why,
                0 => format!("the gang needs room for {minimum} at once, and {why}"),
                some => format!("the gang needs room for {minimum} at once, and only {some} of {minimum} fit"),
            };
            cells.into_iter().for_each(|cell| planner.cluster.take_back(cell, &self.need));
            planner.fail(&self.waiting, &why);
            return false;
        }
        let place = |(record, cell): (&&ActualLrp, &CellNumber)| {
            Place::new(record.tag.epoch.to_string(), planner.cluster.id(*cell))
        };
        let binding = Binding::new(group, self.waiting.iter().zip(&cells).map(place));
        planner.plan.actions.push(Action::Bind(binding));
        true
    }
}
