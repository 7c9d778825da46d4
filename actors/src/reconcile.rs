//! Reconciling, for families whose records are each brought up to date by one rule.

use std::collections::HashSet;

use actix::Addr;
use futures_util::StreamExt;
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Change, ConvergenceReport, ErrorCode, EventKind, Result, Timestamp};

use crate::commit::command::Admission;
use crate::commit::owner::Owner;
use crate::core::Core;
use crate::daemon::election::{Term, fenced};
use crate::game_server::ServerFamily;
use crate::object::{self, ObjectFamily};
use crate::snapshot::Snapshot;
use crate::traffic::RolloutFamily;
use crate::tx::Tx;
use crate::unit::UnitFamily;

/// When a record must be looked at again, even if nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Never,
    /// By the store's clock.
    At(Timestamp),
    /// It waits for something that no trigger announces, or its write failed.
    Retry,
    /// There was more to do than one transaction holds.
    Now,
}

pub(crate) trait Family: 'static {
    /// Its field in a report's counts.
    const RULE: &str;
    const TRIGGERS: &[EventKind];

    fn owner(core: &Core) -> &Addr<Owner>;

    /// Every key that may need reconciling.
    fn all(snapshot: &Snapshot) -> Vec<Key>;

    /// Adds the keys that a trigger concerns.
    fn affected(snapshot: &Snapshot, change: &Change, keys: &mut Vec<Key>);

    /// A record at rest is not written. A `full` pass may do more than one that a trigger caused.
    fn reconcile(tx: &mut Tx<'_>, key: &Key, full: bool) -> Result<Next>;
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// How many records were written.
    pub(crate) changed: u64,
    pub(crate) next: Vec<(Key, Next)>,
    /// How many writes failed.
    pub(crate) failed: u64,
}

/// Tries the rule off the store's thread, and parts the keys that need a write from those that rest.
async fn survey<F: Family>(core: &Core, keys: Option<Vec<Key>>) -> Result<(Vec<Key>, Vec<(Key, Next)>)> {
    let full = keys.is_none();
    let snapshot = if full { core.current().await? } else { core.mirror.latest() };
    let shared = (**core).clone();
    let surveying = core.off_thread(move || {
        let (mut due, mut resting) = (Vec::new(), Vec::new());
        for key in keys.unwrap_or_else(|| F::all(&snapshot)) {
            let mut tx = Tx::new(shared.world(&snapshot), 0);
            match F::reconcile(&mut tx, &key, full) {
                Ok(_) if tx.has_writes() => due.push(key),
                // Only an unreadable value fails a rule, and that is reported elsewhere and left alone.
                next => resting.push((key, next.unwrap_or(Next::Never))),
            }
        }
        (due, resting)
    });
    surveying.await
}

/// Reconciles these keys, or all. With a `term`, every write depends on this process still leading.
pub(crate) async fn pass<F: Family>(
    core: &Core,
    admission: &Admission,
    keys: Option<Vec<Key>>,
    term: Option<&Term>,
) -> Result<Outcome> {
    let full = keys.is_none();
    let (mut due, next) = survey::<F>(core, keys).await?;
    let mut outcome = Outcome { next, ..Outcome::default() };
    let mut changed: HashSet<Key> = HashSet::new();
    while !due.is_empty() {
        let mut unanswered: HashSet<Key> = due.iter().cloned().collect();
        let rules = due
            .drain(..)
            .map(|key| fenced(term, move |tx| Ok((key.clone(), F::reconcile(tx, &key, full)?, tx.has_writes()))));
        let mut results = core.submit_each(F::owner(core), admission, rules.collect());
        while let Some(result) = results.next().await {
            match result.map(|done| done.reply) {
                Ok((key, next, wrote)) => {
                    unanswered.remove(&key);
                    changed.extend(wrote.then(|| key.clone()));
                    if next == Next::Now { due.push(key) } else { outcome.next.push((key, next)) }
                }
                // The rest would only wait out their own deadlines.
                Err(error) if error.code() == ErrorCode::Unavailable => return Err(error.with_unknown_outcome(true)),
                Err(error) => {
                    tracing::debug!(%error, "a record could not be reconciled");
                    outcome.failed += 1;
                }
            }
        }
        outcome.next.extend(unanswered.into_iter().map(|key| (key, Next::Retry)));
    }
    core.metrics.note_rule(F::RULE, changed.len() as u64);
    Ok(Outcome { changed: changed.len() as u64, ..outcome })
}

impl Core {
    /// Runs one pass over every family, or only reports what that would do.
    pub async fn converge(&self, dry_run: bool) -> Result<ConvergenceReport> {
        if !dry_run {
            drop(self.admit()?);
        }
        self.whole_passes[usize::from(dry_run)].take(true, self.converge_now(dry_run)).await
    }

    async fn converge_now(&self, dry_run: bool) -> Result<ConvergenceReport> {
        // So that a store that is cut off fails before anything is written.
        self.current().await?;
        // Those that set processes' counts go first.
        let mut skipped = 0;
        let interpreted = object::catch_up_with_scripts(self, dry_run, &mut skipped).await?;
        let objects = interpreted + self.converge_family::<ObjectFamily>(dry_run, &mut skipped).await?;
        let rollouts = self.converge_family::<RolloutFamily>(dry_run, &mut skipped).await?;
        let lrps = self.lrps();
        let converged = if dry_run { lrps.converge_lrps_dry_run().await } else { lrps.converge_lrps().await };
        let mut report = converged.map_err(|error| error.with_unknown_outcome(objects + rollouts > 0 && !dry_run))?;
        (report.rules.objects, report.rules.rollouts) = (objects, rollouts);
        report.rules.game_servers = self.converge_family::<ServerFamily>(dry_run, &mut skipped).await?;
        report.rules.units = self.converge_family::<UnitFamily>(dry_run, &mut skipped).await?;
        report.skipped += skipped;
        Ok(report)
    }

    async fn converge_family<F: Family>(&self, dry_run: bool, skipped: &mut u64) -> Result<u64> {
        if dry_run {
            return Ok(survey::<F>(self, None).await?.0.len() as u64);
        }
        let outcome = async { pass::<F>(self, &self.admit()?, None, None).await }.await;
        // The families before this one may have written.
        let outcome = outcome.map_err(|error| error.with_unknown_outcome(true))?;
        *skipped += outcome.failed;
        Ok(outcome.changed)
    }
}
