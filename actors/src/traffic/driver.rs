//! The leader's task that brings routers outside the store to each rollout's split, and keeps them there.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{
    Change, Error, EventKind, Result, Rollout, RolloutPhase, Verification, WatchOptions, cut_reason,
};

use super::rules::calls;
use crate::core::{Core, shut_down};
use crate::daemon::election::{Term, fenced};
use crate::tx::Tx;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How many rollouts may be checked for drift at once. A changed split does not wait for them.
const CHECKS_MAX: usize = 8;

pub(crate) async fn drive_routers(core: &Core, term: &Term) -> Infallible {
    loop {
        let Err(error) = follow(core, term).await;
        tracing::debug!(%error, "driving routers was interrupted, and starts again");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn follow(core: &Core, term: &Term) -> Result<Infallible> {
    let mut events =
        core.watch(WatchOptions::new().kinds([EventKind::RolloutCreated, EventKind::RolloutChanged])).await?;
    let mut timer = tokio::time::interval(core.settings.timing.verify_interval);
    timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut drives, mut busy, mut checks) = (FuturesUnordered::new(), HashSet::<Job>::new(), VecDeque::<Job>::new());
    loop {
        let changed = tokio::select! {
            _ = timer.tick(), if checks.is_empty() => {
                checks.extend(core.mirror.latest().all::<Rollout>(Collection::Rollout).flat_map(|one| jobs(one)));
                None
            }
            event = events.next() => match &event.ok_or_else(shut_down)??.change {
                Change::RolloutCreated { after, .. } | Change::RolloutChanged { after, .. } => Some(after.key()),
                _ => None,
            },
            Some((job, noted)) = drives.next() => {
                busy.remove(&job);
                Result::<()>::map(noted, |()| Some(job.0))?
            }
        };
        let rollout = changed.and_then(|key| core.mirror.latest().get::<Rollout>(&key).ok()?.cloned());
        let untried = rollout.iter().flat_map(|rollout| {
            jobs(rollout).filter(|(_, router)| matches!(rollout.status.unverified.get(router), Some(None)))
        });
        let mut due: Vec<Job> = untried.filter(|job| busy.insert(job.clone())).collect();
        while busy.len() < CHECKS_MAX
            && let Some(job) = checks.pop_front()
        {
            due.extend(busy.insert(job.clone()).then_some(job));
        }
        for job in due {
            drives.push(async move {
                let noted = drive_and_note(core, term, &job.0, &job.1).await;
                (job, noted)
            });
        }
    }
}

/// A rollout's key, and that of one of its routers.
type Job = (Key, String);

fn jobs(rollout: &Rollout) -> impl Iterator<Item = Job> {
    rollout.routers.keys().filter(|_| !rollout.is_manual()).map(|router| (rollout.key(), router.clone()))
}

async fn drive_and_note(core: &Core, term: &Term, key: &Key, router: &str) -> Result<()> {
    // Nothing fences a router, so at least the split and the term must be current when the calls begin.
    let snapshot = core.current().await?;
    term.fence(&mut Tx::new(core.world(&snapshot), 0))?;
    let is_driven = |rollout: &&Arc<Rollout>| !rollout.is_manual() && rollout.routers.contains_key(router);
    let Some(rollout) = snapshot.get::<Rollout>(key).ok().flatten().filter(is_driven).cloned() else { return Ok(()) };
    drop(snapshot);
    let fault =
        drive(core, &rollout, router).await.err().map(|error| Error::new(error.code(), cut_reason(error.detail())));
    let router = router.to_owned();
    let note = fenced(Some(term), move |tx| calls::note_answer(tx, &rollout, &router, fault.clone()));
    core.after(&core.submit(&core.owners.traffic, Core::admit_own(), note).await?).await.map(drop)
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
