//! The router for an OpenShift cluster's Routes.

mod cluster;
mod object;

use std::path::PathBuf;

use async_trait::async_trait;
use cluster::Cluster;
use futures_util::future::{join_all, try_join_all};
use object::RouteObject;
use serde_json::Value;
use trimtab_schemas::{RouteEdit, RouteRef};

use crate::{
    Destination, Error, ErrorCode, HeaderRule, MirrorRule, OpenshiftTrafficRouting, Result, Rollout, Route, RouteRule,
    Router, Verification,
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

    /// What `change` makes of one Route, if anything.
    async fn patch_for(&self, name: &RouteRef, change: &impl Fn(&Route) -> Result<Route>) -> Result<Option<Value>> {
        let object = RouteObject::read(name, self.cluster.get(name).await?)?;
        Ok(object.patch_to(&change(&object.route)?))
    }

    /// Writes only once every Route is known to take the change.
    async fn change_all(&self, names: &[RouteRef], change: &impl Fn(&Route) -> Result<Route>) -> Result<()> {
        let (mut wrote, mut attempts) = (false, 0);
        loop {
            let attempt = async {
                let found = join_all(names.iter().map(|name| self.patch_for(name, change))).await;
                let found = found.into_iter().collect::<Result<Vec<_>>>()?;
                let patches: Vec<_> =
                    names.iter().zip(found).filter_map(|(name, patch)| Some((name, patch?))).collect();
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

    /// Changes every Route that is there and can be changed, and gives the first fault.
    async fn change_each(&self, names: &[RouteRef], change: &impl Fn(&Route) -> Result<Route>) -> Result<()> {
        let results = join_all(names.chunks(1).map(|name| self.change_all(name, change))).await;
        let fault = results.into_iter().filter_map(Result::err).find(|error| error.code() != ErrorCode::RouteNotFound);
        fault.map_or(Ok(()), |error| Err(error.with_unknown_outcome(names.len() > 1)))
    }

    async fn edit(&self, rollout: &Rollout, edit: RouteEdit) -> Result<()> {
        let edits = [edit];
        rollout.validate_edits(&edits)?;
        if matches!(&edits[0], RouteEdit::Rule(rule) if !rule.is_removal()) {
            return Err(Error::new(ErrorCode::Unsupported, OpenshiftTrafficRouting::NO_RULES));
        }
        let (names, change) = (rollout.openshift_routes()?, |route: &Route| route.edited(rollout, &edits));
        // One bad Route must not keep the others from following an abort or a promotion.
        if rollout.is_finished() {
            self.change_each(&names, &change).await
        } else {
            self.change_all(&names, &change).await
        }
    }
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
        let (names, mut verification) = (rollout.openshift_routes()?, Verification::Verified);
        for patch in join_all(names.iter().map(|name| self.patch_for(name, &change))).await {
            match patch {
                Ok(Some(_)) => verification = Verification::NotVerified,
                Err(error) if error.code() != ErrorCode::RouteNotFound || !rollout.is_finished() => return Err(error),
                _ => {}
            }
        }
        Ok(verification)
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
        self.change_each(&names, &|route| Ok(if route.owner == owner { route.released() } else { route.clone() })).await
    }
}
