//! Plans a convergence pass: a pure function from a snapshot and a time to writes and a report.

use std::collections::{BTreeSet, HashSet};

use trimtab_schemas::stored::{Collection, Id, Key, Slot};
use trimtab_schemas::{ActualState, ConvergenceReport, DesiredLrp, RuleCounts, SlotId, Timestamp};

use super::pass::Scope;
use super::rules::backoff::restart_due;
use super::rules::{converge, desired};
use crate::tx::{Decision, Tx, World};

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
    /// For each process with a crashed record that is waiting, when the first such is due.
    pub(super) restarts: Vec<(Id, Timestamp)>,
}

struct Planner<'a> {
    world: World<'a>,
    random: fastrand::Rng,
    /// Only a full pass goes looking for records on absent cells.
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
        present: (*scope == Scope::Everything).then(|| ids(Collection::Presence).map(|id| &**id).collect()),
        absent: BTreeSet::new(),
        stale_domains: BTreeSet::new(),
        plan: Plan::default(),
    };
    match scope {
        Scope::Processes(guids) => guids.iter().for_each(|guid| planner.process(guid)),
        Scope::Everything => {
            let mut guids: BTreeSet<&Id> = ids(Collection::Desired).chain(ids(Collection::Tombstone)).collect();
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
    fn process(&mut self, guid: &Id) {
        let snapshot = self.world.snapshot;
        let stored = snapshot.get::<DesiredLrp>(&Key::Desired(guid.clone()));
        let desired = stored.as_ref().ok().copied().flatten();
        let wanted = desired.map_or(0, |desired| desired.instances);
        let (mut unseen, mut first_restart) = (0, None);
        for (index, entry) in snapshot.slots(guid, 0) {
            (unseen..index.min(wanted)).for_each(|missing| self.slot(guid, missing));
            unseen = index.saturating_add(1);
            let Some(slot) = entry.as_kind::<Slot>() else { continue };
            self.survey(slot, index < wanted);
            if stored.is_err() || (index < wanted && converge::is_at_rest(slot, |cell| !self.is_known_absent(cell))) {
                continue;
            }
            self.slot(guid, index);
            let crashed = slot.records.iter().filter(|record| record.state == ActualState::Crashed && index < wanted);
            let due = crashed.filter_map(|record| restart_due(record, desired?, self.world.timing));
            first_restart = due.filter(|due| *due > self.world.now).chain(first_restart).min();
        }
        (unseen..wanted).for_each(|missing| self.slot(guid, missing));
        self.plan.restarts.extend(first_restart.map(|due| (guid.clone(), due)));

        let mut tx = Tx::new(self.world, 0);
        desired::drop_spent_tombstone(&mut tx, guid);
        self.add(guid, tx, RuleCounts::default());
    }

    fn is_known_absent(&self, cell: &str) -> bool {
        self.present.as_ref().is_some_and(|present| !present.contains(cell))
    }

    /// Notes what the report says of a slot as it was found.
    fn survey(&mut self, slot: &'a Slot, wanted: bool) {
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

    fn slot(&mut self, guid: &Id, index: u32) {
        let mut tx = Tx::new(self.world, self.random.u64(..));
        // Unreadable slots and desired records, the only errors, were passed over already.
        let Ok(converged) = converge::slot(&mut tx, guid, index) else { return };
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
