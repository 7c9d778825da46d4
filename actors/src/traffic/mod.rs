//! The traffic family: routes, rollouts, and the routers that carry out their splits.
//!
//! A rollout's status holds the split that it asks for. The store's own routes follow in the same transaction; other
//! routers are driven afterwards by the leader, and the rollout waits until each has confirmed.

mod driver;
mod endpoints;
mod handle;
mod lost;
mod manual;
mod obstacles;
mod polling;
mod router;
mod rules;
mod store_router;
mod traefik;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use driver::duty_of;
pub use handle::Traffic;
pub(crate) use lost::Memory;
pub(crate) use obstacles::Obstacles;
pub(crate) use polling::warnings;
pub use router::Router;
use trimtab_engine::controller::{Next, Spec, Triggers};
use trimtab_engine::election::Duty;
use trimtab_engine::reconcile::{Depth, Reconciler};
use trimtab_engine::{Blueprint, Snapshot, Tx};
use trimtab_schemas::stored::{Collection, Key, LostRoutes};
use trimtab_schemas::{Change, EventKind, Result, Rollout, Route, ScaledBy, Timing};

use crate::lrp::rules::scaler;

trimtab_engine::owns!(Route, Rollout, LostRoutes);

pub(crate) fn add_to(
    blueprint: &mut Blueprint,
    timing: &Timing,
    routers: BTreeMap<String, Arc<dyn Router>>,
    memory: Arc<Memory>,
) {
    use EventKind::*;
    let own = [
        RolloutCreated,
        RolloutChanged,
        RouteCreated,
        RouteChanged,
        RouteRemoved,
        RouterCreated,
        RouterChanged,
        RouterRemoved,
    ];
    let processes = [DesiredCreated, DesiredChanged, DesiredRemoved, ActualCreated, ActualChanged, ActualRemoved];
    let triggers = [&own[..], &processes, &[ObjectCreated, ObjectChanged]].concat();
    let spec = Spec::new("rollouts", Duty::convergence(), timing.pass_interval).triggers(&triggers);
    routers.keys().for_each(|key| driver::add_to(blueprint, timing, key));
    blueprint.controller(TrafficFamily { routers, memory }, spec);
}

/// Its keys are rollouts, and the processes that rollouts scale.
pub(crate) struct TrafficFamily {
    /// The routers beside the store, by key.
    routers: BTreeMap<String, Arc<dyn Router>>,
    memory: Arc<Memory>,
}

impl Reconciler for TrafficFamily {
    const RULE: &str = "rollouts";

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        let rollouts = snapshot.scan(Collection::Rollout).map(|(key, _)| key.clone());
        scaler::scaled_by(snapshot, ScaledBy::Rollout).chain(rollouts).collect()
    }

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        let changed = match change {
            Change::RolloutCreated { after, .. } | Change::RolloutChanged { after, .. } => {
                return triggers.now([after.key()]);
            }
            Change::RouteCreated { after: route, .. }
            | Change::RouteChanged { after: route, .. }
            | Change::RouteRemoved { before: route, .. } => Some(route.key()),
            Change::RouterCreated { .. } | Change::RouterChanged { .. } | Change::RouterRemoved { .. } => {
                let waiting = snapshot.all::<Rollout>().filter(|rollout| rollout.status.unfetched.is_some());
                return triggers.now(waiting.map(|rollout| rollout.key()));
            }
            Change::ObjectCreated { after, .. } | Change::ObjectChanged { after, .. } => Some(after.key.stored()),
            _ => change.process_guid().map(|guid| Key::Desired(guid.into())),
        };
        triggers.now(changed.into_iter().flat_map(|key| snapshot.referrers(key, Collection::Rollout)));
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _: Depth) -> Result<Next> {
        if let Key::Desired(guid) = key {
            return rules::sizes::free_if_forsaken(tx, guid).map(|()| Next::Never);
        }
        let Some(stored) = tx.get::<Rollout>(key)? else { return Ok(Next::Never) };
        let rollout = rules::plan::save(tx, Some(&stored), (*stored).clone()).record;
        Ok(rules::plan::next_look(tx.unguarded_world(), &rollout).map_or(Next::Never, Next::At))
    }
}
