//! Routes and rollouts.

use hyper::Method;
use serde_json::{Value, json};
use trimtab_schemas::check::checked_dotted_id;

use super::Client;
use super::resources::about;
use super::transport::Repeat::Once;
use super::transport::Request;
use crate::{Applied, Destination, Listing, NamedRouter, Query, Result, Rollout, RouteRule, Verdict};

/// Routes and rollouts. Each call does what [`Traffic`](crate::Traffic)'s of the same name does.
impl Client {
    /// Every route, as Traefik's HTTP provider takes them.
    pub async fn traefik_configuration(&self) -> Result<Value> {
        self.call(Request::get(&["traefik"])).await
    }

    /// The same, for the router of this name. Planned stops and rollouts wait for it from now on.
    pub async fn traefik_configuration_for(&self, router: &str) -> Result<Value> {
        self.call(Request::get(&["traefik"]).query(&[("router", checked_dotted_id("router", router)?)])).await
    }

    /// The routers that have named themselves.
    pub async fn list_routers(&self, query: &Query) -> Result<Listing<NamedRouter>> {
        self.call(Request::get(&["routers"]).query(query)).await
    }

    /// Stops waiting for a router until it next polls, and says whether there was one.
    pub async fn delete_router(&self, name: &str) -> Result<bool> {
        self.remove(Request::new(Once, Method::DELETE, &["routers", checked_dotted_id("name", name)?])).await
    }

    /// Gives up the routes that an emptied backend lost, and says whether any were missing.
    pub async fn resume_routing(&self) -> Result<bool> {
        let answer: Value = self.call(Request::new(Once, Method::POST, &["traefik", "resume"])).await?;
        Ok(answer["resumed"] == true)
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

    /// The same, only if the rollout is at this step.
    pub async fn promote_rollout_step(
        &self,
        namespace: &str,
        name: &str,
        step: u32,
        full: bool,
    ) -> Result<Applied<Rollout>> {
        self.tell_rollout(namespace, name, "promote", json!({"full": full, "step": step})).await
    }

    /// Aborts a rollout that is under way, or goes straight back from its promotion.
    pub async fn undo_rollout(&self, namespace: &str, name: &str) -> Result<Applied<Rollout>> {
        self.tell_rollout(namespace, name, "undo", json!({})).await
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
        self.apply(about::<Rollout>(Once, Method::POST, &[namespace, name], &[verb])?.json(&body)).await
    }
}
