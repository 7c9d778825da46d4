//! Plans a convergence pass: a pure function from a snapshot and a time to writes and a report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use trimtab_engine::{Decision, Tx, World, panics};
use trimtab_schemas::stored::{Collection, Id, Key, Slot};
use trimtab_schemas::{ActualState, ConvergenceReport, DesiredLrp, Error, RuleCounts, SlotId, Timestamp, Unrouting};

use super::rules::backoff::restart_due;
use super::rules::converge::{self, Order};
use super::rules::fleet::{self, FleetPlan};
use super::rules::update::{self, Move, Size};
use super::rules::{desired, ends, rolling, routers, version};
use super::settled::{Stretch, stretches};
use crate::lrp::Writes;
use crate::reads::Reads;

/// The least time between two passes over a process that is being updated or unrouted.
///
/// An update that moves more instances at once takes longer over each step, and so does each pass. The gap grows with
/// them, so that the number of passes does not.
pub(super) fn pass_gap(lrp: Option<&DesiredLrp>) -> Duration {
    let width = lrp.filter(|lrp| lrp.updating().is_some()).map_or(0, |lrp| {
        let moving = lrp.policy().surge(lrp.instances) + lrp.policy().unavailable(lrp.instances);
        // A pass over a fleet glances at every server.
        let glanced = lrp.game_server.as_ref().map_or(0, |_| lrp.instances / 4);
        (moving.min(lrp.instances as usize) as u32).max(glanced)
    });
    (Duration::from_micros(200) * width).clamp(Duration::from_millis(50), Duration::from_secs(2))
}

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
    /// For each process with a restart, a stop, a step of its update or the end of a claim to come, when the first is due.
    pub(super) restarts: Vec<(Id, Timestamp)>,
    /// The processes for which a rule failed.
    pub(super) failures: Vec<(Id, Error)>,
}

struct Planner<'a> {
    world: World<'a>,
    random: fastrand::Rng,
    /// A pass over single processes does not go looking for records on absent cells.
    present: Option<HashSet<&'a str>>,
    /// The processes that have records on such cells, if that is known. Only those have anything to find in a settled slot.
    stranded: Option<HashSet<&'a str>>,
    absent: BTreeSet<String>,
    stale_domains: BTreeSet<String>,
    /// The routers to give up on, each with a revision that it has not fetched.
    blind: BTreeMap<&'a str, u64>,
    plan: Plan,
}

pub(super) fn plan(world: World<'_>, scope: &Scope, seed: u64) -> Plan {
    let ids = |collection| world.snapshot.scan(collection).filter_map(|(key, _)| key.id());
    let present: Option<HashSet<&str>> =
        (!matches!(scope, Scope::Processes(_))).then(|| ids(Collection::Presence).map(|id| &**id).collect());
    let absent = present.iter().flat_map(|present| world.snapshot.cells().filter(|cell| !present.contains(&***cell)));
    let held = absent.flat_map(|cell| world.snapshot.on_cell(cell.clone(), Collection::Slot));
    // A pass for one cell must not walk the slots of every other that is absent.
    let stranded =
        (!matches!(scope, Scope::Cells(_))).then(|| held.filter_map(|(key, _)| Some(&**key.id()?)).collect());
    let mut planner = Planner {
        world,
        stranded,
        random: fastrand::Rng::with_seed(seed),
        present,
        absent: BTreeSet::new(),
        stale_domains: BTreeSet::new(),
        blind: BTreeMap::new(),
        plan: Plan::default(),
    };
    match scope {
        Scope::Processes(guids) => guids.iter().for_each(|guid| planner.process(guid)),
        Scope::Cells(cells) => planner.cells(cells),
        Scope::Everything => {
            let mut guids: BTreeSet<&Id> =
                [Collection::Desired, Collection::Tombstone, Collection::End, Collection::Version]
                    .into_iter()
                    .flat_map(ids)
                    .collect();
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
    for (name, revision) in std::mem::take(&mut planner.blind) {
        let mut tx = Tx::new(world, 0);
        routers::give_up_on(&mut tx, name, revision);
        planner.add(&name.into(), tx, RuleCounts::default());
    }
    let mut plan = planner.plan;
    plan.report.revision = world.snapshot.revision;
    plan.report.absent_cells = planner.absent.into_iter().collect();
    plan.report.stale_domains = planner.stale_domains.into_iter().collect();
    plan
}

impl<'a> Planner<'a> {
    /// Plans a process as a whole if its instances depend on each other, or it has a deadline that may start again.
    fn cells(&mut self, cells: &BTreeSet<Id>) {
        let snapshot = self.world.snapshot;
        let held = BTreeMap::from_iter(cells.iter().flat_map(|cell| snapshot.on_cell(cell.clone(), Collection::Slot)));
        let is_joint = |guid: &Id| {
            let desired = snapshot.read::<DesiredLrp>(&Key::Desired(guid.clone()));
            desired.is_ok_and(|desired| {
                desired.is_some_and(|desired| desired.game_server.is_some() || desired.updating().is_some())
            })
        };
        let is_timed = |slot: Arc<Slot>| {
            slot.records.iter().any(|record| record.state == ActualState::Claimed || record.unrouting.is_some())
        };
        let whole = held
            .iter()
            .filter_map(|(key, entry)| key.id().filter(|guid| entry.read().is_some_and(is_timed) || is_joint(guid)));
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
        let (world, snapshot) = (self.world, self.world.snapshot);
        let stored = snapshot.read::<DesiredLrp>(&Key::Desired(guid.clone()));
        let desired = stored.as_ref().ok().and_then(Option::as_ref);
        let FleetPlan { instances, scaling, mut orders, findings } = match desired {
            Some(fleet) if fleet.game_server.is_some() => fleet::plan(world, guid, fleet),
            Some(lrp) => {
                let (orders, findings) = rolling::plan(world, guid, lrp);
                FleetPlan { instances: lrp.instances, scaling: None, orders, findings }
            }
            None => FleetPlan::default(),
        };
        let dense = desired.map_or(0, |desired| desired.dense_instances());
        let (status, next_scaling) = scaling.map(|scaling| (Box::new(scaling.status), scaling.next_look)).unzip();
        let next_step = desired.and_then(|lrp| findings.next_look(world, lrp));
        let (mut unseen, mut first_due) = (0, next_step.into_iter().chain(next_scaling.flatten()).min());
        let may_be_stranded = self.stranded.as_ref().is_none_or(|stranded| stranded.contains(&**guid));
        for stretch in stretches(snapshot, guid, if may_be_stranded { 0 } else { dense }) {
            let (index, last) = match &stretch {
                Stretch::Settled { indices, .. } => (*indices.start(), *indices.end()),
                Stretch::One(index, _) => (*index, *index),
            };
            (unseen..index.min(dense)).for_each(|missing| self.slot(guid, missing, Order::Keep));
            unseen = last.saturating_add(1);
            let Stretch::One(_, entry) = stretch else {
                self.plan.report.totals.running += u64::from(last - index) + 1;
                continue;
            };
            let Some(slot) = &entry.read::<Slot>() else { continue };
            let (wanted, order) = (desired.filter(|desired| desired.wants(index)), orders.remove(&index));
            self.report_on(slot, wanted.is_some());
            let kept = wanted.is_some() && order.is_none();
            if stored.is_ok() && !(kept && converge::is_at_rest(world, slot, |cell| !self.is_known_absent(cell))) {
                self.slot(guid, index, order.unwrap_or(Order::Keep));
            }
            let due = slot.records.iter().filter_map(|record| match (record.state, &record.unrouting) {
                (_, Some(unrouting)) => Some(self.unrouting_due(entry.revision, unrouting)),
                (ActualState::Crashed, _) => restart_due(record, wanted?, world.timing),
                _ => converge::claim_due(record, world),
            });
            first_due = due.filter(|due| *due > world.now).chain(first_due).min();
        }
        (unseen..dense).for_each(|missing| self.slot(guid, missing, Order::Keep));
        orders.into_iter().for_each(|(index, order)| self.slot(guid, index, order));
        // Many instances fall due one just after another, and share a pass.
        self.plan
            .restarts
            .extend(first_due.map(|due| (guid.clone(), due.max(world.now.plus(pass_gap(desired.map(|lrp| &**lrp)))))));
        if let Some(lrp) = desired {
            self.advance(guid, lrp, findings.next_move(world, lrp), (instances, status));
        }
        self.tidy(guid);
    }

    /// Also gives up on the routers that have kept the stop waiting for too long.
    fn unrouting_due(&mut self, revision: u64, unrouting: &Unrouting) -> Timestamp {
        let due = routers::due(self.world, revision, unrouting);
        if due <= self.world.now && unrouting.until.is_none() {
            self.blind.extend(routers::behind(self.world.snapshot, revision).map(|router| (&*router.name, revision)));
        }
        due
    }

    /// The desired LRP is written last, since every other step is guarded by it.
    fn advance(&mut self, guid: &Id, lrp: &DesiredLrp, next: Option<Move>, size: Size) {
        let mut rules = RuleCounts::default();
        (rules.scaled, rules.updated) = ((size.0 != lrp.instances).into(), next.is_some().into());
        if rules != RuleCounts::default() || size.1 != lrp.autoscale_status {
            let mut tx = Tx::new(self.world, self.random.u64(..));
            update::advance(&mut tx, lrp, next, size);
            self.add(guid, tx, rules);
        }
    }

    fn tidy(&mut self, guid: &Id) {
        let mut tx = Tx::new(self.world, 0);
        desired::drop_spent_tombstone(&mut tx, guid);
        version::tidy(&mut tx, guid);
        self.add(guid, tx, RuleCounts::default());
        for keys in ends::spent(self.world, guid).chunks(self.world.step_keys) {
            let mut tx = Tx::new(self.world, 0);
            keys.iter().for_each(|key| tx.delete(key.clone()));
            self.add(guid, tx, RuleCounts::default());
        }
    }

    fn is_known_absent(&self, cell: &str) -> bool {
        self.present.as_ref().is_some_and(|present| !present.contains(cell))
    }

    /// Notes what the report says of a slot as it was found.
    fn report_on(&mut self, slot: &Slot, wanted: bool) {
        for record in &slot.records {
            let absent = record.cell_id.as_ref().filter(|cell| self.is_known_absent(cell));
            self.absent.extend(absent.cloned());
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
