//! The counts of a rollout's processes. They grow at once, and shrink some time after their traffic has left.

use std::collections::BTreeMap;
use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{ActualState, DesiredLrp, ProcessSize, Result, Rollout, Route, RouteRef, ScaledBy};

use super::steps::{self, Observed};
use crate::lrp::rules::routers;
use crate::lrp::rules::scaler::Scaler;
use crate::reads::Reads;
use crate::traffic::endpoints::serving;

/// Retired versions stay owned at 0, so that applying an old manifest does not start them. Beyond this many, they go.
pub(super) const OWNED_MAX: usize = 8;

fn scaler(rollout: &Rollout) -> Scaler {
    Scaler { by: ScaledBy::Rollout, key: rollout.to_string() }
}

pub(super) fn count_of(tx: &mut Tx<'_>, guid: &str) -> Option<u32> {
    Some(tx.get::<DesiredLrp>(&Key::Desired(guid.into())).ok()??.instances)
}

fn scalable(tx: &mut Tx<'_>, rollout: &Rollout, guid: &str) -> Result<Arc<DesiredLrp>, String> {
    let process = scaler(rollout).find(tx, guid)?;
    if process.game_server.is_some() || process.gang.is_some() {
        return Err(format!("{guid} is a fleet or a gang, which a rollout cannot scale"));
    }
    Ok(process)
}

/// Its instances are not guarded, as there may be many: one that changes has the rollout looked at again.
pub(super) fn observe(tx: &mut Tx<'_>, rollout: &Rollout, guid: &str) -> Observed {
    let (snapshot, id) = (tx.unguarded(), Id::from(guid));
    let mut serving = Vec::from_iter(serving(snapshot, &id).map(|record| record.index));
    serving.dedup();
    let trouble =
        snapshot.each_record(&id, 0).filter(|record| record.state != ActualState::Running).find_map(|record| {
            let crash = record.crash_reason.as_ref().map(|reason| format!("one {reason}"));
            crash.or_else(|| Some(format!("one cannot be placed: {}", record.placement_error.as_ref()?)))
        });
    Observed { serving, obstacle: scalable(tx, rollout, guid).err(), trouble }
}

/// A route that the rollout does not steer, and that sends requests to the process. Only a full pass sees it change.
fn other_user(tx: &Tx<'_>, rollout: &Rollout, guid: &str) -> Option<Arc<Route>> {
    let steered: Vec<Key> = rollout.store_routes().iter().map(RouteRef::key).collect();
    routers::routes_to(tx.unguarded(), guid).find(|route| !steered.contains(&route.key())).cloned()
}

/// With only named routers, what has left the routes can stop soon after each has fetched that.
pub(super) fn retire_soon(tx: &Tx<'_>, rollout: &mut Rollout) {
    let soon = tx.now().plus(routers::reload_time(tx.timing()));
    for due in rollout.status.sizes.values_mut().filter_map(|size| size.retire_at.as_mut()) {
        *due = if rollout.routers.is_empty() { soon } else { soon.max(*due) };
    }
}

pub(super) fn resize(tx: &mut Tx<'_>, rollout: &mut Rollout) {
    let (aim, status, now) = (steps::aim(rollout), &rollout.status, tx.now());
    let may_shrink = status.unverified.is_empty() && status.split.weight <= aim.weight;
    let mut wanted: BTreeMap<&String, u32> = status.sizes.keys().map(|guid| (guid, 0)).collect();
    let (newest, successor_size) = (rollout.new_process().to_owned(), steps::successor_size(rollout));
    let in_use = [(&status.split.canary_process, aim.size), (&status.split.stable_process, steps::count(rollout))];
    let in_use = Vec::from_iter((successor_size > 0).then_some((&newest, successor_size)).into_iter().chain(in_use));
    wanted.extend(in_use.iter().copied());

    let (mut sizes, mut spare) = (BTreeMap::new(), wanted.len().saturating_sub(OWNED_MAX));
    let mut in_the_way = None;
    for (guid, want) in wanted {
        let Ok(has) = scalable(tx, rollout, guid).map(|process| process.instances) else { continue };
        if spare > 0 && has == 0 && in_use.iter().all(|(used, _)| *used != guid) {
            spare -= 1;
            scaler(rollout).release(tx, guid);
            continue;
        }
        let retire_at = status.sizes.get(guid).filter(|size| size.instances == want).and_then(|size| size.retire_at);
        let user = (want == 0 && has > 0).then(|| other_user(tx, rollout, guid)).flatten();
        let mut size = ProcessSize::default();
        (size.instances, size.retire_at) = match retire_at {
            _ if want >= has => (want, None),
            _ if !may_shrink || user.is_some() => (has, None),
            Some(due) => (want, Some(due).filter(|due| *due > now || status.unfetched.is_some())),
            None => (want, Some(now.plus(tx.timing().retire_delay))),
        };
        in_the_way =
            in_the_way.or(user.map(|route| format!("{guid} is kept, since the route {route} still goes to it")));
        let count = if size.retire_at.is_some() { has } else { size.instances };
        if scaler(rollout).set(tx, guid, count.into()).is_ok() {
            sizes.insert(guid.clone(), size);
        }
    }
    rollout.status.sizes = sizes;
    rollout.status.waiting = rollout.status.waiting.take().or(in_the_way);
}

/// Gives the counts back to the user, as they stand.
pub(super) fn release(tx: &mut Tx<'_>, rollout: &Rollout) {
    rollout.status.sizes.keys().for_each(|guid| scaler(rollout).release(tx, guid));
}

/// Gives a count back to the user if the rollout that owns it is gone, or no longer has the process.
pub(in crate::traffic) fn free_if_forsaken(tx: &mut Tx<'_>, guid: &Id) -> Result<()> {
    if let Some(owner) = Scaler::of(tx, guid, ScaledBy::Rollout)?
        && let Some(key) = Rollout::key_of(&owner.key)
        && tx.get::<Rollout>(&key)?.is_none_or(|rollout| !rollout.status.sizes.contains_key(&**guid))
    {
        owner.release(tx, guid);
    }
    Ok(())
}
