//! Runs changed scripts on the objects that older ones were run on.
//!
//! Each kind is swept by itself, one object at a time, so that a slow script holds up only its own kind.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use trimtab_schemas::stored::Collection;
use trimtab_schemas::{Effect, ErrorCode, EventKind, Object, ObjectKey, Result, WatchOptions};

use super::edit::{self, Edit};
use super::interpreters::{of_kind, versions};
use super::scripts::timed_out;
use crate::commit::command::Admission;
use crate::core::{Core, shut_down};
use crate::daemon::election::Term;
use crate::snapshot::Snapshot;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// An `apiVersion` and a `kind`.
type Kind = (String, String);

#[derive(Default)]
struct Due {
    outdated: Vec<ObjectKey>,
    timed_out: Vec<ObjectKey>,
}

fn survey(snapshot: &Snapshot, retry: bool) -> BTreeMap<Kind, Due> {
    let objects: Vec<&Object> = snapshot.all::<Object>(Collection::Object).map(|object| &**object).collect();
    let mut all = BTreeMap::new();
    for same in objects.chunk_by(|a, b| (a.key.api_version(), a.key.kind()) == (b.key.api_version(), b.key.kind())) {
        let (api_version, kind) = (same[0].key.api_version(), same[0].key.kind());
        let (current, mut due) = (versions(&of_kind(snapshot, api_version, kind)), Due::default());
        for object in same {
            if object.interpreted_by != current {
                due.outdated.push(object.key.clone());
            } else if retry && timed_out(object) {
                due.timed_out.push(object.key.clone());
            }
        }
        if !(due.outdated.is_empty() && due.timed_out.is_empty()) {
            all.insert((api_version.to_owned(), kind.to_owned()), due);
        }
    }
    all
}

async fn surveyed(core: &Core, retry: bool) -> Result<BTreeMap<Kind, Due>> {
    let snapshot = core.current().await?;
    core.off_thread(move || survey(&snapshot, retry)).await
}

/// How many objects changed, and how many could not be written. Retrying ends at the first that times out again.
async fn sweep(core: &Core, admission: &Admission, mut due: Due, term: Option<&Term>) -> Result<(u64, u64)> {
    fastrand::shuffle(&mut due.timed_out);
    let (mut changed, mut failed) = (0, 0);
    for (position, key) in due.outdated.iter().chain(&due.timed_out).enumerate() {
        let _place = core.scripting.background.acquire().await;
        match edit::run(core, admission, key, Edit::Refresh, term).await {
            Ok(applied) => {
                changed += u64::from(applied.effect != Effect::Unchanged);
                if position >= due.outdated.len() && timed_out(&applied.record) {
                    break;
                }
            }
            Err(error) if error.code() == ErrorCode::Unavailable => return Err(error.with_unknown_outcome(true)),
            Err(error) => failed += u64::from(error.code() != ErrorCode::NotFound),
        }
    }
    Ok((changed, failed))
}

/// One pass. Says how many objects it changed, or would.
pub(crate) async fn catch_up_with_scripts(core: &Core, dry_run: bool, skipped: &mut u64) -> Result<u64> {
    let kinds = surveyed(core, !dry_run).await?.into_values();
    if dry_run {
        return Ok(kinds.map(|due| due.outdated.len() as u64).sum());
    }
    let (admission, mut total) = (core.admit()?, 0);
    for swept in join_all(kinds.map(|due| sweep(core, &admission, due, None))).await {
        let (changed, failed) = swept?;
        total += changed;
        *skipped += failed;
    }
    Ok(total)
}

pub(crate) async fn follow_scripts(core: &Core, term: &Term) -> Infallible {
    loop {
        let Err(error) = follow(core, term).await;
        tracing::debug!(%error, "running changed scripts was interrupted, and starts again");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn follow(core: &Core, term: &Term) -> Result<Infallible> {
    let triggers = [EventKind::InterpreterCreated, EventKind::InterpreterChanged, EventKind::InterpreterRemoved];
    let mut events = core.watch(WatchOptions::new().kinds(triggers)).await?;
    let (admission, interval) = (&Core::admit_own(), core.settings.timing.pass_interval);
    let mut timer = tokio::time::interval(interval);
    timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut sweeps, mut busy, mut passed_over) =
        (FuturesUnordered::new(), HashSet::<Kind>::new(), HashSet::<Kind>::new());
    loop {
        let retry = tokio::select! {
            _ = timer.tick() => true,
            event = events.next() => event.ok_or_else(shut_down)?.map(|_| false)?,
            Some((kind, swept)) = sweeps.next() => {
                Result::<(u64, u64)>::map(swept, drop)?;
                busy.remove(&kind);
                if !passed_over.remove(&kind) {
                    continue;
                }
                false
            }
        };
        for (kind, due) in surveyed(core, retry).await? {
            if busy.insert(kind.clone()) {
                sweeps.push(async move { (kind, sweep(core, admission, due, Some(term)).await) });
            } else {
                passed_over.insert(kind);
            }
        }
    }
}
