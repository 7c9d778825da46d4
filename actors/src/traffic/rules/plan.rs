//! Takes a rollout as far as it can go, and stores it with its routes and its processes' counts.

use trimtab_engine::Tx;
use trimtab_schemas::{Applied, Object, Rollout, STORE_ROUTER, Split};

use super::steps::{self, Seen};
use super::{routes, sizes};
use crate::traffic::Writes;

fn look(tx: &mut Tx<'_>, rollout: &Rollout) -> Seen {
    let judge = steps::current(rollout).and_then(|step| step.judgement()?.object.as_ref());
    Seen {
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

fn plan(tx: &mut Tx<'_>, rollout: &mut Rollout) {
    let first_count = || sizes::count_of(tx, &rollout.status.split.stable_process).map(|count| count.max(1));
    rollout.status.instances = rollout.instances.or(rollout.status.instances).or_else(first_count);
    let mut asked: Split = rollout.status.split.clone();
    // Every move is forwards, so this ends.
    loop {
        let seen = look(tx, rollout);
        rollout.status.split = steps::split(rollout, &seen);
        if rollout.status.split != asked {
            asked = rollout.status.split.clone();
            ask_routers(rollout);
        }
        let (followers, fault) = routes::following(tx, rollout);
        rollout.status.unverified.remove(STORE_ROUTER);
        rollout.status.unverified.extend(fault.map(|error| (STORE_ROUTER.to_owned(), Some(error))));
        if let Err(waiting) = steps::advance(rollout, &seen) {
            rollout.status.waiting = waiting;
            routes::write(tx, followers);
            return sizes::resize(tx, rollout);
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
