//! Runs changed scripts on the objects that older ones were run on, and on those that were written without scripts.
//!
//! Each kind has a pass of its own, one object at a time, so that a slow script holds up only its own kind.

use futures_util::future::try_join_all;
use trimtab_engine::controller::{Controller, Outcome, Spec, Triggers, Work, Workers};
use trimtab_engine::election::{Duty, FirstRelease};
use trimtab_engine::reconcile::Counts;
use trimtab_engine::{Blueprint, Core, Snapshot};
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{Change, Effect, Error, ErrorCode, EventKind, ObjectKey, Result, Timing};

use super::edit::{self, Edit};
use super::interpreters::{of_kind, versions};
use super::scan::{self, KeyFilter};
use super::scripts::timed_out;
use super::{ObjectFamily, ObjectIndex};

pub(crate) const SCRIPTS_DUTY: &str = "scripts";
const HAS_LUA: bool = cfg!(feature = "lua");

pub(super) fn add_to(blueprint: &mut Blueprint, timing: &Timing) {
    let duty = Duty::built_in(SCRIPTS_DUTY).able(HAS_LUA).first_release(FirstRelease::MayDo);
    let triggers = [Collection::Interpreter.events(), &[EventKind::ObjectCreated, EventKind::ObjectChanged]].concat();
    // The pool's permits bound how many scripts run.
    let workers = Workers { in_all: usize::MAX, for_rechecks: usize::MAX };
    blueprint.controller(
        Refresher,
        Spec::new(SCRIPTS_DUTY, duty, timing.pass_interval).triggers(&triggers).workers(workers),
    );
}

/// An `apiVersion` and a `kind`.
type Target = (String, String);

fn target((api_version, kind): (&str, &str)) -> Target {
    (api_version.to_owned(), kind.to_owned())
}

pub(crate) struct Refresher;

impl Controller for Refresher {
    type Key = Target;
    type Report = Counts;

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Target>) {
        match change {
            Change::InterpreterCreated { after: one, .. } | Change::InterpreterRemoved { before: one, .. } => {
                triggers.now([target(one.target())])
            }
            Change::InterpreterChanged { before, after, .. } => {
                triggers.now([target(before.target()), target(after.target())])
            }
            Change::ObjectCreated { after, .. } | Change::ObjectChanged { after, .. } => {
                let (api_version, kind) = (after.key.api_version(), after.key.kind());
                let is_outdated = after.interpreted_by != versions(&of_kind(snapshot, api_version, kind));
                triggers.now(is_outdated.then(|| target((api_version, kind))));
            }
            Change::Corrupt { key, .. } if Key::parse(key).is_in(Collection::Interpreter) => {
                triggers.now(all_targets(snapshot))
            }
            _ => {}
        }
    }

    async fn run(&self, core: &Core, work: Work<Target>) -> Result<Outcome<Self>> {
        let (mode, targets) = match work {
            Work::Keys(targets) => (Mode::Outdated, targets),
            Work::Recheck(target) => (Mode::AlsoTimedOut, vec![target]),
            _ if !HAS_LUA => return Ok(Outcome::default()),
            Work::Resync => return Ok(Outcome::recheck(all_targets(&*core.current().await?))),
            Work::Requested => (Mode::AlsoTimedOut, all_targets(&*core.current().await?)),
            Work::DryRun => (Mode::OnlyCount, all_targets(&*core.current().await?)),
        };
        let (mut outcome, passes) =
            (Outcome::<Self>::default(), targets.iter().map(|target| refresh(core, target.clone(), mode)));
        for (target, (changed, errors)) in targets.iter().zip(try_join_all(passes).await?) {
            outcome.report.changed += changed;
            outcome.report.failed += errors.len() as u64;
            outcome.failures.extend(errors.into_iter().map(|error| (target.clone(), error)));
        }
        Ok(outcome)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Outdated,
    AlsoTimedOut,
    OnlyCount,
}

fn all_targets(snapshot: &Snapshot) -> Vec<Target> {
    let firsts = scan::types(snapshot, Key::Identity).filter_map(|(_, key)| ObjectKey::of_stored(key));
    firsts.map(|key| target((key.api_version(), key.kind()))).collect()
}

/// A kind's objects that lack its current scripts' answers, and those of the rest on which a script timed out.
fn plan(snapshot: &Snapshot, (api_version, kind): &Target) -> (Vec<ObjectKey>, Vec<ObjectKey>) {
    let current = versions(&of_kind(snapshot, api_version, kind));
    let filter = KeyFilter { api_version: Some(api_version), kind: Some(kind), ..KeyFilter::default() };
    let (mut outdated, mut slow) = (Vec::new(), Vec::new());
    for (key, _) in filter.scan(snapshot, Key::Identity).filter(|(_, entry)| !entry.is_unreadable()) {
        let interpreted = snapshot.index::<ObjectIndex>().interpreted(key);
        if !interpreted.is_by(&current) {
            outdated.extend(ObjectKey::of_stored(key));
        } else if interpreted.has_timed_out {
            slow.extend(ObjectKey::of_stored(key));
        }
    }
    (outdated, slow)
}

/// How many objects changed, and why others could not be written. Retrying ends at the first that times out again.
async fn refresh(core: &Core, target: Target, mode: Mode) -> Result<(u64, Vec<Error>)> {
    let (outdated, mut slow) =
        core.off_thread(core.current().await?, move |world| plan(world.snapshot, &target)).await?;
    match mode {
        Mode::OnlyCount => return Ok((outdated.len() as u64, Vec::new())),
        Mode::Outdated => slow.clear(),
        Mode::AlsoTimedOut => fastrand::shuffle(&mut slow),
    }
    let (permit, mut changed, mut errors) = (core.admit()?, 0, Vec::new());
    for (position, key) in outdated.iter().chain(&slow).enumerate() {
        let _turn = core.controller::<ObjectFamily>().scripting.background.acquire().await;
        match edit::run(core, &permit, key, Edit::Refresh).await {
            Ok(applied) => {
                changed += u64::from(applied.effect != Effect::Unchanged);
                if position >= outdated.len() && timed_out(&applied.record) {
                    break;
                }
            }
            Err(error) if error.code() == ErrorCode::Unavailable => return Err(error.with_unknown_outcome(true)),
            Err(error) => errors.extend((error.code() != ErrorCode::NotFound).then_some(error)),
        }
    }
    Ok((changed, errors))
}
