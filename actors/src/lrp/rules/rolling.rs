//! Plans the update of a process that is no fleet: which of its indices take which step now.
//!
//! An index moves as it does in a drain. Its old instance is set aside and goes on serving, beside a replacement that
//! is on trial, and is stopped once that has proved itself.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use trimtab_engine::{Snapshot, World};
use trimtab_schemas::ActualState::{Crashed, Unclaimed};
use trimtab_schemas::Presence::{Evacuating, Ordinary};
use trimtab_schemas::stored::{Id, Slot};
use trimtab_schemas::{ActualLrp, DesiredLrp, UpdatePhase, UpdateStatus};

use super::converge::Order;
use super::update::{Findings, is_obsolete, proved_at};
use super::{ends, routers};
use crate::lrp::settled::{Stretch, stretches};
use crate::reads::Reads;
use crate::room;

/// The indices of a process, sorted by what the update may do with them.
#[derive(Default)]
struct Survey<'s> {
    findings: Findings<'s>,
    orders: BTreeMap<u32, Order>,
    /// Those that have only an outdated instance.
    untouched: Vec<RangeInclusive<u32>>,
    /// Those that are between their first step and their last.
    in_flight: usize,
    /// Those of them that have an old and a new instance.
    doubled: usize,
    /// Those that have no instance which has proved itself.
    unavailable: usize,
    /// The old instances whose replacements fit nowhere.
    in_the_way: Vec<&'s ActualLrp>,
    /// Some index on trial has room, or has given up its old instance for it.
    has_room_in_use: bool,
    /// An index that the last good version cannot fill.
    vacant: Option<&'s ActualLrp>,
}

impl<'s> Survey<'s> {
    fn trial(
        &mut self,
        world: World<'_>,
        lrp: &DesiredLrp,
        status: &UpdateStatus,
        slot: &'s Slot,
        record: &'s ActualLrp,
    ) {
        let is_here = |old: &ActualLrp| old.cell_id.as_deref().is_some_and(|cell| world.snapshot.is_present(cell));
        let old = slot.get(Evacuating).filter(|old| old.is_superseded() && !old.stopping && is_here(old));
        self.in_flight += 1;
        *if old.is_some() { &mut self.doubled } else { &mut self.unavailable } += 1;
        self.has_room_in_use |= old.is_none() || record.instance_guid.is_some();
        let is_unplaceable = record.placement_error.is_some() && record.crash_count == 0;
        self.in_the_way.extend(old.filter(|_| is_unplaceable).map(|old| &**old));
        let order = match old {
            _ if record.stopping => None,
            Some(_) if lrp.outdates(record) => Some(Order::Withdraw),
            None if lrp.outdates(record) => Some(Order::EndTrial),
            _ if record.is_serving() && is_here(record) && proved_at(lrp, record) <= world.now => Some(Order::Prove),
            None if status.phase == UpdatePhase::Stalled && !record.is_serving() => Some(Order::EndTrial),
            _ => None,
        };
        if order == Some(Order::Prove) {
            (self.findings.has_proof, self.findings.has_fresh_proof) = (true, true);
        } else {
            self.findings.trials.push(record);
        }
        if order.is_none() && record.state == Crashed && (old.is_none() || status.is_proved()) {
            self.findings.costly = Some(record);
        }
        self.orders.extend(order.map(|order| (record.index, order)));
    }

    fn off_trial(&mut self, world: World<'_>, lrp: &DesiredLrp, slot: &'s Slot, record: &'s ActualLrp) {
        let is_doubled = slot.get(Evacuating).is_some_and(|old| old.stopping);
        (self.in_flight, self.doubled) =
            (self.in_flight + usize::from(is_doubled), self.doubled + usize::from(is_doubled));
        self.unavailable += usize::from(!slot.records.iter().any(|record| record.is_serving()));
        match (record.is_serving(), lrp.outdates(record)) {
            (true, true) => self.untouched.extend((slot.records.len() == 1).then_some(record.index..=record.index)),
            (true, false) => self.findings.has_proof |= proved_at(lrp, record) <= world.now,
            _ if !record.stopping && is_obsolete(world.snapshot, lrp, record) => {
                self.orders.extend([(record.index, Order::Withdraw)])
            }
            _ if record.state == Crashed || (record.state == Unclaimed && record.placement_error.is_some()) => {
                self.vacant = self.vacant.or(Some(record));
            }
            _ => {}
        }
    }

    /// Sets as many more indices on their way as the policy allows.
    fn start(&mut self, world: World<'_>, guid: &Id, lrp: &DesiredLrp, status: &UpdateStatus) {
        let (policy, snapshot) = (lrp.policy(), world.snapshot);
        let surge = policy.surge(lrp.instances);
        let dip = allowed_dip(lrp, status, lrp.instances);
        let free = (surge + dip).saturating_sub(self.in_flight);
        let beside = free.min(surge.saturating_sub(self.doubled));
        let instead = (free - beside).min(dip.saturating_sub(self.unavailable));
        let orders = std::iter::repeat_n(Order::Surge, beside).chain(std::iter::repeat_n(Order::Swap, instead));
        // An instance on an absent or draining cell is being replaced already.
        let stays = |cell: &str| snapshot.is_present(cell) && !snapshot.is_draining(cell);
        let untouched = self.untouched.iter().flat_map(|indices| records_in(snapshot, guid, indices));
        let untouched = untouched.filter(|record| record.cell_id.as_deref().is_some_and(stays));
        // A sticky instance has no other cell to go to.
        let untouched = untouched.filter(|record| !lrp.sticky || room::fits_instead_of(snapshot, lrp, record));
        self.orders.extend(orders.zip(untouched).map(|(order, record)| (record.index, order)));

        let is_stuck = self.orders.is_empty() && !(self.findings.is_moving || self.has_room_in_use);
        if is_stuck && status.phase != UpdatePhase::Stalled && policy.may_make_room() {
            let is_full = !self.in_the_way.is_empty() && !room::fits_anywhere(snapshot, lrp);
            let old = self.in_the_way.iter().find(|old| is_full && room::fits_instead_of(snapshot, lrp, old));
            self.orders.extend(old.map(|old| (old.index, Order::Swap)));
        }
        if self.orders.is_empty() && self.in_flight == 0 && status.phase == UpdatePhase::Proving {
            self.orders.extend(self.vacant.map(|record| (record.index, Order::Try)));
        }
        self.findings.obstacle = self.vacant.filter(|_| self.in_flight == 0 && !self.untouched.is_empty());
    }
}

fn records_in<'s>(
    snapshot: &'s Snapshot,
    guid: &Id,
    indices: &RangeInclusive<u32>,
) -> impl Iterator<Item = &'s ActualLrp> {
    snapshot.records(guid, *indices.start()).take_while(|record| indices.contains(&record.index))
}

/// How many instances the update may take away now. A version that has not proved itself gets as few as can be.
pub(super) fn allowed_dip(lrp: &DesiredLrp, status: &UpdateStatus, instances: u32) -> usize {
    match status.phase {
        UpdatePhase::Stalled => 0,
        UpdatePhase::Proving => usize::from(lrp.policy().surge(instances) == 0),
        _ => lrp.policy().unavailable(instances),
    }
}

pub(in crate::lrp) fn plan<'s>(world: World<'s>, guid: &Id, lrp: &DesiredLrp) -> (BTreeMap<u32, Order>, Findings<'s>) {
    let mut survey = Survey::default();
    let Some(status) = lrp.updating() else {
        let is_outdated = |stretch: Stretch<'_>| match stretch {
            Stretch::Settled { version, .. } => version != lrp.version_number(),
            Stretch::One(index, entry) => {
                lrp.wants(index)
                    && entry.read::<Slot>().is_some_and(|slot| slot.records.iter().any(|it| lrp.outdates(it)))
            }
        };
        survey.findings.has_outdated = lrp.rolls() && stretches(world.snapshot, guid, lrp.instances).any(is_outdated);
        return (survey.orders, survey.findings);
    };
    for stretch in stretches(world.snapshot, guid, lrp.instances) {
        let entry = match stretch {
            Stretch::One(index, _) if !lrp.wants(index) => break,
            Stretch::One(_, entry) => entry,
            Stretch::Settled { indices, version } if version != lrp.version_number() => {
                survey.findings.has_outdated = true;
                survey.untouched.push(indices);
                continue;
            }
            Stretch::Settled { indices, .. } => {
                let is_proved = |record: &ActualLrp| proved_at(lrp, record) <= world.now;
                survey.findings.has_proof |=
                    status.phase == UpdatePhase::Proving && records_in(world.snapshot, guid, &indices).any(is_proved);
                continue;
            }
        };
        let Some(slot) = entry.record_as::<Slot>() else { continue };
        for outdated in slot.records.iter().filter(|record| lrp.outdates(record)) {
            survey.findings.has_outdated = true;
            survey.findings.is_moving |= outdated.stopping;
        }
        match slot.get(Ordinary) {
            Some(record) if record.trial => survey.trial(world, lrp, status, slot, record),
            Some(record) => survey.off_trial(world, lrp, slot, record),
            None => (survey.in_flight, survey.unavailable) = (survey.in_flight + 1, survey.unavailable + 1),
        }
    }
    // Going on would stop, one after another, every instance that such a router knows.
    if routers::is_any_blind_to(world.snapshot, guid) {
        let is_drained = |index: u32| {
            let mut records = world.snapshot.records(guid, index).take_while(|record| record.index == index);
            records.any(|record| record.cell_id.as_deref().is_some_and(|cell| world.snapshot.is_draining(cell)))
        };
        survey.orders.retain(|index, order| *order != Order::Prove || is_drained(*index));
        survey.findings.is_moving = true;
    } else {
        survey.start(world, guid, lrp, status);
    }
    survey.findings.is_moving |= !survey.orders.is_empty();
    survey.findings.last_stop = ends::last_stop(world.snapshot, guid);
    (survey.orders, survey.findings)
}
