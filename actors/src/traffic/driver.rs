//! The controller that brings one router outside the store to each rollout's split, and keeps it there.

use std::sync::Arc;

use trimtab_engine::controller::{Controller, Outcome, Spec, Triggers, Work, Workers};
use trimtab_engine::election::{Duty, FirstRelease};
use trimtab_engine::{Blueprint, Core, Snapshot};
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Change, Error, EventKind, Result, Rollout, RolloutPhase, Timing, Verification, cut_reason};

use super::TrafficFamily;
use super::router::Routing;
use super::rules::calls;

/// A changed split does not wait for the checks for drift.
const WORKERS: Workers = Workers { in_all: usize::MAX, for_rechecks: 8 };

pub(crate) fn duty_of(router: &str) -> String {
    format!("router/{router}")
}

pub(super) fn add_to(blueprint: &mut Blueprint, timing: &Timing, router: &str) {
    let duty = Duty::built_in(duty_of(router)).first_release(FirstRelease::Leads);
    let spec = Spec::new(duty_of(router), duty, timing.verify_interval).workers(WORKERS);
    let triggers = [EventKind::RolloutCreated, EventKind::RolloutChanged];
    blueprint.controller(Driver { router: router.to_owned() }, spec.triggers(&triggers));
}

/// Its keys are rollouts.
struct Driver {
    router: String,
}

impl Driver {
    fn drives(&self, rollout: &Rollout) -> bool {
        !rollout.is_manual() && rollout.routers.contains_key(&self.router)
    }

    /// Whether the router has not been told of the rollout's split yet.
    fn is_untried(&self, rollout: &Rollout) -> bool {
        matches!(rollout.status.unverified.get(&self.router), Some(None))
    }
}

impl Controller for Driver {
    type Key = Key;
    type Report = ();

    fn affected(&self, _: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        if let Change::RolloutCreated { after, .. } | Change::RolloutChanged { after, .. } = change {
            triggers.now(self.is_untried(after).then(|| after.key()));
        }
    }

    async fn run(&self, core: &Core, work: Work<Key>) -> Result<Outcome<Self>> {
        let is_recheck = matches!(work, Work::Recheck(_));
        let Some(key) = work.into_keys().and_then(|mut keys| keys.pop()) else {
            return Ok(Outcome::recheck(
                core.cache.latest().all::<Rollout>().filter(|one| self.drives(one)).map(|one| one.key()),
            ));
        };
        // Nothing fences a router, so at least the split and the term must be current when the calls begin.
        let snapshot = core.current().await?;
        let permit = core.admit()?;
        let is_due = |rollout: &&Arc<Rollout>| self.drives(rollout) && (is_recheck || self.is_untried(rollout));
        let Some(rollout) = snapshot.get::<Rollout>(&key).ok().flatten().filter(is_due).cloned() else {
            return Ok(Outcome::default());
        };
        drop(snapshot);
        let router = self.router.clone();
        let fault = drive(core, &rollout, &router)
            .await
            .err()
            .map(|error| Error::new(error.code(), cut_reason(error.detail())));
        core.submit::<TrafficFamily, _>(permit, move |tx| calls::note_answer(tx, &rollout, &router, fault.clone()))
            .await?;
        Ok(Outcome::default())
    }
}

async fn drive(core: &Core, rollout: &Rollout, key: &str) -> Result<()> {
    let (router, split) = (core.router(key)?, &rollout.status.split);
    let verify = async || core.ask_router(router.verify_weight(rollout, split.weight, &split.extras)).await;
    let is_aborted = rollout.status.phase == RolloutPhase::Aborted;
    match verify().await {
        Ok(answer) if answer != Verification::NotVerified && !rollout.status.unverified.contains_key(key) => {
            return Ok(());
        }
        // Nothing changes if the weight cannot be set, unless that would keep sound routes from an abort.
        Err(error) if !is_aborted => return Err(error),
        _ => {}
    }
    let mut result = Ok(());
    for edit in split.edits().chunks(1) {
        if result.is_ok() || is_aborted {
            result = result.and(core.edit_through(router.as_ref(), rollout, edit).await);
        }
    }
    result?;
    match verify().await? {
        Verification::NotVerified => Err(Error::unavailable("it does not show the weight yet")),
        _ => Ok(()),
    }
}
