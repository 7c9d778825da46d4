//! The counts of a rollout's processes. They grow at once, and shrink some time after their traffic has left.

use std::collections::BTreeMap;
use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{DesiredLrp, ProcessSize, Result, Rollout, Route, RouteRef, ScaledBy};

use super::steps::{self, Observed};
use crate::lrp::rules::scaler::Scaler;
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
    let serving = serving(tx.unguarded(), &guid.into()).map(|record| record.index).collect();
    Observed { serving, obstacle: scalable(tx, rollout, guid).err() }
}

/// A route that the rollout does not steer, and that sends requests to the process. Only a full pass sees it change.
fn other_user(tx: &Tx<'_>, rollout: &Rollout, guid: &str) -> Option<Arc<Route>> {
    let steered: Vec<Key> = rollout.store_routes().iter().map(RouteRef::key).collect();
    let uses = |route: &Route| {
        let weighted = route.backends().filter(|backend| backend.weight > 0).map(|backend| &backend.name);
        weighted.chain(&route.canary_service).any(|service| route.process_of(service) == guid)
    };
    tx.unguarded_world().snapshot.all::<Route>().find(|route| uses(route) && !steered.contains(&route.key())).cloned()
}

pub(super) fn resize(tx: &mut Tx<'_>, rollout: &mut Rollout) {
    let (aim, status, now) = (steps::aim(rollout), &rollout.status, tx.now());
    let may_shrink = status.unverified.is_empty() && status.split.weight <= aim.weight;
    let mut wanted: BTreeMap<&String, u32> = status.sizes.keys().map(|guid| (guid, 0)).collect();
    let in_use = [(&status.split.canary_process, aim.size), (&status.split.stable_process, steps::count(rollout))];
    wanted.extend(in_use);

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
            Some(due) => (want, Some(due).filter(|due| *due > now)),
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
