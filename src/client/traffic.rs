//! Routes and rollouts.

use hyper::Method;
use serde_json::{Value, json};
use trimtab_schemas::check::Checks;

use super::Client;
use super::transport::Repeat::{self, Once, Read};
use super::transport::Request;
use crate::{Applied, Destination, Listing, Precondition, Query, Result, Rollout, Route, RouteRule, Verdict};

fn request(repeat: Repeat, method: Method, [collection, namespace, name]: [&str; 3], rest: &[&str]) -> Result<Request> {
    Checks::default().namespaced(namespace, name).finish()?;
    Ok(Request::new(repeat, method, &[&[collection, namespace, name], rest].concat()))
}

/// Routes and rollouts. Each call does what [`Traffic`](crate::Traffic)'s of the same name does.
impl Client {
    /// Creates or replaces a route.
    pub async fn put_route(&self, route: &Route) -> Result<Applied<Route>> {
        self.put_route_if(route, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn put_route_if(&self, route: &Route, precondition: Precondition) -> Result<Applied<Route>> {
        let request = request(Once, Method::PUT, ["routes", &route.namespace, &route.name], &[])?;
        self.apply(request.json(route).only_if(precondition)).await
    }

    /// Deletes a route, and says whether there was one.
    pub async fn delete_route(&self, namespace: &str, name: &str) -> Result<bool> {
        self.delete_route_if(namespace, name, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_route_if(&self, namespace: &str, name: &str, precondition: Precondition) -> Result<bool> {
        self.remove(request(Once, Method::DELETE, ["routes", namespace, name], &[])?.only_if(precondition)).await
    }

    /// One route.
    pub async fn get_route(&self, namespace: &str, name: &str) -> Result<Route> {
        self.call(request(Read, Method::GET, ["routes", namespace, name], &[])?).await
    }

    /// Routes.
    pub async fn list_routes(&self, query: &Query) -> Result<Listing<Route>> {
        self.call(Request::get(&["routes"]).query(query)).await
    }

    /// Every route, as Traefik's HTTP provider takes them.
    pub async fn traefik_configuration(&self) -> Result<Value> {
        self.call(Request::get(&["traefik"])).await
    }

    /// Creates or changes a rollout.
    pub async fn put_rollout(&self, rollout: &Rollout) -> Result<Applied<Rollout>> {
        self.put_rollout_if(rollout, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn put_rollout_if(&self, rollout: &Rollout, precondition: Precondition) -> Result<Applied<Rollout>> {
        let request = request(Once, Method::PUT, ["rollouts", &rollout.namespace, &rollout.name], &[])?;
        self.apply(request.json(&rollout.as_given()).only_if(precondition)).await
    }

    /// Deletes a rollout, and says whether there was one.
    pub async fn delete_rollout(&self, namespace: &str, name: &str) -> Result<bool> {
        self.delete_rollout_if(namespace, name, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_rollout_if(&self, namespace: &str, name: &str, precondition: Precondition) -> Result<bool> {
        self.remove(request(Once, Method::DELETE, ["rollouts", namespace, name], &[])?.only_if(precondition)).await
    }

    /// One rollout.
    pub async fn get_rollout(&self, namespace: &str, name: &str) -> Result<Rollout> {
        self.call(request(Read, Method::GET, ["rollouts", namespace, name], &[])?).await
    }

    /// Rollouts.
    pub async fn list_rollouts(&self, query: &Query) -> Result<Listing<Rollout>> {
        self.call(Request::get(&["rollouts"]).query(query)).await
    }

    /// Sets the weights of a rollout with no steps.
    pub async fn set_rollout_weight(
        &self,
        namespace: &str,
        name: &str,
        weight: i32,
        extras: &[Destination],
    ) -> Result<Applied<Rollout>> {
        self.tell_rollout(namespace, name, "weight", json!({"weight": weight, "extras": extras})).await
    }

    /// Sets or removes a rule of a rollout with no steps.
    pub async fn set_rollout_rule(&self, namespace: &str, name: &str, rule: &RouteRule) -> Result<Applied<Rollout>> {
        self.tell_rollout(namespace, name, "rule", json!(rule)).await
    }

    /// Ends the current pause or judged step. With `full`, skips all the steps that are left.
    pub async fn promote_rollout(&self, namespace: &str, name: &str, full: bool) -> Result<Applied<Rollout>> {
        self.tell_rollout(namespace, name, "promote", json!({"full": full})).await
    }

    /// Sends the traffic back to the stable service, and removes the rules.
    pub async fn abort_rollout(&self, namespace: &str, name: &str) -> Result<Applied<Rollout>> {
        self.tell_rollout(namespace, name, "abort", json!({})).await
    }

    /// Starts an aborted rollout again from its first step.
    pub async fn retry_rollout(&self, namespace: &str, name: &str) -> Result<Applied<Rollout>> {
        self.tell_rollout(namespace, name, "retry", json!({})).await
    }

    /// Passes or fails the current experiment, analysis or plugin step.
    pub async fn judge_rollout(&self, namespace: &str, name: &str, verdict: &Verdict) -> Result<Applied<Rollout>> {
        self.tell_rollout(namespace, name, "verdict", json!(verdict)).await
    }

    async fn tell_rollout(&self, namespace: &str, name: &str, verb: &str, body: Value) -> Result<Applied<Rollout>> {
        self.apply(request(Once, Method::POST, ["rollouts", namespace, name], &[verb])?.json(&body)).await
    }
}
