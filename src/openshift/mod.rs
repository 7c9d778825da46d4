//! The router for an OpenShift cluster's Routes.

mod cluster;
mod object;

use std::path::PathBuf;

use async_trait::async_trait;
use cluster::Cluster;
use futures_util::future::try_join_all;
use object::RouteObject;
use trimtab_schemas::{RouteEdit, RouteRef};

use crate::{
    Destination, Error, ErrorCode, HeaderRule, MirrorRule, OpenshiftTrafficRouting, Result, Rollout, RolloutPhase,
    Route, RouteRule, Router, Verification,
};

/// How often a call starts again because another writer changed one of its Routes.
const ATTEMPTS_MAX: usize = 8;

/// Sets weights on the Route objects that a rollout's [`OpenshiftTrafficRouting`] names. It needs `get` and `patch`.
///
/// A cluster cannot change several Routes at once. All are checked first and each write is guarded, but a failure
/// part-way leaves them split differently until the call is repeated; its error has `outcome_unknown` set.
#[derive(Clone, Debug)]
pub struct Openshift {
    cluster: Cluster,
}

impl Openshift {
    /// What [`Router::type_name`] gives.
    pub const CONTROLLER_TYPE: &str = "Openshift";

    /// Uses `$KUBECONFIG`, else `~/.kube/config`, else the credentials of the pod that it runs in.
    /// Nothing is read before the first call.
    pub fn from_environment() -> Self {
        Self { cluster: Cluster::new(None) }
    }

    /// Uses the current context of this file.
    pub fn from_kubeconfig(path: impl Into<PathBuf>) -> Self {
        Self { cluster: Cluster::new(Some(path.into())) }
    }

    /// The Routes that `change` would change, with their patches.
    async fn patches(
        &self,
        names: &[RouteRef],
        must_exist: bool,
        change: &(impl Fn(&Route) -> Result<Route> + Sync),
    ) -> Result<Vec<(RouteRef, serde_json::Value)>> {
        let objects = try_join_all(names.iter().map(|name| self.cluster.get(name))).await?;
        let mut patches = Vec::new();
        for (name, object) in names.iter().zip(objects) {
            match object {
                Some(object) => {
                    let object = RouteObject::read(name, object)?;
                    patches.extend(object.patch_to(&change(&object.route)?).map(|patch| (name.clone(), patch)));
                }
                None if must_exist => return Err(name.not_found()),
                None => {}
            }
        }
        Ok(patches)
    }

    async fn change(
        &self,
        names: &[RouteRef],
        must_exist: bool,
        change: impl Fn(&Route) -> Result<Route> + Sync,
    ) -> Result<()> {
        let (mut wrote, mut attempts) = (false, 0);
        loop {
            let attempt = async {
                let patches = self.patches(names, must_exist, &change).await?;
                if patches.len() > 1 {
                    // The cluster may refuse for reasons of its own, such as a namespace that we may only read.
                    try_join_all(patches.iter().map(|(name, patch)| self.cluster.patch(name, patch, true))).await?;
                }
                for (name, patch) in &patches {
                    self.cluster.patch(name, patch, false).await?;
                    wrote = true;
                }
                Ok::<(), Error>(())
            };
            attempts += 1;
            match attempt.await {
                Err(error) if error.code() == ErrorCode::Contention && attempts < ATTEMPTS_MAX => {}
                result => return result.map_err(|error| error.with_unknown_outcome(wrote)),
            }
        }
    }

    async fn edit(&self, rollout: &Rollout, edit: RouteEdit) -> Result<()> {
        let edits = [edit];
        rollout.validate_edits(&edits)?;
        if matches!(&edits[0], RouteEdit::Rule(rule) if !rule.is_removal()) {
            return Err(Error::new(ErrorCode::Unsupported, OpenshiftTrafficRouting::NO_RULES));
        }
        self.change(&rollout.openshift_routes()?, needs_all(rollout), |route| route.edited(rollout, &edits)).await
    }
}

/// A deleted Route must not keep the others from following an abort or a promotion.
fn needs_all(rollout: &Rollout) -> bool {
    !matches!(rollout.status.phase, RolloutPhase::Aborted | RolloutPhase::Promoted)
}

/// A header or mirror rule is `Unsupported`. Hashes are only recorded: which pods a Service selects is up to you.
#[async_trait]
impl Router for Openshift {
    fn type_name(&self) -> &str {
        Self::CONTROLLER_TYPE
    }

    async fn init(&self) -> Result<()> {
        self.cluster.find_route_api().await
    }

    async fn set_weight(&self, rollout: &Rollout, weight: i32, extras: &[Destination]) -> Result<()> {
        self.edit(rollout, RouteEdit::Weight(weight, extras.to_vec())).await
    }

    async fn verify_weight(&self, rollout: &Rollout, weight: i32, extras: &[Destination]) -> Result<Verification> {
        let edits = [RouteEdit::Weight(weight, extras.to_vec())];
        rollout.validate_edits(&edits)?;
        let change = |route: &Route| route.edited(rollout, &edits);
        let patches = self.patches(&rollout.openshift_routes()?, needs_all(rollout), &change).await?;
        Ok(if patches.is_empty() { Verification::Verified } else { Verification::NotVerified })
    }

    async fn update_hash(&self, rollout: &Rollout, canary: &str, stable: &str, extras: &[Destination]) -> Result<()> {
        self.edit(rollout, RouteEdit::hashes(rollout, canary, stable, extras)).await
    }

    async fn set_header_route(&self, rollout: &Rollout, rule: &HeaderRule) -> Result<()> {
        self.edit(rollout, RouteEdit::Rule(RouteRule::Header(rule.clone()))).await
    }

    async fn set_mirror_route(&self, rollout: &Rollout, rule: &MirrorRule) -> Result<()> {
        self.edit(rollout, RouteEdit::Rule(RouteRule::Mirror(rule.clone()))).await
    }

    /// No Route can have a rule, so this only checks that the Routes are the rollout's to change.
    async fn remove_managed_routes(&self, rollout: &Rollout) -> Result<()> {
        self.edit(rollout, RouteEdit::Rules(Vec::new())).await
    }

    async fn release(&self, rollout: &Rollout, next: Option<&Rollout>) -> Result<()> {
        rollout.validate_edits(&[])?;
        let kept = next.map(Rollout::openshift_routes).transpose()?.unwrap_or_default();
        let (mut names, owner) = (rollout.openshift_routes()?, Some(rollout.to_string()));
        names.retain(|name| !kept.contains(name));
        self.change(&names, false, |route| Ok(if route.owner == owner { route.released() } else { route.clone() }))
            .await
    }
}
