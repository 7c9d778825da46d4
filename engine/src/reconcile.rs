//! The pass of a controller whose records are each brought up to date by one rule.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Change, ErrorCode, Result};

use crate::controller::{Controller, Next, Outcome, Triggers, Work};
use crate::core::Core;
use crate::panics;
use crate::snapshot::Snapshot;
use crate::tx::Tx;

/// Whether a pass is over everything, and so may do more than one that a trigger caused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Triggered,
    Full,
}

/// A controller that needs nothing but rules.
pub trait Reconciler: Send + Sync + 'static {
    /// The label under which its changes are counted.
    const RULE: &str;

    /// Every key that may need reconciling.
    fn all(snapshot: &Snapshot) -> Vec<Key>;

    /// Adds the keys that a change concerns.
    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>);

    /// A record at rest is not written. `Next::Now` means that there was more to do than one transaction holds.
    fn reconcile(tx: &mut Tx<'_>, key: &Key, depth: Depth) -> Result<Next>;
}

/// How many records a pass wrote, or would write, and for how many it failed.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub changed: u64,
    pub failed: u64,
}

impl<R: Reconciler> Controller for R {
    type Key = Key;
    type Report = Counts;

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        Reconciler::affected(self, snapshot, change, triggers);
    }

    async fn run(&self, core: &Core, work: Work<Key>) -> Result<Outcome<Self>> {
        let is_dry_run = work == Work::DryRun;
        let keys = work.into_keys();
        let (depth, snapshot) =
            if keys.is_some() { (Depth::Triggered, core.cache.latest()) } else { (Depth::Full, core.current().await?) };
        // Most records are at rest, so the rule is tried off the store's thread first.
        let planning = core.off_thread(snapshot, move |world| {
            let (mut due, mut outcome) = (Vec::new(), Outcome::<Self>::default());
            for key in keys.unwrap_or_else(|| R::all(world.snapshot)) {
                let mut tx = Tx::new(world, 0);
                match panics::catch(|| R::reconcile(&mut tx, &key, depth)).flatten() {
                    Err(error) => outcome.failures.push((key, error)),
                    Ok(_) if tx.has_writes() => due.push(key),
                    Ok(Next::Never) => {}
                    Ok(next) => outcome.next.push((key, next)),
                }
            }
            (due, outcome)
        });
        let (due, mut outcome) = planning.await?;
        outcome.report.changed =
            if is_dry_run { due.len() as u64 } else { write(core, due, depth, &mut outcome).await? };
        outcome.report.failed = outcome.failures.len() as u64;
        Ok(outcome)
    }
}

/// Says how many records it wrote.
async fn write<R: Reconciler>(core: &Core, mut due: Vec<Key>, depth: Depth, outcome: &mut Outcome<R>) -> Result<u64> {
    let (permit, mut changed) = (core.admit()?, BTreeSet::new());
    while !due.is_empty() {
        let rules = due
            .drain(..)
            .map(|key| (key.clone(), move |tx: &mut Tx<'_>| Ok((R::reconcile(tx, &key, depth)?, tx.has_writes()))));
        let mut results = core.submit_each::<R, _, _>(&permit, rules.collect());
        while let Some((key, result)) = results.next().await {
            match result {
                Ok((next, wrote)) => {
                    changed.extend(wrote.then(|| key.clone()));
                    if next == Next::Now { due.push(key) } else { outcome.next.push((key, next)) }
                }
                // The rest would only wait out their own deadlines.
                Err(error) if error.code() == ErrorCode::Unavailable => return Err(error.with_unknown_outcome(true)),
                Err(error) => outcome.failures.push((key, error)),
            }
        }
    }
    core.metrics.note_changes(R::RULE, changed.len() as u64);
    Ok(changed.len() as u64)
}
