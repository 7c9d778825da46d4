//! The traffic family: routes, rollouts, and the routers that carry out their splits.
//!
//! A rollout's status holds the split that it asks for. The store's own routes follow in the same transaction; other
//! routers are driven afterwards by the leader, and the rollout waits until each has confirmed.

mod driver;
mod endpoints;
mod handle;
mod manual;
mod router;
mod rules;
mod store_router;
mod traefik;

use actix::Addr;
pub(crate) use driver::drive_routers;
pub use handle::Traffic;
pub use router::Router;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{Change, EventKind, Result, Rollout, ScaledBy};

use crate::commit::owner::Owner;
use crate::core::Core;
use crate::lrp::rules::scaler;
use crate::reconcile::{Family, Next};
use crate::snapshot::Snapshot;
use crate::tx::Tx;

/// Its keys are rollouts, and the processes that rollouts scale.
pub(crate) struct RolloutFamily;

impl Family for RolloutFamily {
    const RULE: &str = "rollouts";
    const TRIGGERS: &[EventKind] = {
        use EventKind::*;
        &[
            RolloutCreated,
            RolloutChanged,
            RouteCreated,
            RouteChanged,
            RouteRemoved,
            DesiredCreated,
            DesiredChanged,
            DesiredRemoved,
            ActualCreated,
            ActualChanged,
            ActualRemoved,
            ObjectCreated,
            ObjectChanged,
        ]
    };

    fn owner(core: &Core) -> &Addr<Owner> {
        &core.owners.traffic
    }

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        let rollouts = snapshot.scan(Collection::Rollout).map(|(key, _)| key.clone());
        scaler::scaled_by(snapshot, ScaledBy::Rollout).chain(rollouts).collect()
    }

    fn affected(snapshot: &Snapshot, change: &Change, keys: &mut Vec<Key>) {
        let changed = match change {
            Change::RolloutCreated { after, .. } | Change::RolloutChanged { after, .. } => {
                return keys.push(after.key());
            }
            Change::RouteCreated { after: route, .. }
            | Change::RouteChanged { after: route, .. }
            | Change::RouteRemoved { before: route, .. } => Some(route.key()),
            Change::ObjectCreated { after, .. } | Change::ObjectChanged { after, .. } => Some(after.key.stored()),
            _ => change.process_guid().map(|guid| Key::Desired(guid.into())),
        };
        keys.extend(changed.into_iter().flat_map(|key| snapshot.referrers(key, Collection::Rollout)));
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _: bool) -> Result<Next> {
        if let Key::Desired(guid) = key {
            return rules::sizes::free_if_forsaken(tx, guid).map(|()| Next::Never);
        }
        let Some(stored) = tx.get::<Rollout>(key)? else { return Ok(Next::Never) };
        let status = rules::plan::save(tx, Some(&stored), (*stored).clone()).record.status;
        let deadlines = status.sizes.values().filter_map(|size| size.retire_at).chain(status.deadline);
        Ok(deadlines.filter(|due| *due > tx.world.now).min().map_or(Next::Never, Next::At))
    }
}
