//! What callers do to rollouts.

use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::check::is_id;
use trimtab_schemas::stored::Key;
use trimtab_schemas::{
    Applied, Error, ErrorCode, Precondition, Result, Rollout, RolloutPhase, RolloutStatus, Route, RouteEdit, Step,
    Verdict,
};

use super::{called, plan, routes, sizes, steps};
use crate::traffic::Writes;
use crate::traffic::endpoints::serving;

fn conflict(rollout: &Rollout, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::Conflict, format!("the rollout {rollout} {why}"))
}

fn stored(tx: &mut Tx<'_>, key: &Key) -> Result<Arc<Rollout>> {
    tx.get::<Rollout>(key)?.ok_or_else(|| Error::not_found(called(key)))
}

/// Also gives the record that was replaced.
pub(in crate::traffic) fn put(
    tx: &mut Tx<'_>,
    given: &Rollout,
    precondition: Precondition,
) -> Result<(Applied<Rollout>, Option<Arc<Rollout>>)> {
    let key = given.key();
    let old = precondition.admit(tx.get::<Rollout>(&key), called(&key))?;
    let mut new = given.as_given();
    let is_changed = old.as_ref().is_none_or(|old| old.as_given() != new);
    new.status = old.as_ref().map(|old| old.status.clone()).unwrap_or_default();
    match old.as_deref().filter(|old| !old.is_manual()) {
        Some(old) if new.is_manual() => {
            new.stable_process
                .iter()
                .try_for_each(|named| must_not_strand(tx, &old.status.split.stable_process, named))?;
            sizes::release(tx, old);
            new.status = RolloutStatus::default();
            new.status.split = old.status.split.clone();
        }
        Some(old) => carry_on(old, &mut new)?,
        None if new.is_manual() => {
            if let (Some(route), Some(named)) = (first_route(tx, &new), &new.stable_process) {
                must_not_strand(tx, route.process_of(&new.stable_service), named)?;
            }
        }
        None => start(tx, &mut new)?,
    }
    if !new.is_manual() {
        try_routes(tx, &new)?;
        if is_changed {
            plan::ask_routers(&mut new);
        }
    }
    routes::release(tx, &key, &new.store_routes());
    Ok((plan::save(tx, old.as_deref(), new), old))
}

fn first_route(tx: &mut Tx<'_>, rollout: &Rollout) -> Option<Arc<Route>> {
    tx.get::<Route>(&rollout.store_routes().first()?.key()).ok()?
}

fn start(tx: &mut Tx<'_>, new: &mut Rollout) -> Result<()> {
    let route = first_route(tx, new);
    let by_route = route.as_ref().map(|route| route.process_of(&new.stable_service)).filter(|guid| is_id(guid, false));
    let stable = new.stable_process.as_deref().or(by_route).unwrap_or(&new.stable_service).to_owned();
    if let Some(present) = by_route {
        must_not_strand(tx, present, &stable)?;
    }
    // What the canary carries already must not go to a stable service that cannot take it.
    let carried = route.as_ref().map_or(new.status.split.weight, |route| {
        let is_canary = |name: &str| name == new.canary_service && route.process_of(name) == new.new_process();
        route.backends().find(|backend| is_canary(&backend.name)).map_or(0, |backend| backend.weight)
    });
    new.status = RolloutStatus::default();
    new.status.split.weight = carried.clamp(0, new.max_weight);
    (new.status.split.stable_process, new.status.split.canary_process) = (stable, new.new_process().to_owned());
    steps::go_to(new, 0);
    Ok(())
}

/// A manifest goes on naming its first stable process long after that has been retired.
fn must_not_strand(tx: &Tx<'_>, present: &str, named: &str) -> Result<()> {
    let serves = |guid: &str| serving(tx.unguarded(), &guid.into()).next().is_some();
    if serves(present) && !serves(named) {
        let cause = format!("names {named}, which runs nothing, while {present} serves; name that, or leave it out");
        return Err(Error::invalid("stable_process", cause).with_code(ErrorCode::Conflict));
    }
    Ok(())
}

fn carry_on(old: &Rollout, new: &mut Rollout) -> Result<()> {
    let stable = &old.status.split.stable_process;
    let is_moved = new.stable_process != old.stable_process && new.stable_process.iter().any(|named| named != stable);
    if is_moved || new.stable_service != old.stable_service {
        let service = &old.stable_service;
        return Err(conflict(
            old,
            format_args!("has the stable service {service}, for {stable}; delete it to change either"),
        ));
    }
    let is_new_version = new.new_process() != old.new_process();
    if is_new_version && old.status.sizes.len() >= 2 * sizes::OWNED_MAX {
        return Err(conflict(old, "has too many versions still retiring; try again when they have gone"));
    }
    if is_new_version || (new.steps != old.steps && !old.is_finished()) {
        steps::go_to(new, 0);
    }
    Ok(())
}

/// Finds now what would stop the rollout at a later step.
fn try_routes(tx: &mut Tx<'_>, rollout: &Rollout) -> Result<()> {
    routes::edit(tx, rollout, &[RouteEdit::Weight(1, Vec::new())])?;
    for (position, step) in rollout.steps.iter().enumerate() {
        if let Some(judged) = step.judgement().filter(|judged| !judged.destinations.is_empty()) {
            let weight = steps::latest_weight(&rollout.steps[..position]);
            routes::edit(tx, rollout, &[RouteEdit::Weight(weight, judged.destinations.clone())])?;
        }
    }
    Ok(())
}

/// Without `let_go` this only deletes, and so works on a full database. Also gives the record, if it was readable.
pub(in crate::traffic) fn delete(
    tx: &mut Tx<'_>,
    key: &Key,
    precondition: Precondition,
    let_go: bool,
) -> Result<(bool, Option<Arc<Rollout>>)> {
    let old = tx.get::<Rollout>(key).ok().flatten();
    let existed = tx.delete_if::<Rollout>(key, precondition, &called(key))?;
    if let_go {
        routes::release(tx, key, &[]);
        old.iter().for_each(|old| sizes::release(tx, old));
    }
    Ok((existed, old))
}

pub(in crate::traffic) fn must_be_manual(rollout: &Rollout) -> Result<()> {
    if rollout.is_manual() { Ok(()) } else { Err(conflict(rollout, "has steps, which set its weight and rules")) }
}

/// Edits all of a rollout's routes at once. If it is stored, its status notes the edits, and it is returned.
pub(in crate::traffic) fn edit_by_hand(
    tx: &mut Tx<'_>,
    rollout: &Rollout,
    edits: &[RouteEdit],
) -> Result<Option<Applied<Rollout>>> {
    let old = tx.get::<Rollout>(&rollout.key())?;
    old.as_deref().map_or(Ok(()), must_be_manual)?;
    let edited = routes::edit(tx, rollout, edits)?;
    routes::write(tx, edited);
    let Some(old) = old else { return Ok(None) };
    let mut new = (*old).clone();
    let RolloutStatus { split, waiting, .. } = &mut new.status;
    for edit in edits.iter().cloned() {
        match edit {
            RouteEdit::Weight(weight, extras) => (split.weight, split.extras, *waiting) = (weight, extras, None),
            RouteEdit::Hashes { canary, stable, .. } => {
                split.canary_process = canary.unwrap_or_else(|| split.canary_process.clone());
                split.stable_process = stable.unwrap_or_else(|| split.stable_process.clone());
            }
            RouteEdit::Rule(rule) => rule.set_in(&mut split.rules, &rollout.managed_routes),
            RouteEdit::Rules(rules) => split.rules = rules,
            RouteEdit::Own => {}
        }
    }
    Ok(Some(tx.put_version(new.key(), Some(&*old), new)))
}

/// What a person or a judge tells a rollout with steps.
#[derive(Clone)]
pub(in crate::traffic) enum Order {
    /// With a `step`, only if the rollout is at that one.
    Promote {
        full: bool,
        step: Option<u32>,
    },
    Undo,
    Abort,
    Retry,
    Judge(Verdict),
}

/// Promotes the version that was stable before, with no steps between.
fn go_back(tx: &mut Tx<'_>, rollout: &mut Rollout) -> Result<()> {
    let previous = rollout.status.previous_process.clone();
    let previous = previous.ok_or_else(|| conflict(rollout, "knows no earlier version; name one as canary_process"))?;
    if sizes::count_of(tx, &previous).is_none() {
        return Err(conflict(rollout, format_args!("cannot go back to {previous}, which has been deleted")));
    }
    rollout.canary_process = Some(previous);
    steps::go_to(rollout, 0);
    rollout.status.phase = RolloutPhase::Promoting;
    Ok(())
}

pub(in crate::traffic) fn obey(tx: &mut Tx<'_>, key: &Key, order: &Order) -> Result<Applied<Rollout>> {
    use RolloutPhase::{Aborted, Manual, Paused, Promoted, Promoting};
    let old = stored(tx, key)?;
    let (mut new, status) = ((*old).clone(), &old.status);
    let is_pause = matches!(steps::current(&old), Some(Step::Pause(_)));
    let is_judged = steps::current(&old).is_some_and(|step| step.judgement().is_some());
    match (order, status.phase) {
        (_, Manual) => return Err(conflict(&old, "has no steps")),
        (Order::Promote { step: Some(step), .. }, phase) if *step != status.step => {
            return Err(conflict(&old, format_args!("is not at step {step}: it is {phase} at step {}", status.step)));
        }
        (Order::Promote { .. }, Promoting | Promoted) | (Order::Abort | Order::Undo, Aborted) => {}
        (Order::Undo, Promoted) => go_back(tx, &mut new)?,
        (Order::Undo, _) => steps::abort(&mut new, "it was undone"),
        (Order::Promote { .. }, Aborted) => return Err(conflict(&old, "is aborted; retry it first")),
        // The step stays, so that the weight meanwhile is one that the canary has carried.
        (Order::Promote { full: true, .. }, _) => (new.status.phase, new.status.deadline) = (Promoting, None),
        (Order::Promote { .. }, phase) if (phase == Paused && is_pause) || is_judged => steps::go_on(&mut new),
        (Order::Promote { .. }, _) => {
            let waiting = status.waiting.as_deref().unwrap_or("its step");
            return Err(conflict(&old, format_args!("is not paused ({waiting}); a full promotion skips the steps")));
        }
        (Order::Abort, Promoted) => {
            return Err(conflict(&old, "is promoted; to go back, undo it"));
        }
        (Order::Abort, _) => steps::abort(&mut new, "on request"),
        (Order::Retry, Aborted) => steps::go_to(&mut new, 0),
        (Order::Retry, phase) => return Err(conflict(&old, format_args!("is {phase}, not Aborted"))),
        (Order::Judge(verdict), _) => {
            let is_meant = verdict.step.is_none_or(|step| step == status.step)
                && verdict.canary_process.iter().all(|process| *process == status.split.canary_process);
            if old.is_finished() {
                return Err(conflict(&old, format_args!("is {}, and takes no verdict", status.phase)));
            } else if !is_judged || !is_meant {
                let (phase, step, canary) = (status.phase, status.step, &status.split.canary_process);
                return Err(conflict(
                    &old,
                    format_args!("waits for no such verdict: {canary} is {phase} at step {step}"),
                ));
            } else if verdict.passed {
                steps::go_on(&mut new);
            } else {
                steps::abort(&mut new, verdict.reason.as_deref().unwrap_or("a verdict failed it"));
            }
        }
    }
    Ok(plan::save(tx, Some(&old), new))
}

/// Notes how a router answered when it was `driven`, unless the rollout has asked something else of it since.
pub(in crate::traffic) fn note_answer(
    tx: &mut Tx<'_>,
    driven: &Rollout,
    router: &str,
    fault: Option<Error>,
) -> Result<()> {
    let is_same = |old: &Arc<Rollout>| old.status.split == driven.status.split && old.as_given() == driven.as_given();
    if let Some(old) = tx.get::<Rollout>(&driven.key())?.filter(is_same) {
        let mut new = (*old).clone();
        new.status.unverified.remove(router);
        new.status.unverified.extend(fault.map(|error| (router.to_owned(), Some(error))));
        plan::save(tx, Some(&old), new);
    }
    Ok(())
}
