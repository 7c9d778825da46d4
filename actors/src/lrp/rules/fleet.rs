//! Decides a fleet's size, and which of its servers come, go, or are closed to joins.
//!
//! Every choice is made afresh on each pass. So a server that an update, a drain or a lower count has closed is opened
//! again as soon as that no longer picks it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use trimtab_engine::{Snapshot, World};
use trimtab_schemas::stored::{Id, Slot};
use trimtab_schemas::{
    ActualLrp, ActualState, Availability, Constraint, ConstraintCause, Demand, DesiredLrp, FleetMember, GameServer,
    LeaveCause, Presence, Priority, Scaling, Strategy, UpdatePhase,
};

use super::converge::Order;
use super::ends;
use super::rolling::allowed_dip;
use super::update::{Findings, is_obsolete, proved_at};
use crate::game_server::ServerIndex;
use crate::game_server::fleet::{Usage, is_marked_outdated, passes_own_gates, server_of, usage_on};
use crate::reads::Reads;
use crate::room;

/// In the order in which scaling down picks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Unplaceable,
    Waiting,
    Starting,
    Idle,
    Busy,
    /// Spoken for, and to be stopped once free whatever else changes.
    Draining,
}

#[derive(Clone, Copy)]
struct Row<'s> {
    record: &'s ActualLrp,
    stage: Stage,
    usage: Usage,
    /// Why it should be replaced.
    stale: Option<LeaveCause>,
}

impl Row<'_> {
    /// It is not running, and its last instance failed within seconds.
    fn is_retrying(&self) -> bool {
        let has_failed = self.record.retry.as_ref().is_some_and(|retry| retry.failed_cell.is_some());
        has_failed && matches!(self.stage, Stage::Waiting | Stage::Starting)
    }

    fn is_outdated(&self) -> bool {
        self.stale == Some(LeaveCause::Update)
    }

    fn is_evicted(&self) -> bool {
        self.stale == Some(LeaveCause::Drain)
    }
}

#[derive(Default)]
pub(in crate::lrp) struct FleetPlan<'s> {
    /// The count that the fleet should have.
    pub(in crate::lrp) instances: u32,
    /// What its policy makes of it, if it has one.
    pub(in crate::lrp) scaling: Option<Scaling>,
    /// Any other index is kept.
    pub(in crate::lrp) orders: BTreeMap<u32, Order>,
    pub(in crate::lrp) findings: Findings<'s>,
}

/// None for a record that is on its way out.
fn stage_of(record: &ActualLrp, usage: Usage) -> Option<Stage> {
    let is_condemned = record.draining && record.leaving_for.is_none();
    Some(match (record.state, usage) {
        // It keeps its index and its crash count, so a server at a new index would bypass its back-off.
        _ if record.ending.as_ref().is_some_and(|ending| ending.cause.is_failure()) => Stage::Waiting,
        _ if record.stopping || usage == Usage::Ended || (is_condemned && !usage.is_protected()) => return None,
        _ if is_condemned => Stage::Draining,
        (_, Usage::Busy) => Stage::Busy,
        (ActualState::Running, _) => Stage::Idle,
        (ActualState::Claimed, _) => Stage::Starting,
        _ if record.placement_error.is_some() => Stage::Unplaceable,
        _ => Stage::Waiting,
    })
}

/// A gate or somebody's drain keeps players out of its match, whatever its fleet wants.
fn has_shut_itself(server: &GameServer) -> bool {
    let drains = |it: &Constraint| it.is_out_of_service() && it.cause != Some(ConstraintCause::Fleet);
    !server.is_ready() || server.spec.constraints.iter().any(drains)
}

/// Of servers that are otherwise alike, scaling down picks the lowest first.
///
/// A packed fleet empties one cell after another. It begins with those that have no match, since only they can be emptied.
fn worth<'s>(snapshot: &Snapshot, fleet: &DesiredLrp, record: &'s ActualLrp) -> impl Ord + use<'s> {
    let cell = record.cell_id.as_deref().filter(|_| fleet.strategy == Strategy::Pack).map(|cell| {
        let (servers, allocated) = snapshot.index::<ServerIndex>().occupancy(cell);
        (allocated > 0, servers, cell)
    });
    let server = server_of(snapshot, record);
    let is_in_a_match = server.is_some_and(|server| server.status.availability == Availability::Allocated);
    (is_in_a_match, cell, Priority::rank(&fleet.priorities, server), Reverse(record.index))
}

struct Planner<'s, 'f> {
    world: World<'s>,
    fleet: &'f DesiredLrp,
    /// The rows that stay so far, in the order in which they would be picked.
    rows: Vec<Row<'s>>,
    /// The servers that are started beyond the count, to try the current version.
    trials: Vec<Row<'s>>,
    /// How many outdated servers have been closed, and still run.
    lingering: usize,
    /// The servers that are stopping, or will be after this pass.
    leaving: Vec<&'s ActualLrp>,
    /// The count that leaves one server open, beside those that are closed for good.
    least: usize,
    plan: FleetPlan<'s>,
}

/// A server on an absent cell is not counted, so another is started. One that is in a match is counted until that ends.
pub(in crate::lrp) fn plan<'s>(world: World<'s>, guid: &Id, fleet: &DesiredLrp) -> FleetPlan<'s> {
    let (rows, trials, leaving, plan) = Default::default();
    let mut planner = Planner { world, fleet, rows, trials, lingering: 0, leaving, least: 0, plan };
    let lost = planner.survey(guid);
    let has_full_buffer = planner.size();
    if !fleet.is_autoscaled() && fleet.instances > 0 {
        planner.least = 1 + planner.count(|row| row.stage == Stage::Draining);
    }
    // An absent cell may only be cut off, so its free servers stay until they have been made up for.
    if planner.count(|row| row.stage >= Stage::Idle) >= planner.wanted() {
        planner.plan.orders.extend(lost.into_iter().map(|index| (index, Order::Retire)));
    }

    planner.judge_trials();
    planner.replace(has_full_buffer);
    let mut creations = planner.resize(has_full_buffer);
    if fleet.runs_once() {
        let had = world.snapshot.slots(guid, 0).count() + ends::of_process(world.snapshot, guid).count();
        creations.truncate(usize::from(had == 0));
    }
    planner.reopen_and_mark();

    let gets_room = planner.awaits_room() && room::fits_anywhere(world.snapshot, fleet);
    let mut taken = world.snapshot.slots(guid, 0).map(|(index, _)| index).peekable();
    let free = (0..=u32::MAX).filter(|index| taken.next_if_eq(index).is_none());
    let mut plan = planner.plan;
    plan.orders.extend(creations.into_iter().zip(free).map(|(order, index)| (index, order)));
    // Otherwise, scaling stops servers all the time, and none of it is progress.
    if gets_room || fleet.updating().is_some_and(|status| status.is_proved()) {
        plan.findings.last_stop = ends::last_stop(world.snapshot, guid);
    }
    plan
}

impl<'s> Planner<'s, '_> {
    fn wanted(&self) -> usize {
        (self.plan.instances as usize).max(self.least)
    }

    fn count(&self, counts: impl Fn(&Row<'_>) -> bool) -> usize {
        self.rows.iter().filter(|row| counts(row)).count()
    }

    /// By how many the servers that run exceed `count`.
    fn beyond(&self, count: usize) -> usize {
        self.count(|row| row.stage >= Stage::Idle).saturating_sub(count)
    }

    fn dip(&self) -> usize {
        self.fleet.updating().map_or(0, |status| allowed_dip(self.fleet, status, self.plan.instances))
    }

    /// Sets the count, and says whether that makes up for every match.
    fn size(&mut self) -> bool {
        let (snapshot, fleet) = (self.world.snapshot, self.fleet);
        if let Some(buffer) = fleet.buffer {
            let in_use = u32::try_from(self.count(|row| row.stage >= Stage::Busy)).unwrap_or(u32::MAX);
            let asked = in_use.saturating_add(buffer);
            self.plan.instances = fleet.within_bounds(asked);
            return in_use < asked && asked < fleet.most_instances();
        }
        let is_proved = fleet.updating().is_some_and(|status| status.is_proved());
        let member = |row: &Row<'s>| {
            let server = server_of(snapshot, row.record).filter(|server| !server.is_being_deleted());
            let is_replaced = is_proved && row.is_outdated() && !server.is_some_and(|server| server.spec.keep_open);
            let is_closing = row.stage == Stage::Draining
                || (row.stage == Stage::Busy
                    && (is_replaced || row.is_evicted() || server.is_some_and(has_shut_itself)));
            FleetMember { server, is_closing }
        };
        self.plan.scaling = fleet.autoscale.is_some().then(|| {
            let counted = self.rows.iter().filter(|row| !row.record.trial || row.stage >= Stage::Busy);
            Demand { fleet, members: &Vec::from_iter(counted.map(member)), now: self.world.now }.scaling()
        });
        self.plan.instances = self.plan.scaling.as_ref().map_or(fleet.instances, |scaling| scaling.instances);
        self.plan.scaling.as_ref().is_some_and(|scaling| scaling.covers_matches)
    }

    /// Fills the rows, and gives the free servers on absent cells.
    fn survey(&mut self, guid: &Id) -> Vec<u32> {
        let (snapshot, fleet, mut lost) = (self.world.snapshot, self.fleet, Vec::new());
        for record in snapshot.slots(guid, 0).filter_map(|(_, entry)| entry.record_as::<Slot>()?.records.first()) {
            let (usage, cell, is_outdated) =
                (usage_on(snapshot, record), record.cell_id.as_deref(), fleet.outdates(record));
            if fleet.has_lost_server_of(record) {
                continue;
            }
            self.plan.findings.has_outdated |= is_outdated;
            if cell.is_some_and(|cell| !snapshot.is_present(cell)) {
                lost.extend((!usage.is_protected() && record.presence == Presence::Suspect).then_some(record.index));
                continue;
            }
            let stage = stage_of(record, usage);
            self.leaving.extend((record.stopping || stage.is_none()).then_some(&**record));
            let Some(stage) = stage else { continue };
            let stale = match cell.filter(|_| !record.stopping && stage != Stage::Draining) {
                Some(cell) if snapshot.is_draining(cell) => Some(LeaveCause::Drain),
                Some(_) if is_outdated && fleet.updating().is_some() => Some(LeaveCause::Update),
                _ => None,
            };
            self.rows.push(Row { record, stage, usage, stale });
        }
        // A server that nobody could allocate is no replacement for one that somebody could.
        let is_open = |row: &Row<'_>| passes_own_gates(snapshot, row.record);
        if self.rows.iter().any(|row| row.stale.is_some() && row.stage >= Stage::Idle && is_open(row)) {
            let gated =
                self.rows.iter_mut().filter(|row| row.stale.is_none() && row.stage == Stage::Idle && !is_open(row));
            gated.for_each(|row| row.stage = Stage::Starting);
        }
        // A buffer's count rises and falls with each server that allocates itself and dies. If every fall retired the
        // index that failed, no crash count would ever reach its back-off.
        self.rows.sort_by_cached_key(|row| {
            let is_spared = row.is_retrying() && fleet.is_autoscaled();
            let urgency = (Reverse(row.stale), !row.record.draining, worth(snapshot, fleet, row.record));
            (row.stage >= Stage::Idle, is_spared, row.stage, urgency)
        });
        lost
    }

    /// Takes up to `most` rows out of service. Those that are free are stopped, and the others closed to joins.
    fn pick(&mut self, most: usize, picks: impl Fn(&Row<'_>) -> bool) {
        for row in Vec::from_iter(self.rows.extract_if(.., |row| picks(row)).take(most)) {
            self.close(row);
        }
    }

    fn close(&mut self, row: Row<'s>) {
        self.leaving.extend((!row.usage.is_protected()).then_some(row.record));
        self.lingering += usize::from(row.usage.is_protected() && row.is_outdated());
        self.plan.orders.extend(self.closing_of(&row).map(|order| (row.record.index, order)));
    }

    fn closing_of(&self, row: &Row<'_>) -> Option<Order> {
        let cause = row.stale.unwrap_or(LeaveCause::Scale);
        let is_closed = row.usage.is_protected() && row.record.leaving_for == Some(cause);
        if is_closed { self.mark_of(row) } else { Some(Order::Close(cause)) }
    }

    /// A server is told that it is outdated only once a better version is known to work, since it may leave at that.
    fn mark_of(&self, row: &Row<'_>) -> Option<Order> {
        let is_proved = self.fleet.updating().is_some_and(|status| status.is_proved());
        let was_outdated = is_marked_outdated(self.world.snapshot, row.record)?;
        let is_outdated = self.fleet.outdates(row.record) && (is_proved || was_outdated);
        (is_outdated != was_outdated).then_some(Order::Mark { is_outdated })
    }

    /// Sets the servers on trial apart, and ends the trials of those that have run for long enough.
    fn judge_trials(&mut self) {
        let (fleet, now) = (self.fleet, self.world.now);
        let Some(status) = fleet.updating() else { return };
        self.pick(usize::MAX, |row| row.record.trial && row.stale.is_some() && row.stage < Stage::Busy);
        for row in self.rows.iter().filter(|row| row.stale.is_none()) {
            let has_proof = row.stage >= Stage::Idle && row.record.is_serving() && proved_at(fleet, row.record) <= now;
            self.plan.findings.has_proof |= has_proof && !fleet.outdates(row.record);
            if row.record.trial && has_proof {
                self.plan.orders.insert(row.record.index, Order::Prove);
                self.plan.findings.has_fresh_proof = true;
            } else if row.record.trial {
                self.plan.findings.trials.push(row.record);
            }
            if row.record.trial && row.record.state == ActualState::Crashed && status.is_proved() {
                self.plan.findings.costly = Some(row.record);
            }
        }
        self.trials = self.rows.extract_if(.., |row| row.record.trial && row.stage < Stage::Busy).collect();
    }

    /// Takes a stale server out of service for each new one that has come, so that there is always somewhere to join.
    fn replace(&mut self, has_full_buffer: bool) {
        let (snapshot, fleet, wanted) = (self.world.snapshot, self.fleet, self.wanted());
        self.pick(usize::MAX, |row| {
            row.stage == Stage::Starting && (row.is_evicted() || is_obsolete(snapshot, fleet, row.record))
        });
        self.pick(self.beyond(wanted), |row| row.stage == Stage::Idle && row.stale.is_some());
        self.pick(self.beyond(wanted.saturating_sub(self.dip())), |row| row.stage == Stage::Idle && row.is_outdated());
        if !has_full_buffer {
            self.pick(self.beyond(wanted), |row| row.stage == Stage::Busy && row.stale.is_some());
            let floor = wanted.saturating_sub(self.dip()).max(1);
            self.pick(self.beyond(floor), |row| row.stage == Stage::Busy && row.is_outdated());
        }
        if fleet.runs_once() {
            self.pick(usize::MAX, |row| row.is_evicted());
        }
        // A drain must end even if the other cells are full.
        self.pick(self.count(|row| row.stage == Stage::Unplaceable), |row| row.is_evicted());
        self.make_room();
    }

    /// Whether no trial has been given a place yet.
    fn awaits_room(&self) -> bool {
        self.trials.iter().any(|row| row.stage == Stage::Unplaceable && row.record.crash_count == 0)
            && self.trials.iter().all(|row| row.record.instance_guid.is_none())
    }

    /// If no trial fits anywhere, one old server goes first. If all are in use, one is closed so that it empties.
    fn make_room(&mut self) {
        let (snapshot, fleet) = (self.world.snapshot, self.fleet);
        if !self.awaits_room() || !fleet.policy().may_make_room() || room::fits_anywhere(snapshot, fleet) {
            return;
        }
        let has_room = |record: &ActualLrp| fleet.outdates(record) && room::fits_instead_of(snapshot, fleet, record);
        self.plan.findings.is_moving |= self.leaving.iter().any(|record| has_room(record));
        if self.count(|row| row.stage >= Stage::Idle) < self.wanted() {
            return;
        }
        let is_in_the_way = |row: &Row<'_>| row.stage >= Stage::Idle && row.is_outdated() && has_room(row.record);
        let is_free = |row: &Row<'_>| row.usage == Usage::Free && is_in_the_way(row);
        let Some(first) = self.rows.iter().find(|row| is_in_the_way(row)).copied() else { return };
        self.plan.findings.is_moving = true;
        if self.rows.iter().any(is_free) {
            self.pick(usize::from(self.leaving.is_empty() && self.plan.orders.is_empty()), is_free);
        } else if self.count(|row| matches!(row.stage, Stage::Idle | Stage::Busy)) > 1 {
            // It still counts, since nothing could replace it yet.
            let order = self.closing_of(&first).unwrap_or(Order::Keep);
            self.plan.orders.insert(first.record.index, order);
        }
    }

    /// Takes the surplus away, and gives an order for each index that is to be created.
    fn resize(&mut self, has_full_buffer: bool) -> Vec<Order> {
        let (fleet, wanted) = (self.fleet, self.wanted());
        // A full buffer has made up for every match already.
        let needs_replacement = |row: &Row<'_>| !(has_full_buffer && row.stage == Stage::Busy);
        let target = wanted + self.count(|row| row.is_evicted() && needs_replacement(row));
        self.pick(self.rows.len().saturating_sub(target), |row| row.stage < Stage::Busy && !row.is_evicted());
        self.pick(self.count(|row| row.stage >= Stage::Busy).saturating_sub(target), |row| row.stage == Stage::Busy);

        let outdated = self.count(|row| row.is_outdated() && needs_replacement(row));

        let surge = fleet.policy().surge(self.plan.instances);
        // A closed server uses up the surge, and beyond that has a share of the count until it has gone.
        let lingering = if has_full_buffer { 0 } else { self.lingering };
        let missing = target.saturating_sub(self.rows.len() + lingering.saturating_sub(surge));
        let surge = surge.saturating_sub(lingering);
        if has_full_buffer {
            let is_proved = fleet.updating().is_some_and(|status| status.is_proved());
            let has_idle = self.count(|row| row.stage == Stage::Idle) > 0;
            let is_due =
                |row: &Row<'_>| row.record.leaving_for == row.stale || (has_idle && (is_proved || row.is_evicted()));
            self.pick(usize::MAX, |row| row.stage == Stage::Busy && row.stale.is_some() && is_due(row));
        }
        let Some(status) = fleet.updating() else { return vec![Order::Create; missing] };

        // Under load the idle servers come and go, and a version that has yet to prove itself must keep its trial.
        let covered = missing.min(self.dip());
        let least = usize::from(!status.is_proved() && wanted > 0 && fleet.policy().surge(self.plan.instances) > 0);
        let trials = covered + surge.min(outdated).max(least);
        let may_go =
            |row: &&Row<'_>| row.stage < Stage::Starting && (status.phase != UpdatePhase::Proving || trials == 0);
        let surplus = self.trials.iter().filter(may_go).take(self.trials.len().saturating_sub(trials));
        self.plan.orders.extend(surplus.map(|row| (row.record.index, Order::Retire)));
        [vec![Order::Try; trials.saturating_sub(self.trials.len())], vec![Order::Create; missing - covered]].concat()
    }

    fn reopen_and_mark(&mut self) {
        for row in &self.rows {
            let order = if row.record.leaving_for.is_some() { Some(Order::Reopen) } else { self.mark_of(row) };
            order.into_iter().for_each(|order| _ = self.plan.orders.entry(row.record.index).or_insert(order));
        }
    }
}
