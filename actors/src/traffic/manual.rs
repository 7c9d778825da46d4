//! Driving a stored rollout that has no steps, through all of its routers.

use trimtab_schemas::{Applied, Destination, Error, Result, Rollout, RouteEdit};

use super::router::Routing;
use super::rules::{called, calls};
use super::{Traffic, TrafficFamily};

/// What sets a weight, with the versions that the rollout and the extras name.
pub(super) fn weigh(rollout: &Rollout, weight: i32, extras: &[Destination]) -> Vec<RouteEdit> {
    let (canary, stable) = (rollout.canary_process.clone(), rollout.stable_process.clone());
    let names_one = canary.is_some() || stable.is_some() || !extras.is_empty();
    let hashes = names_one.then(|| RouteEdit::Hashes { canary, stable, extras: extras.to_vec() });
    hashes.into_iter().chain([RouteEdit::Weight(weight, extras.to_vec())]).collect()
}

impl Traffic {
    /// Routers cannot commit together, so every one is tried before any is changed.
    pub(super) async fn edit_everywhere(&self, rollout: Rollout, edits: Vec<RouteEdit>) -> Result<Applied<Rollout>> {
        let (core, permit) = (&self.core, self.core.admit()?);
        calls::must_be_manual(&rollout)?;
        rollout.validate_edits(&edits)?;
        let routers = rollout.routers.keys().map(|key| core.router(key)).collect::<Result<Vec<_>>>()?;
        if !routers.is_empty() {
            self.try_edits(&rollout, &edits).await?;
        }
        for router in &routers {
            if let Some(RouteEdit::Weight(weight, extras)) = edits.last() {
                let tried = core.ask_router(router.verify_weight(&rollout, *weight, extras)).await;
                tried.map_err(Error::with_known_outcome)?;
            }
        }
        for (position, router) in routers.iter().enumerate() {
            let done = core.edit_through(router.as_ref(), &rollout, &edits).await;
            done.map_err(|error| error.with_unknown_outcome(position > 0 || edits.len() > 1))?;
        }
        let key = rollout.key();
        let done = core.submit::<TrafficFamily, _>(permit, move |tx| {
            calls::edit_by_hand(tx, &rollout, &edits)?.ok_or_else(|| Error::not_found(called(&key)))
        });
        Ok(done.await.map_err(|error| error.with_unknown_outcome(!routers.is_empty()))?.reply)
    }
}
