//! The handle for routes and rollouts.

use std::sync::Arc;

use trimtab_engine::{Core, Snapshot, Tx, Watch, even_when_full};
use trimtab_schemas::check::{Checks, Validate};
use trimtab_schemas::event::streams;
use trimtab_schemas::stored::{Collection, Key, Record, Stored};
use trimtab_schemas::{
    Applied, Destination, Error, ErrorCode, Listing, Precondition, Query, Result, Rollout, RolloutPhase, Route,
    RouteEdit, RouteRule, Verdict, WatchOptions,
};

use super::TrafficFamily;
use super::manual::weigh;
use super::router::Routing;
use super::rules::calls::{self, Order};
use super::rules::{called, routes};
use crate::listing::{KeyedBy, Listed, list, passes};

/// Routes and rollouts. It is also the [`Router`](crate::Router) for the store's own routes.
#[derive(Clone)]
pub struct Traffic {
    pub(crate) core: Core,
}

fn key(collection: Collection, namespace: &str, name: &str) -> Result<Key> {
    Checks::default().namespaced(namespace, name).finish()?;
    Ok(collection.named(namespace, name))
}

/// Routes.
impl Traffic {
    /// Creates or replaces a route. If a rollout with steps owns it, that keeps its weights.
    pub async fn put_route(&self, route: &Route) -> Result<Applied<Route>> {
        self.put_route_if(route, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn put_route_if(&self, route: &Route, precondition: Precondition) -> Result<Applied<Route>> {
        route.validate()?;
        let route = route.clone();
        self.decide(move |tx| routes::put(tx, &route, precondition)).await
    }

    /// Deletes a route, and says whether there was one.
    pub async fn delete_route(&self, namespace: &str, name: &str) -> Result<bool> {
        self.delete_route_if(namespace, name, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_route_if(&self, namespace: &str, name: &str, precondition: Precondition) -> Result<bool> {
        let key = key(Collection::Route, namespace, name)?;
        let attempt = |take_note: bool| {
            let key = key.clone();
            self.decide(move |tx| routes::delete(tx, &key, precondition, take_note))
        };
        even_when_full(attempt).await
    }

    /// One route, or `NotFound` or `Corrupt`.
    pub async fn get_route(&self, namespace: &str, name: &str) -> Result<Route> {
        self.read(key(Collection::Route, namespace, name)?).await
    }

    /// Routes. Filters: `namespace` and `name`.
    pub async fn list_routes(&self, query: &Query) -> Result<Listing<Route>> {
        list(&self.core, query).await
    }

    /// Follows routes and rollouts.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(streams::TRAFFIC)?).await
    }
}

/// Rollouts. One with steps goes as far as it can within each call, and convergence takes it on from there.
impl Traffic {
    /// Creates or changes a rollout. If it has steps, its routes must be able to carry them all.
    ///
    /// A new canary process starts the steps over, and so do changed steps unless it is promoted or aborted.
    pub async fn put_rollout(&self, rollout: &Rollout) -> Result<Applied<Rollout>> {
        self.put_rollout_if(rollout, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn put_rollout_if(&self, rollout: &Rollout, precondition: Precondition) -> Result<Applied<Rollout>> {
        rollout.validate()?;
        for key in rollout.routers.keys() {
            let router = self.core.router(key)?;
            let is_at_fault = |code: ErrorCode| code.is_bad_input() || code.is_conflict() || code.is_missing();
            // A router that cannot be reached is no reason to refuse: the rollout waits for it.
            // Nor can it know what a dry run's earlier documents would have changed.
            if !rollout.is_manual()
                && !self.core.is_dry_run()
                && let Err(error) = self.core.ask_router(router.verify_weight(rollout, 1, &[])).await
                && is_at_fault(error.code())
            {
                return Err(error);
            }
        }
        let given = Arc::new(rollout.clone());
        let (applied, old) = self.decide(move |tx| calls::put(tx, &given, precondition)).await?;
        self.release_elsewhere(old, Some(&applied.record)).await.map(|()| applied)
    }

    /// Deletes a rollout, and says whether there was one. Its rules go; weights, hashes and counts stay as they are.
    pub async fn delete_rollout(&self, namespace: &str, name: &str) -> Result<bool> {
        self.delete_rollout_if(namespace, name, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_rollout_if(&self, namespace: &str, name: &str, precondition: Precondition) -> Result<bool> {
        let key = key(Collection::Rollout, namespace, name)?;
        let attempt = |let_go: bool| {
            let key = key.clone();
            self.decide(move |tx| calls::delete(tx, &key, precondition, let_go))
        };
        let (existed, old) = even_when_full(attempt).await?;
        self.release_elsewhere(old, None).await.map(|()| existed)
    }

    /// One rollout, or `NotFound` or `Corrupt`.
    pub async fn get_rollout(&self, namespace: &str, name: &str) -> Result<Rollout> {
        self.read(key(Collection::Rollout, namespace, name)?).await
    }

    /// Rollouts. Filters: `namespace`, `name`, and `state`, which is the phase.
    pub async fn list_rollouts(&self, query: &Query) -> Result<Listing<Rollout>> {
        list(&self.core, query).await
    }

    /// Sets the weights of a rollout with no steps, on all of its routers.
    pub async fn set_rollout_weight(
        &self,
        namespace: &str,
        name: &str,
        weight: i32,
        extras: &[Destination],
    ) -> Result<Applied<Rollout>> {
        let rollout = self.get_rollout(namespace, name).await?;
        let edits = weigh(&rollout, weight, extras);
        self.edit_everywhere(rollout, edits).await
    }

    /// Sets a rule of a rollout with no steps, on all of its routers. One with no matches removes the rule of its name.
    pub async fn set_rollout_rule(&self, namespace: &str, name: &str, rule: &RouteRule) -> Result<Applied<Rollout>> {
        let rollout = self.get_rollout(namespace, name).await?;
        let mut edits = vec![RouteEdit::Rule(rule.clone())];
        // The rule must not send requests to a canary service that stands for another process yet.
        edits.extend(weigh(&rollout, 0, &[]).into_iter().filter(|edit| matches!(edit, RouteEdit::Hashes { .. })));
        self.edit_everywhere(rollout, edits).await
    }

    /// Ends the current pause or judged step. With `full`, skips all the steps that are left.
    /// A rollout with no steps gives the canary all the traffic.
    pub async fn promote_rollout(&self, namespace: &str, name: &str, full: bool) -> Result<Applied<Rollout>> {
        self.order(namespace, name, Order::Promote { full, step: None }).await
    }

    /// The same, only if the rollout is at this step, counting from 0. So a repeat is a `Conflict`, and passes nothing.
    pub async fn promote_rollout_step(
        &self,
        namespace: &str,
        name: &str,
        step: u32,
        full: bool,
    ) -> Result<Applied<Rollout>> {
        self.order(namespace, name, Order::Promote { full, step: Some(step) }).await
    }

    /// Aborts a rollout that is under way. One that is promoted goes back to the version before, with no steps between.
    pub async fn undo_rollout(&self, namespace: &str, name: &str) -> Result<Applied<Rollout>> {
        self.order(namespace, name, Order::Undo).await
    }

    /// Sends the traffic back to the stable service, and removes the rules.
    pub async fn abort_rollout(&self, namespace: &str, name: &str) -> Result<Applied<Rollout>> {
        self.order(namespace, name, Order::Abort).await
    }

    /// Starts an aborted rollout again from its first step.
    pub async fn retry_rollout(&self, namespace: &str, name: &str) -> Result<Applied<Rollout>> {
        self.order(namespace, name, Order::Retry).await
    }

    /// Passes or fails the current experiment, analysis or plugin step.
    pub async fn judge_rollout(&self, namespace: &str, name: &str, verdict: &Verdict) -> Result<Applied<Rollout>> {
        verdict.validate()?;
        self.order(namespace, name, Order::Judge(verdict.clone())).await
    }
}

impl Traffic {
    pub(super) async fn decide<T: Send + 'static>(
        &self,
        rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.core.decide::<TrafficFamily, _>(rule).await
    }

    async fn read<T: Stored + Clone>(&self, key: Key) -> Result<T> {
        self.core.read(&key, || Error::not_found(called(&key))).await
    }

    async fn order(&self, namespace: &str, name: &str, order: Order) -> Result<Applied<Rollout>> {
        let rollout = self.get_rollout(namespace, name).await?;
        let weight = match order {
            Order::Promote { step: None, .. } if rollout.is_manual() => rollout.max_weight,
            Order::Abort | Order::Undo if rollout.is_manual() => 0,
            _ => return self.decide(move |tx| calls::obey(tx, &rollout.key(), &order)).await,
        };
        let edits = [vec![RouteEdit::Rules(Vec::new())], weigh(&rollout, weight, &[])].concat();
        self.edit_everywhere(rollout, edits).await
    }

    /// After the record has changed, so that the leader does not take the routes again.
    async fn release_elsewhere(&self, old: Option<Arc<Rollout>>, new: Option<&Rollout>) -> Result<()> {
        let (Some(old), mut result) = (old.filter(|_| !self.core.is_dry_run()), Ok(())) else { return Ok(()) };
        for (key, config) in &old.routers {
            let next = new.filter(|new| new.routers.contains_key(key));
            if next.is_some_and(|next| next.routers[key] == *config) {
                continue;
            }
            let released = self.core.ask_router(async { self.core.router(key)?.release(&old, next).await }).await;
            result = result.and(released.map_err(|error| {
                let done = if new.is_some() { "changed" } else { "deleted" };
                let detail = format!("the rollout {old} is {done}, but still owns routes of {key}: {}", error.detail());
                Error::unavailable(detail).with_unknown_outcome(true)
            }));
        }
        result
    }
}

impl Listed for Route {
    const COLLECTION: Collection = Collection::Route;
    const KEYED_BY: KeyedBy = KeyedBy::NamespaceAndName;
    const FILTERS: &[&str] = &["namespace", "name"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|route| passes(query.name.as_ref(), &route.name));
        rows.extend(wanted.map(|route| (**route).clone()));
    }
}

impl Listed for Rollout {
    const COLLECTION: Collection = Collection::Rollout;
    const KEYED_BY: KeyedBy = KeyedBy::NamespaceAndName;
    const FILTERS: &[&str] = &["namespace", "name", "state"];
    const STATES: &[&str] = RolloutPhase::NAMES;

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record)
            .filter(|one| passes(query.name.as_ref(), &one.name) && query.wants_state(one.status.phase.as_str()));
        rows.extend(wanted.map(|one| (**one).clone()));
    }
}
