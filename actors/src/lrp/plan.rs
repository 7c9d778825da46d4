//! Plans a convergence pass: a pure function from a snapshot and a time to writes and a report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use trimtab_engine::{Decision, Tx, World, panics};
use trimtab_schemas::stored::{Collection, Id, Key, Slot};
use trimtab_schemas::{ActualState, ConvergenceReport, DesiredLrp, Error, RuleCounts, SlotId, Timestamp};

use super::rules::backoff::restart_due;
use super::rules::converge::{self, Order};
use super::rules::fleet::{self, FleetPlan};
use super::rules::{desired, ends};
use crate::lrp::Writes;
use crate::reads::Reads;

/// What a pass looks at.
#[derive(PartialEq, Eq)]
pub(super) enum Scope {
    Everything,
    /// What these cells hold.
    Cells(BTreeSet<Id>),
    Processes(BTreeSet<Id>),
}

/// One conditional write.
pub(super) struct Step {
    pub(super) guid: Id,
    pub(super) decision: Decision,
    pub(super) rules: RuleCounts,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    /// Complete but for the counts that depend on which steps land.
    pub(super) report: ConvergenceReport,
    /// For each process with a restart or the end of a claim to come, when the first is due.
    pub(super) restarts: Vec<(Id, Timestamp)>,
    /// The processes for which a rule failed.
    pub(super) failures: Vec<(Id, Error)>,
}

struct Planner<'a> {
    world: World<'a>,
    random: fastrand::Rng,
    /// A pass over single processes does not go looking for records on absent cells.
    present: Option<HashSet<&'a str>>,
    absent: BTreeSet<&'a str>,
    stale_domains: BTreeSet<String>,
    plan: Plan,
}

pub(super) fn plan(world: World<'_>, scope: &Scope, seed: u64) -> Plan {
    let ids = |collection| world.snapshot.scan(collection).filter_map(|(key, _)| key.id());
    let mut planner = Planner {
        world,
        random: fastrand::Rng::with_seed(seed),
        present: (!matches!(scope, Scope::Processes(_))).then(|| ids(Collection::Presence).map(|id| &**id).collect()),
        absent: BTreeSet::new(),
        stale_domains: BTreeSet::new(),
        plan: Plan::default(),
    };
    match scope {
        Scope::Processes(guids) => guids.iter().for_each(|guid| planner.process(guid)),
        Scope::Cells(cells) => planner.cells(cells),
        Scope::Everything => {
            let mut guids: BTreeSet<&Id> =
                [Collection::Desired, Collection::Tombstone, Collection::End].into_iter().flat_map(ids).collect();
            // Steps from each process to the next, without visiting its slots.
            let mut from = Collection::Slot.first_key("");
            while let Some((Key::Slot(guid, _), _)) = world.snapshot.from(from).next() {
                guids.insert(guid);
                from = Collection::Slot.first_key(&format!("{guid}\0"));
            }
            guids.into_iter().for_each(|guid| planner.process(guid));
            planner.plan.report.unreadable = world.snapshot.unreadable(|_| true);
        }
    }
    let mut plan = planner.plan;
    plan.report.revision = world.snapshot.revision;
    plan.report.absent_cells = planner.absent.into_iter().map(str::to_owned).collect();
    plan.report.stale_domains = planner.stale_domains.into_iter().collect();
    plan
}

impl<'a> Planner<'a> {
    /// Plans a process as a whole if it is a fleet, whose servers depend on each other, or has a claim whose deadline may start again.
    fn cells(&mut self, cells: &BTreeSet<Id>) {
        let snapshot = self.world.snapshot;
        let held = BTreeMap::from_iter(cells.iter().flat_map(|cell| snapshot.on_cell(cell.clone(), Collection::Slot)));
        let is_fleet = |guid: &Id| {
            let desired = snapshot.get::<DesiredLrp>(&Key::Desired(guid.clone()));
            desired.is_ok_and(|desired| desired.is_some_and(|desired| desired.game_server.is_some()))
        };
        let is_claimed = |slot: &Arc<Slot>| slot.records.iter().any(|record| record.state == ActualState::Claimed);
        let whole = held.iter().filter_map(|(key, entry)| {
            key.id().filter(|guid| entry.record_as().is_some_and(is_claimed) || is_fleet(guid))
        });
        let whole = BTreeSet::from_iter(whole);
        for key in held.keys() {
            match key {
                Key::Slot(guid, index) if !whole.contains(guid) => self.slot(guid, *index, Order::Keep),
                _ => {}
            }
        }
        whole.into_iter().for_each(|guid| self.process(guid));
    }

    fn process(&mut self, guid: &Id) {
        if let Err(panic) = panics::catch(|| self.whole_process(guid)) {
            self.plan.failures.push((guid.clone(), panic));
        }
    }

    fn whole_process(&mut self, guid: &Id) {
        let snapshot = self.world.snapshot;
        let stored = snapshot.get::<DesiredLrp>(&Key::Desired(guid.clone()));
        let desired = stored.as_ref().ok().copied().flatten();
        let fleet =
            desired.filter(|desired| desired.game_server.is_some()).map(|fleet| fleet::plan(snapshot, guid, fleet));
        let order =
            |index: u32| fleet.as_ref().and_then(|fleet| fleet.orders.get(&index).copied()).unwrap_or(Order::Keep);
        let dense = desired.map_or(0, |desired| desired.dense_instances());
        let (mut unseen, mut first_due) = (0, None);
        for (index, entry) in snapshot.slots(guid, 0) {
            (unseen..index.min(dense)).for_each(|missing| self.slot(guid, missing, Order::Keep));
            unseen = index.saturating_add(1);
            let Some(slot) = entry.record_as::<Slot>() else { continue };
            let wanted = desired.filter(|desired| desired.wants(index));
            self.report_on(slot, wanted.is_some());
            let kept = wanted.is_some() && order(index) == Order::Keep;
            if stored.is_ok() && !(kept && converge::is_at_rest(self.world, slot, |cell| !self.is_known_absent(cell))) {
                self.slot(guid, index, order(index));
            }
            let due = slot.records.iter().filter_map(|record| match record.state {
                ActualState::Crashed => restart_due(record, wanted?, self.world.timing),
                _ => converge::claim_due(record, self.world),
            });
            first_due = due.filter(|due| *due > self.world.now).chain(first_due).min();
        }
        (unseen..dense).for_each(|missing| self.slot(guid, missing, Order::Keep));
        self.plan.restarts.extend(first_due.map(|due| (guid.clone(), due)));
        desired.zip(fleet).into_iter().for_each(|(fleet, plan)| self.grow(guid, fleet, plan));

        let mut tx = Tx::new(self.world, 0);
        desired::drop_spent_tombstone(&mut tx, guid);
        self.add(guid, tx, RuleCounts::default());
        for keys in ends::spent(self.world, guid).chunks(self.world.step_keys) {
            let mut tx = Tx::new(self.world, 0);
            keys.iter().for_each(|key| tx.delete(key.clone()));
            self.add(guid, tx, RuleCounts::default());
        }
    }

    /// The count is written last, since every other step is guarded by the record that holds it.
    fn grow(&mut self, guid: &Id, fleet: &DesiredLrp, plan: FleetPlan) {
        for (index, order) in plan.orders.into_iter().filter(|(_, order)| *order == Order::Create) {
            self.slot(guid, index, order);
        }
        if plan.instances != fleet.instances {
            let (mut tx, mut rules) = (Tx::new(self.world, 0), RuleCounts::default());
            desired::set_count(&mut tx, fleet, plan.instances);
            rules.scaled = 1;
            self.add(guid, tx, rules);
        }
    }

    fn is_known_absent(&self, cell: &str) -> bool {
        self.present.as_ref().is_some_and(|present| !present.contains(cell))
    }

    /// Notes what the report says of a slot as it was found.
    fn report_on(&mut self, slot: &'a Slot, wanted: bool) {
        for record in &slot.records {
            self.absent.extend(record.cell_id.as_deref().filter(|cell| self.is_known_absent(cell)));
            let report = &mut self.plan.report;
            report.totals.count(record.state);
            let waited = self.world.now.since(record.since);
            if wanted && record.state == ActualState::Unclaimed && waited > self.world.timing.unclaimed_limit {
                report.unclaimed_too_long.push(SlotId::new(&record.process_guid, record.index));
            }
        }
    }

    fn slot(&mut self, guid: &Id, index: u32, order: Order) {
        let mut tx = Tx::new(self.world, self.random.u64(..));
        let converged = match converge::slot(&mut tx, guid, index, order) {
            Ok(converged) => converged,
            Err(error) => return self.plan.failures.push((guid.clone(), error)),
        };
        self.plan.report.held_back += u64::from(converged.held_back_by.is_some());
        self.stale_domains.extend(converged.held_back_by);
        self.add(guid, tx, converged.rules);
    }

    fn add(&mut self, guid: &Id, tx: Tx<'_>, rules: RuleCounts) {
        let decision = tx.finish();
        if !decision.writes.is_empty() {
            self.plan.steps.push(Step { guid: guid.clone(), decision, rules });
        }
    }
}
