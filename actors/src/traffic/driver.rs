//! The leader's task that brings routers outside the store to each rollout's split, and keeps them there.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{Change, Error, EventKind, Result, Rollout, Verification, WatchOptions, cut_reason};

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
    let checks = &Semaphore::new(CHECKS_MAX);
    let (mut drives, mut busy) = (FuturesUnordered::new(), HashSet::<(Key, String)>::new());
    loop {
        // With no key, every router is due. Otherwise only those of that rollout that have not been tried.
        let only = tokio::select! {
            _ = timer.tick() => None,
            event = events.next() => match &event.ok_or_else(shut_down)??.change {
                Change::RolloutCreated { after, .. } | Change::RolloutChanged { after, .. } => Some(after.key()),
                _ => continue,
            },
            Some((job, noted)) = drives.next() => {
                busy.remove(&job);
                Result::<()>::map(noted, |()| Some(job.0))?
            }
        };
        let snapshot = core.mirror.latest();
        let rollouts: Vec<Arc<Rollout>> = match &only {
            Some(key) => snapshot.get(key).ok().flatten().into_iter().cloned().collect(),
            None => snapshot.all(Collection::Rollout).cloned().collect(),
        };
        for rollout in rollouts.iter().filter(|rollout| !rollout.is_manual()) {
            for router in rollout.routers.keys() {
                let is_untried = matches!(rollout.status.unverified.get(router), Some(None));
                let job = (rollout.key(), router.clone());
                if (only.is_none() || is_untried) && busy.insert(job.clone()) {
                    drives.push(async move {
                        let _turn = if is_untried { None } else { Some(checks.acquire().await) };
                        let noted = drive_and_note(core, term, &job.0, &job.1).await;
                        (job, noted)
                    });
                }
            }
        }
    }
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
    // The first answer also shows, before anything changes, whether the weight can be set at all.
    if verify().await? != Verification::NotVerified && !rollout.status.unverified.contains_key(key) {
        return Ok(());
    }
    core.edit_through(router.as_ref(), rollout, &split.edits()).await?;
    match verify().await? {
        Verification::NotVerified => Err(Error::unavailable("it does not show the weight yet")),
        _ => Ok(()),
    }
}
