//! Routes and rollouts.

use hyper::Method;
use serde_json::{Value, json};

use super::Client;
use super::resources::about;
use super::transport::Repeat::Once;
use super::transport::Request;
use crate::{Applied, Destination, Result, Rollout, RouteRule, Verdict};

/// Routes and rollouts. Each call does what [`Traffic`](crate::Traffic)'s of the same name does.
impl Client {
    /// Every route, as Traefik's HTTP provider takes them.
    pub async fn traefik_configuration(&self) -> Result<Value> {
        self.call(Request::get(&["traefik"])).await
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
        self.apply(about::<Rollout>(Once, Method::POST, &[namespace, name], &[verb])?.json(&body)).await
    }
}
