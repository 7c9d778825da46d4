//! The store's own routes: writing one, and what rollouts do to them.

use std::sync::Arc;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{
    Applied, DesiredLrp, Error, ErrorCode, Precondition, Result, Rollout, Route, RouteEdit, RouteRef, ScaledBy,
};

use super::called;
use crate::lrp::rules::routers;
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
        store(tx, Some(&old), new);
    }
}

fn store(tx: &mut Tx<'_>, old: Option<&Route>, new: Route) -> Applied<Route> {
    let dropped = old.into_iter().flat_map(Route::processes).filter(|guid| new.processes().all(|kept| kept != *guid));
    dropped.for_each(|guid| routers::note_unrouted(tx, guid));
    tx.put_version(new.key(), old, new)
}

/// Without `take_note` this only deletes, and so works on a full database.
pub(in crate::traffic) fn delete(
    tx: &mut Tx<'_>,
    key: &Key,
    precondition: Precondition,
    take_note: bool,
) -> Result<bool> {
    let old = tx.get::<Route>(key).ok().flatten().filter(|_| take_note);
    old.iter().flat_map(|old| old.processes()).for_each(|guid| routers::note_unrouted(tx, guid));
    tx.delete_if::<Route>(key, precondition, &called(key))
}

/// A service whose own process a rollout has retired stands for the same successor on every route.
fn inherit_hashes(snapshot: &Snapshot, old: Option<&Route>, new: &mut Route) {
    let unnamed = new.backends().map(|backend| &backend.name).filter(|service| !new.hashes.contains_key(*service));
    let successor = |service: &String| {
        let key = Key::Desired(service.as_str().into());
        let is_new_here = old.is_none_or(|old| old.backends().all(|backend| backend.name != *service));
        let is_retired =
            |own: &Arc<DesiredLrp>| own.instances == 0 || (is_new_here && own.scaled_by == Some(ScaledBy::Rollout));
        snapshot.get::<DesiredLrp>(&key).ok()?.is_none_or(is_retired).then_some(())?;
        let others = snapshot.referrers(key, Collection::Route).filter_map(|key| snapshot.get::<Route>(&key).ok()?);
        let others = others.filter(|other| other.to.name == *service && other.hashes.contains_key(service));
        let nearest = others.max_by_key(|other| (other.namespace == new.namespace, other.owner.is_some()))?;
        Some((service.clone(), nearest.process_of(service).to_owned()))
    };
    let inherited = Vec::from_iter(unnamed.filter_map(successor));
    new.hashes.extend(inherited);
}

/// Lets go of the routes that the rollout at `owner` has, apart from those to be `kept`.
pub(in crate::traffic) fn release(tx: &mut Tx<'_>, owner: &Key, kept: &[RouteRef]) {
    let snapshot = tx.unguarded();
    for key in snapshot.referrers(owner.clone(), Collection::Route) {
        if let Ok(Some(old)) = tx.get::<Route>(&key)
            && kept.iter().all(|name| name.key() != key)
        {
            store(tx, Some(&old), old.released());
        }
    }
}

/// A rollout with steps keeps its split, so that applying a route again moves no traffic.
pub(in crate::traffic) fn put(tx: &mut Tx<'_>, given: &Route, precondition: Precondition) -> Result<Applied<Route>> {
    let key = given.key();
    let old = precondition.admit(tx.get::<Route>(&key), called(&key))?;
    let mut new = given.applied_over(old.as_deref());
    if new.owner.is_none() {
        inherit_hashes(tx.unguarded(), old.as_deref(), &mut new);
    }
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
    Ok(store(tx, old.as_deref(), new))
}
