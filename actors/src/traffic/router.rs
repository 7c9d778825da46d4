//! The calls that a router answers, and making them safely.

use std::sync::Arc;

use async_trait::async_trait;
use trimtab_engine::{Core, panics};
use trimtab_schemas::check::quoted;
use trimtab_schemas::{
    Destination, Error, ErrorCode, HeaderRule, MirrorRule, Result, Rollout, RouteEdit, RouteRule, Verification,
};

use super::TrafficFamily;

/// Moves a rollout's traffic. [`Traffic`](crate::Traffic) is the router for the store's own routes.
///
/// Every call may be repeated, and checks all of its input before it changes anything. To write one, use the
/// `async-trait` crate. Methods that are added later will have defaults.
#[async_trait]
pub trait Router: Send + Sync + 'static {
    /// What kind of router this is.
    fn type_name(&self) -> &str;

    /// Checks that the router's target answers.
    async fn init(&self) -> Result<()>;

    /// Gives the canary and the extras their weights, and the stable service the rest of `max_weight`.
    /// Backends that the rollout did not add stay as they are.
    async fn set_weight(&self, rollout: &Rollout, weight: i32, extras: &[Destination]) -> Result<()>;

    /// Says whether `set_weight` would change nothing, or fails as that would. It writes nothing.
    async fn verify_weight(&self, rollout: &Rollout, weight: i32, extras: &[Destination]) -> Result<Verification>;

    /// Records which process each service stands for. An empty hash means the one of the service's own name.
    async fn update_hash(&self, rollout: &Rollout, canary: &str, stable: &str, extras: &[Destination]) -> Result<()>;

    /// Adds a header rule, in place of any rule of its name. One with no matches only removes that.
    async fn set_header_route(&self, rollout: &Rollout, rule: &HeaderRule) -> Result<()>;

    /// The same, for a mirror rule.
    async fn set_mirror_route(&self, rollout: &Rollout, rule: &MirrorRule) -> Result<()>;

    /// Removes the rollout's header and mirror rules, and nothing else.
    async fn remove_managed_routes(&self, rollout: &Rollout) -> Result<()>;

    /// Gives up the rollout's routes, apart from those that its `next` version names. Rules go; weights and hashes stay.
    async fn release(&self, rollout: &Rollout, next: Option<&Rollout>) -> Result<()>;
}

/// Calls on routers. A router may be anybody's code, so neither its silence nor its panic may stop the store.
pub(super) trait Routing {
    fn router(&self, key: &str) -> Result<&Arc<dyn Router>>;

    async fn ask_router<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T>;

    /// Makes edits through a router's calls, in order.
    async fn edit_through(&self, router: &dyn Router, rollout: &Rollout, edits: &[RouteEdit]) -> Result<()> {
        for edit in edits {
            self.ask_router(make(router, rollout, edit)).await?;
        }
        Ok(())
    }
}

impl Routing for Core {
    fn router(&self, key: &str) -> Result<&Arc<dyn Router>> {
        self.controller::<TrafficFamily>().routers.get(key).ok_or_else(|| {
            let cause =
                format!("no router {} is set up in {}; Traefik needs only routes", quoted(key), self.settings.name);
            Error::invalid("routers", cause).with_code(ErrorCode::InvalidConfig)
        })
    }

    async fn ask_router<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let error = match self.call_timeout.run(panics::catch_async(call)).await {
            Some(Ok(answer)) => return answer,
            Some(Err(_)) => Error::new(ErrorCode::Internal, "the router panicked"),
            None => Error::unavailable(format!("the router gave no answer in {:?}", self.settings.timing.call_timeout)),
        };
        Err(error.with_unknown_outcome(true))
    }
}

async fn make(router: &dyn Router, rollout: &Rollout, edit: &RouteEdit) -> Result<()> {
    match edit {
        RouteEdit::Weight(weight, extras) => router.set_weight(rollout, *weight, extras).await,
        RouteEdit::Hashes { canary, stable, extras } => {
            // The call cannot leave a hash as it is, so it repeats the last.
            let last = &rollout.status.split;
            let (canary, stable) =
                (canary.as_ref().unwrap_or(&last.canary_process), stable.as_ref().unwrap_or(&last.stable_process));
            router.update_hash(rollout, canary, stable, extras).await
        }
        RouteEdit::Rule(rule) => set_rule(router, rollout, rule).await,
        RouteEdit::Rules(rules) if rules.is_empty() => router.remove_managed_routes(rollout).await,
        RouteEdit::Rules(rules) => {
            for name in &rollout.managed_routes {
                let removal = RouteRule::Header(HeaderRule::new(name));
                set_rule(router, rollout, rules.iter().find(|rule| rule.name() == name).unwrap_or(&removal)).await?;
            }
            Ok(())
        }
        RouteEdit::Own => Ok(()),
    }
}

async fn set_rule(router: &dyn Router, rollout: &Rollout, rule: &RouteRule) -> Result<()> {
    match rule {
        RouteRule::Header(rule) => router.set_header_route(rollout, rule).await,
        RouteRule::Mirror(rule) => router.set_mirror_route(rollout, rule).await,
        _ => Err(Error::new(ErrorCode::Unsupported, "routers have no call for this kind of rule")),
    }
}
