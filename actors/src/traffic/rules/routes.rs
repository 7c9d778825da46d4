//! The store's own routes: writing one, and what rollouts do to them.

use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{Applied, Error, ErrorCode, Precondition, Result, Rollout, Route, RouteEdit, RouteRef};

use super::called;
use crate::traffic::Writes;

/// Routes as they are, and as they are to be.
pub(in crate::traffic) type Edited = Vec<(Arc<Route>, Route)>;

fn edit_one(tx: &mut Tx<'_>, rollout: &Rollout, name: &RouteRef, edits: &[RouteEdit]) -> Result<(Arc<Route>, Route)> {
    let old = tx.get::<Route>(&name.key())?.ok_or_else(|| name.not_found())?;
    old.edited(rollout, edits).map(|new| (old, new))
}

/// Works out the edits for all of a rollout's routes, or fails. It writes nothing.
pub(in crate::traffic) fn edit(tx: &mut Tx<'_>, rollout: &Rollout, edits: &[RouteEdit]) -> Result<Edited> {
    rollout.store_routes().iter().map(|name| edit_one(tx, rollout, name, edits)).collect()
}

/// The routes that are to follow a rollout's split, and the first fault.
///
/// A fault stops them all, unless the split only takes traffic off the canary: that must not wait for a repair.
pub(super) fn following(tx: &mut Tx<'_>, rollout: &Rollout) -> (Edited, Option<Error>) {
    let (split, mut edited, mut fault) = (&rollout.status.split, Edited::new(), None);
    let edits = split.edits();
    for name in rollout.store_routes() {
        match edit_one(tx, rollout, &name, &edits) {
            Ok(pair) => edited.push(pair),
            Err(error) if error.code() == ErrorCode::RouteNotFound && rollout.is_finished() => {}
            Err(error) => fault = fault.or(Some(error)),
        }
    }
    let is_retreat = rollout.is_finished() || (split.weight == 0 && split.rules.is_empty() && split.extras.is_empty());
    if fault.is_some() && !is_retreat {
        edited.clear();
    }
    (edited, fault)
}

pub(super) fn write(tx: &mut Tx<'_>, edited: Edited) {
    for (old, new) in edited {
        tx.put_version(new.key(), Some(&*old), new);
    }
}

/// Lets go of the routes that the rollout at `owner` has, apart from those to be `kept`.
pub(in crate::traffic) fn release(tx: &mut Tx<'_>, owner: &Key, kept: &[RouteRef]) {
    let snapshot = tx.unguarded();
    for key in snapshot.referrers(owner.clone(), Collection::Route) {
        if let Ok(Some(old)) = tx.get::<Route>(&key)
            && kept.iter().all(|name| name.key() != key)
        {
            tx.put_version(key, Some(&*old), old.released());
        }
    }
}

/// A rollout with steps keeps its split, so that applying a route again moves no traffic.
pub(in crate::traffic) fn put(tx: &mut Tx<'_>, given: &Route, precondition: Precondition) -> Result<Applied<Route>> {
    let key = given.key();
    let old = precondition.admit(tx.get::<Route>(&key), called(&key))?;
    let mut new = given.applied_over(old.as_deref());
    let claimant = new.owner_key().or_else(|| tx.unguarded().referrers(key.clone(), Collection::Rollout).next());
    match claimant.and_then(|key| tx.get::<Rollout>(&key).ok()?) {
        Some(rollout) if !rollout.is_manual() => match new.edited(&rollout, &rollout.status.split.edits()) {
            Ok(following) => new = following,
            Err(error) if new.owner.is_some() => return Err(error),
            // The rollout's status will say so.
            Err(_) => {}
        },
        Some(rollout) if old.as_ref().is_some_and(|old| !old.backends().eq(new.backends())) => {
            let mut noted = (*rollout).clone();
            noted.status.waiting = Some(format!("a new weight, since the route {new} was written with its own"));
            tx.put_version(rollout.key(), Some(&*rollout), noted);
        }
        _ => {}
    }
    Ok(tx.put_version(key, old.as_deref(), new))
}
