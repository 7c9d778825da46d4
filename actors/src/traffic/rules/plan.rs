//! Takes a rollout as far as it can go, and stores it with its routes and its processes' counts.

use std::time::Duration;

use trimtab_engine::{Tx, World};
use trimtab_schemas::{Applied, Object, Publication, Rollout, STORE_ROUTER, Split, Timestamp};

use super::steps::{self, Seen};
use super::{routes, sizes};
use crate::lrp::rules::routers;
use crate::traffic::Writes;

/// The rest follow in later writes, which leaves room for the routes.
const BLIND_PER_WRITE_MAX: usize = 8;

fn look(tx: &mut Tx<'_>, rollout: &Rollout) -> Seen {
    let judge = steps::current(rollout).and_then(|step| step.judgement()?.object.as_ref());
    let (world, unfetched) = (tx.unguarded_world(), rollout.status.unfetched);
    let behind = unfetched.into_iter().flat_map(|it| routers::behind(world.snapshot, it.revision.unwrap_or(u64::MAX)));
    Seen {
        newest: sizes::observe(tx, rollout, rollout.new_process()),
        behind: behind.map(|router| router.name.clone()).collect(),
        is_blind: unfetched.is_some_and(|it| routers::patience_ends(world, it.since) <= world.now),
        in_touch_since: world.in_touch_since,
        stable: sizes::observe(tx, rollout, &rollout.status.split.stable_process),
        canary: sizes::observe(tx, rollout, &rollout.status.split.canary_process),
        health: judge.and_then(|judge| Some(tx.get::<Object>(&judge.stored()).ok()??.health)),
        now: tx.now(),
    }
}

/// Has every router but the store confirm the split anew.
pub(super) fn ask_routers(rollout: &mut Rollout) {
    rollout.status.unverified = rollout.routers.keys().map(|key| (key.clone(), None)).collect();
}

/// Has the rollout wait for the named routers to fetch what this write changes.
fn publish(tx: &Tx<'_>, rollout: &mut Rollout) {
    if !rollout.routes.is_empty() && routers::any_is_named(tx.unguarded()) {
        let mut publication = Publication::default();
        publication.since = rollout.status.unfetched.map_or(tx.now(), |earlier| earlier.since);
        rollout.status.unfetched = Some(publication);
    }
}

/// Ends that wait once every router has fetched, and gives up on those that have had their time.
fn follow_publication(tx: &mut Tx<'_>, rollout: &mut Rollout) {
    let (world, key) = (tx.unguarded_world(), rollout.key());
    let Some(publication) = &mut rollout.status.unfetched else { return };
    let revision = *publication.revision.get_or_insert(world.snapshot.revision_of(&key));
    let mut behind = routers::behind(world.snapshot, revision).peekable();
    if behind.peek().is_none() {
        rollout.status.unfetched = None;
        if routers::any_is_named(world.snapshot) {
            sizes::retire_soon(tx, rollout);
        }
    } else if routers::patience_ends(world, publication.since) <= world.now {
        let unmarked = behind.filter(|router| router.blind_since.is_none()).take(BLIND_PER_WRITE_MAX);
        unmarked.for_each(|router| routers::give_up_on(tx, &router.name, revision));
    }
}

/// When the rollout must be looked at again, even if nothing changes.
pub(in crate::traffic) fn next_look(world: World<'_>, rollout: &Rollout) -> Option<Timestamp> {
    let status = &rollout.status;
    let progress = status.short_since.zip(rollout.progress_deadline_ms);
    let progress = progress.map(|(since, limit)| since.max(world.in_touch_since).plus(Duration::from_millis(limit)));
    let patience = status.unfetched.map(|publication| routers::patience_ends(world, publication.since));
    let retirements = status.sizes.values().filter_map(|size| size.retire_at);
    retirements.chain(status.deadline).chain(progress).chain(patience).filter(|due| *due > world.now).min()
}

fn plan(tx: &mut Tx<'_>, rollout: &mut Rollout) {
    follow_publication(tx, rollout);
    let first_count = || sizes::count_of(tx, &rollout.status.split.stable_process).map(|count| count.max(1));
    rollout.status.instances = rollout.instances.or(rollout.status.instances).or_else(first_count);
    let mut asked: Split = rollout.status.split.clone();
    // Every move is forwards, so this ends.
    loop {
        let mut seen = look(tx, rollout);
        rollout.status.split = steps::split(rollout, &seen);
        if rollout.status.split != asked {
            asked = rollout.status.split.clone();
            ask_routers(rollout);
            publish(tx, rollout);
            seen = look(tx, rollout);
        }
        let (followers, fault) = routes::following(tx, rollout);
        rollout.status.unverified.remove(STORE_ROUTER);
        rollout.status.unverified.extend(fault.map(|error| (STORE_ROUTER.to_owned(), Some(error))));
        if let Err(waiting) = steps::advance(rollout, &seen) {
            rollout.status.waiting = waiting;
            routes::write(tx, followers);
            let retiring = |rollout: &Rollout| {
                let sizes = rollout.status.sizes.iter().filter(|(_, size)| size.retire_at.is_some());
                Vec::from_iter(sizes.map(|(guid, size)| (guid.clone(), size.instances)))
            };
            let before = retiring(rollout);
            sizes::resize(tx, rollout);
            if retiring(rollout).iter().any(|size| !before.contains(size)) {
                publish(tx, rollout);
            }
            return;
        }
    }
}

/// A rollout at rest is not written, and neither is anything else.
pub(in crate::traffic) fn save(tx: &mut Tx<'_>, old: Option<&Rollout>, mut new: Rollout) -> Applied<Rollout> {
    if !new.is_manual() {
        plan(tx, &mut new);
    }
    tx.put_version(new.key(), old, new)
}
