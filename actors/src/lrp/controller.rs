//! Converges everything on a timer, and between those passes the cells and processes that change.
//!
//! A pass plans on one snapshot, then carries the plan out and chooses nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use parking_lot::Mutex;
use trimtab_engine::controller::{Controller, Next, Outcome, Spec, Triggers, Work};
use trimtab_engine::election::Duty;
use trimtab_engine::metrics::Catalogue;
use trimtab_engine::{Blueprint, Core, Snapshot, Tx, random_seed};
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{
    Change, ConvergenceReport, DesiredLrp, ErrorCode, EventKind, Result, RuleCounts, Timing, whole_millis,
};

use super::index::{self, Unrouting, Updates};
use super::metrics::Metrics;
use super::plan::{Plan, Scope, Step, pass_gap, plan};
use crate::marks::Mark;

/// A changed desired LRP is settled by the call that changed it. We look after this long, in case that failed.
const FOLLOW_UP_GRACE: Duration = Duration::from_secs(1);
/// After a step that another write overtook.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing, family: Arc<LrpFamily>) {
    use EventKind::*;
    let desired = [DesiredCreated, DesiredChanged, DesiredRemoved];
    let actual = [ActualChanged, ActualRemoved, ActualCrashed];
    let others = [GameServerChanged, GameServerRemoved, CellAppeared, CellDisappeared, CellTainted];
    let routers = [RouterCreated, RouterChanged, RouterRemoved];
    let spec = Spec::new("lrps", Duty::convergence(), timing.pass_interval);
    index::add_to(blueprint);
    blueprint.controller::<LrpFamily>(family, spec.triggers(&[&desired[..], &actual, &others, &routers].concat()));
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Everything,
    /// What it holds, now that it has come, gone or been tainted.
    Cell(Id),
    Process(Id),
}

pub(crate) struct LrpFamily {
    pub(crate) metrics: Metrics,
    last_pass: Mutex<Option<ConvergenceReport>>,
    /// When that ended, or when this process began to lead if that is later.
    last_pass_at: Mutex<Instant>,
}

/// The passes that cover some targets, in order.
fn scopes(targets: Option<Vec<Target>>) -> Vec<Scope> {
    let (mut cells, mut processes) = (BTreeSet::new(), BTreeSet::new());
    for target in targets.unwrap_or_else(|| vec![Target::Everything]) {
        match target {
            Target::Everything => return vec![Scope::Everything],
            Target::Cell(id) => cells.insert(id),
            Target::Process(guid) => processes.insert(guid),
        };
    }
    let scopes = [
        (!cells.is_empty()).then_some(Scope::Cells(cells)),
        (!processes.is_empty()).then_some(Scope::Processes(processes)),
    ];
    scopes.into_iter().flatten().collect()
}

async fn plan_now(core: &Core, scope: Scope) -> Result<Plan> {
    core.off_thread(core.current().await?, move |world| plan(world, &scope, random_seed())).await
}

impl Controller for LrpFamily {
    type Key = Target;
    type Report = ConvergenceReport;

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Target>) {
        let updating = || {
            Updates::keys(snapshot).next()?;
            let key = Some(Key::Desired(change.process_guid()?.into())).filter(|key| Updates::has(snapshot, key))?;
            snapshot.get::<DesiredLrp>(&key).ok()?.map(|desired| &**desired).filter(|it| it.updating().is_some())
        };
        let next = match change {
            Change::CellAppeared { after: cell, .. } | Change::CellDisappeared { before: cell, .. } => {
                return triggers.now([Target::Cell(cell.cell_id.as_str().into())]);
            }
            Change::CellTainted { cell_id, .. } => return triggers.now([Target::Cell(cell_id.as_str().into())]),
            // Updates pause for a blind router.
            Change::RouterChanged { before, .. } | Change::RouterRemoved { before, .. }
                if before.blind_since.is_some() =>
            {
                return triggers.now([Target::Everything]);
            }
            Change::RouterCreated { .. } | Change::RouterChanged { .. } | Change::RouterRemoved { .. } => {
                let waiting = Unrouting::keys(snapshot).filter_map(Key::id);
                return triggers.now(BTreeSet::from_iter(waiting).into_iter().cloned().map(Target::Process));
            }
            Change::ActualChanged { after: record, .. } | Change::ActualRemoved { before: record, .. }
                if record.unrouting.is_some() || updating().is_some() =>
            {
                Next::After(pass_gap(updating()))
            }
            Change::GameServerRemoved { .. } if updating().is_some() => Next::After(pass_gap(updating())),
            // A draining cell's fleet gives up a server that there is no room to replace.
            Change::ActualChanged { after, .. } if after.placement_error.is_some() => Next::After(FOLLOW_UP_GRACE),
            Change::ActualChanged { .. } => return,
            Change::DesiredCreated { after, .. } | Change::DesiredChanged { after, .. }
                if after.game_server.is_none() && after.scaler.is_none() && after.updating().is_none() =>
            {
                Next::After(FOLLOW_UP_GRACE)
            }
            Change::DesiredRemoved { .. } => Next::After(FOLLOW_UP_GRACE),
            _ => Next::Now,
        };
        if let Some(guid) = change.process_guid() {
            triggers.add(Target::Process(guid.into()), next);
        }
    }

    async fn run(&self, core: &Core, work: Work<Target>) -> Result<Outcome<Self>> {
        let (mut outcome, started) = (Outcome::default(), Instant::now());
        if work == Work::DryRun {
            let Plan { steps, mut report, failures, .. } = plan_now(core, Scope::Everything).await?;
            steps.iter().for_each(|step| report.rules += step.rules);
            (report.dry_run, report.skipped) = (true, failures.len() as u64);
            report.duration_ms = whole_millis(started.elapsed());
            return Ok(Outcome { report, ..outcome });
        }
        for scope in scopes(work.into_keys()) {
            outcome.report = self.carry_out(core, scope, &mut outcome).await?;
        }
        Ok(outcome)
    }

    fn elected(&self) {
        (*self.last_pass.lock(), *self.last_pass_at.lock()) = (None, Instant::now());
    }
}

impl LrpFamily {
    pub(crate) fn new() -> Self {
        Self { metrics: Metrics::new(), last_pass: Mutex::default(), last_pass_at: Mutex::new(Instant::now()) }
    }

    async fn carry_out(&self, core: &Core, scope: Scope, outcome: &mut Outcome<Self>) -> Result<ConvergenceReport> {
        let (started, is_full) = (Instant::now(), scope == Scope::Everything);
        // A pass over single processes does not look for records on absent cells, so it cannot repeat one that did.
        let may_repeat_alone = matches!(scope, Scope::Processes(_));
        let target = |guid: Id| if may_repeat_alone { Target::Process(guid) } else { Target::Everything };
        let Plan { steps, mut report, restarts, mut failures } = plan_now(core, scope).await?;
        outcome.next.extend(restarts.into_iter().map(|(guid, due)| (Target::Process(guid), Next::At(due))));

        let rules = steps.into_iter().map(|Step { guid, decision, rules }| {
            (guid, move |tx: &mut Tx<'_>| Ok(tx.adopt(&decision).then_some(rules)))
        });
        let permit = core.admit()?;
        let mut results = core.submit_each::<Self, _, _>(&permit, rules.collect());
        while let Some((guid, result)) = results.next().await {
            match result {
                Ok(Some(rules)) => report.rules += rules,
                Ok(None) => {
                    report.skipped += 1;
                    outcome.next.push((target(guid), Next::After(RETRY_PAUSE)));
                }
                // The rest would only wait out their own deadlines, and earlier steps have landed.
                Err(error) if error.code() == ErrorCode::Unavailable => return Err(error.with_unknown_outcome(true)),
                // On a full database, the deletes among the remaining steps may be what frees space.
                Err(error) => failures.push((guid, error)),
            }
        }
        report.skipped += failures.len() as u64;

        outcome.failures.extend(failures.into_iter().map(|(guid, error)| (target(guid), error)));

        report.duration_ms = whole_millis(started.elapsed());
        self.note(core, &report, is_full, started.elapsed());
        Ok(report)
    }

    fn note(&self, core: &Core, report: &ConvergenceReport, is_full: bool, took: Duration) {
        self.metrics.note_pass(if is_full { "full" } else { "partial" }, took);
        let has_changed = report.rules != RuleCounts::default();
        if is_full || has_changed {
            for (rule, count) in serde_json::json!(report.rules).as_object().into_iter().flatten() {
                core.metrics.note_changes(rule, count.as_u64().unwrap_or_default());
            }
        }
        if has_changed || report.skipped > 0 {
            tracing::debug!(rules = ?report.rules, skipped = report.skipped, duration_ms = report.duration_ms, "converged");
        }
        if is_full {
            (*self.last_pass.lock(), *self.last_pass_at.lock()) = (Some(report.clone()), Instant::now());
        }
    }

    /// The last pass over everything.
    pub(crate) fn last_pass(&self) -> Option<ConvergenceReport> {
        self.last_pass.lock().clone()
    }

    /// Only the leader keeps the gauges up to date, so no other process has them.
    pub(crate) fn metrics_text(&self, is_leader: bool) -> String {
        let (all, pass) = (Catalogue::default(), self.last_pass().filter(|_| is_leader));
        let age = is_leader.then(|| self.last_pass_at.lock().elapsed().as_secs_f64());
        all.gauge("convergence_age_seconds", "Time since the leader's last full pass", age);
        let held_back = pass.as_ref().map(|pass| pass.held_back as f64);
        all.gauge("held_back_instances", "Unwanted instances left running, since their domain is not fresh", held_back);
        let overdue = pass.map(|pass| pass.unclaimed_too_long.len() as f64);
        all.gauge("overdue_instances", "Instances that have been unclaimed for too long", overdue);
        self.metrics.catalogue.text() + &all.text()
    }
}
