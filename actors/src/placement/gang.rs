//! Plans for the processes that are gangs.
//!
//! Each has a group of its name in the namespace of its domain, with one member for each ordinary record,
//! whose uid is that record's epoch. The minimum is bound in one call, and claims follow the binding.

use std::collections::BTreeMap;
use std::time::Duration;

use trimtab_schemas::stored::{Id, Key, Slot, UnitRecord};
use trimtab_schemas::{
    ActualLrp, ActualState, Binding, DesiredLrp, Gang, Group, Member, Place, Presence, SchedulingStatus, UnitKey,
};

use super::cluster::Need;
use super::plan::{Action, Planner, short_name};
use crate::placement::PlacementIndex;
use crate::reads::Reads;
use crate::unit::reads;

/// Our groups' uids are this, the tag of the desired LRP that they were made for, and a random part.
const UID_PREFIX: &str = "lrp-";

pub(super) fn is_ours(group: &Group) -> bool {
    group.uid.starts_with(UID_PREFIX)
}

/// A gang whose group and members are in order, with the records that have no place yet.
struct Unbound<'a> {
    need: Need<'a>,
    unit: &'a UnitRecord,
    group: &'a Group,
    waiting: Vec<&'a ActualLrp>,
}

/// The oldest gang goes first.
pub(super) fn plan_all(planner: &mut Planner<'_>) {
    let snapshot = planner.world.snapshot;
    let mut unbound = Vec::new();
    for key in &snapshot.index::<PlacementIndex>().gangs {
        if let Some(unit) = UnitKey::of_stored(key) {
            let desired = snapshot.get::<DesiredLrp>(&Key::Desired(unit.name().into()));
            if desired.is_ok_and(|lrp| lrp.is_none_or(|lrp| lrp.gang.is_none() || lrp.domain != unit.namespace())) {
                dissolve(planner, unit);
            }
        } else if let Ok(Some(lrp)) = snapshot.get::<DesiredLrp>(key) {
            unbound.extend(lrp.gang.and_then(|gang| follow_binding(planner, lrp, gang)));
        }
    }
    unbound.sort_by_key(|gang| gang.group.creation_time);
    unbound.into_iter().for_each(|gang| bind(planner, gang));
}

/// The members go first, since the group is what marks them as ours.
fn dissolve(planner: &mut Planner<'_>, unit: UnitKey) {
    let key = unit.stored();
    let members = reads::records(planner.world.snapshot, &key).filter_map(|(_, record)| record.either());
    let actions: Vec<Action> = members.map(|member| Action::DeleteMember(member.uid.clone())).collect();
    planner.plan.actions.extend(if actions.is_empty() { vec![Action::DeleteGroup(unit)] } else { actions });
}

/// The group that a gang should have, unless it has it.
fn missing_group(planner: &mut Planner<'_>, lrp: &DesiredLrp, gang: Gang, unit: Option<&UnitRecord>) -> Option<Group> {
    let tag = lrp.tag.unwrap_or_default();
    let timed_out = unit.is_some_and(|record| record.unit.status == SchedulingStatus::Timeout);
    let lasts_while = if timed_out { format!("{UID_PREFIX}{tag}-") } else { format!("{UID_PREFIX}{}-", tag.epoch) };
    let stored = unit.and_then(|record| record.unit.group.as_ref()).filter(|group| group.uid.starts_with(&lasts_while));
    if stored.is_some_and(|group| (group.min_member, group.timeout_ms) == (gang.min_member, gang.timeout_ms)) {
        return None;
    }
    let uid =
        stored.map_or_else(|| format!("{UID_PREFIX}{tag}-{:08x}", planner.random.u32(..)), |group| group.uid.clone());
    Some(
        Group::new(uid, &lrp.domain, &lrp.process_guid, gang.min_member)
            .timeout(Duration::from_millis(gang.timeout_ms)),
    )
}

/// Keeps a gang's group and members in step with its records, and promises and claims the places that are bound.
fn follow_binding<'a>(planner: &mut Planner<'a>, lrp: &'a DesiredLrp, gang: Gang) -> Option<Unbound<'a>> {
    let (snapshot, guid) = (planner.world.snapshot, Id::from(lrp.process_guid.as_str()));
    let key = UnitKey::group(&lrp.domain, &lrp.process_guid).stored();
    let slots: Vec<&Slot> =
        snapshot.slots(&guid, 0).filter_map(|(_, entry)| Some(&**entry.record_as::<Slot>()?)).collect();
    let unit = snapshot.get::<UnitRecord>(&key).ok()?.map(|unit| &**unit);
    let group = unit.and_then(|record| record.unit.group.as_ref());
    let need = match Need::of(planner.world, lrp) {
        _ if group.is_some_and(|group| !is_ours(group)) => Err(format!("another group is named {}/{guid}", lrp.domain)),
        need => need.map_err(|error| error.to_string()),
    };
    let need = need.inspect_err(|why| {
        let waiting: Vec<&ActualLrp> = slots.iter().filter_map(|slot| planner.unclaimed(lrp, slot)).collect();
        planner.fail(&waiting, why);
    });
    let need = need.ok()?;
    if let Some(group) = missing_group(planner, lrp, gang, unit) {
        planner.plan.actions.push(Action::SetGroup(group));
        return None;
    }
    let (unit, group) = (unit?, group?);

    let seen = reads::records(snapshot, &key).filter_map(|(_, record)| record.seen_through(unit));
    let mut members: BTreeMap<String, _> = seen.map(|member| (member.uid.clone(), member)).collect();
    let (mut upkeep, mut waiting) = (Vec::new(), Vec::new());
    for slot in slots {
        let Some(record) = slot.get(Presence::Ordinary).filter(|record| !record.stopping && lrp.wants(record.index))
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
                waiting.extend(planner.unclaimed(lrp, slot));
                true
            }
            (Some(bound), None) => {
                let cell = planner.cluster.find(bound).filter(|cell| planner.cluster.promise(*cell, &need).is_ok());
                cell.filter(|_| record.state == ActualState::Unclaimed)
                    .into_iter()
                    .for_each(|cell| planner.place(record, cell));
                cell.is_some()
            }
            (bound, held) => bound == held || unit.unit.status == SchedulingStatus::Timeout,
        };
        upkeep.extend((!holds_its_place).then_some(Action::DeleteMember(uid)));
    }
    upkeep.extend(members.into_keys().map(Action::DeleteMember));
    let is_ready = upkeep.is_empty() && !waiting.is_empty();
    planner.plan.actions.extend(upkeep);
    is_ready.then_some(Unbound { need, unit, group, waiting })
}

fn bind(planner: &mut Planner<'_>, Unbound { need, unit, group, waiting }: Unbound<'_>) {
    let minimum = match unit.unit.status {
        SchedulingStatus::Timeout => {
            return planner
                .fail(&waiting, "the gang timed out waiting for room; change it, or run `trimtab gang retry`");
        }
        SchedulingStatus::Scheduled => 1,
        _ => unit.unit.missing_bound().max(1) as usize,
    };
    if waiting.len() < minimum {
        return;
    }
    let (cells, why) = planner.cluster.place(&need, &waiting);
    if cells.len() < minimum {
        cells.into_iter().for_each(|cell| planner.cluster.take_back(cell, &need));
        return planner.fail(
            &waiting,
            &if minimum > 1 { format!("the gang needs room for {minimum} at once, and {why}") } else { why },
        );
    }
    let places = waiting
        .iter()
        .zip(&cells)
        .map(|(record, cell)| Place::new(record.tag.epoch.to_string(), planner.cluster.id(*cell)));
    planner.plan.actions.push(Action::Bind(Binding::new(group, places)));
}
