//! Runs a convergence pass: plans on one snapshot, then carries the plan out and chooses nothing.

use std::collections::BTreeSet;
use std::time::Instant;

use futures_util::StreamExt;
use trimtab_schemas::stored::Id;
use trimtab_schemas::{ConvergenceReport, ErrorCode, Result, RuleCounts, Timestamp};

use super::plan::{Plan, Step, plan};
use crate::commit::command::Admission;
use crate::core::Core;
use crate::daemon::election::{Term, fenced};
use crate::random_seed;

/// What a pass looks at.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Everything,
    /// What these cells hold, now that they have come or gone.
    Cells(BTreeSet<Id>),
    Processes(BTreeSet<Id>),
}

#[derive(Clone)]
pub(crate) struct Outcome {
    pub(crate) report: ConvergenceReport,
    /// When each process's next restart is due.
    pub(crate) restarts: Vec<(Id, Timestamp)>,
    /// The processes of steps that another write overtook.
    pub(crate) raced: Vec<Id>,
}

/// Plans off the store's thread, so that a large pass delays no caller.
async fn plan_now(core: &Core, scope: Scope) -> Result<Plan> {
    let (snapshot, shared) = (core.current().await?, (**core).clone());
    core.off_thread(move || plan(shared.world(&snapshot), &scope, random_seed())).await
}

fn millis_since(start: Instant) -> u64 {
    u64::try_from(start.elapsed().as_millis()).unwrap_or(u64::MAX)
}

pub(super) async fn dry_run(core: &Core) -> Result<ConvergenceReport> {
    let pass = async {
        let started = Instant::now();
        let Plan { steps, mut report, restarts } = plan_now(core, Scope::Everything).await?;
        steps.iter().for_each(|step| report.rules += step.rules);
        report.dry_run = true;
        report.duration_ms = millis_since(started);
        Ok(Outcome { report, restarts, raced: Vec::new() })
    };
    Ok(core.dry_runs.take(true, pass).await?.report)
}

/// With a `term`, every write depends on this process still leading.
pub(crate) async fn run(core: &Core, admission: &Admission, scope: Scope, term: Option<&Term>) -> Result<Outcome> {
    core.passes.take(scope == Scope::Everything, carry_out(core, admission, scope, term)).await
}

async fn carry_out(core: &Core, admission: &Admission, scope: Scope, term: Option<&Term>) -> Result<Outcome> {
    let (started, full) = (Instant::now(), scope == Scope::Everything);
    let Plan { steps, mut report, restarts } = plan_now(core, scope).await?;

    let rules = steps.into_iter().map(|Step { guid, decision, rules }| {
        fenced(term, move |tx| Ok(if tx.adopt(&decision) { Ok(rules) } else { Err(guid.clone()) }))
    });
    let mut results = core.submit_each(&core.owners.lrps, admission, rules.collect());
    let mut raced = Vec::new();
    while let Some(result) = results.next().await {
        match result.map(|done| done.reply) {
            Ok(Ok(rules)) => report.rules += rules,
            Ok(Err(guid)) => raced.push(guid),
            // The deletes among the remaining steps may be what frees space.
            Err(error) if error.code() == ErrorCode::NoSpace => report.skipped += 1,
            // Earlier steps have landed, so the pass as a whole cannot claim to have written nothing.
            Err(error) => return Err(error.with_unknown_outcome(true)),
        }
    }
    report.skipped += raced.len() as u64;
    report.duration_ms = millis_since(started);
    core.metrics.note_pass(full, started.elapsed());
    if full || report.rules != RuleCounts::default() {
        core.metrics.note_changes(report.rules);
    }
    if report.rules != RuleCounts::default() || report.skipped > 0 {
        tracing::debug!(rules = ?report.rules, skipped = report.skipped, duration_ms = report.duration_ms, "converged");
    }
    if full {
        *core.last_pass.lock() = Some(report.clone());
    }
    Ok(Outcome { report, restarts, raced })
}
