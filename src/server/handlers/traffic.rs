//! Routes and rollouts.

use super::conditional::applied;
use super::{Reply, ok};
use crate::server::bodies::{Nothing, Promotion, RuleChange, Weights};
use crate::server::call::Call;
use crate::{Error, RouteRule};

pub(in crate::server) async fn traefik(call: Call) -> Reply {
    ok(call.store().traffic().traefik_configuration().await?)
}

pub(in crate::server) async fn set_weight(call: Call) -> Reply {
    let Weights { weight, extras } = call.body()?;
    let (namespace, name) = call.named();
    applied(call.store().traffic().set_rollout_weight(namespace, name, weight, &extras).await?)
}

pub(in crate::server) async fn set_rule(call: Call) -> Reply {
    let rule = match call.body()? {
        RuleChange { header: Some(rule), mirror: None } => RouteRule::Header(rule),
        RuleChange { header: None, mirror: Some(rule) } => RouteRule::Mirror(rule),
        _ => return Err(Error::invalid("body", "must have exactly one of header and mirror").into()),
    };
    let (namespace, name) = call.named();
    applied(call.store().traffic().set_rollout_rule(namespace, name, &rule).await?)
}

pub(in crate::server) async fn promote(call: Call) -> Reply {
    let Promotion { full } = call.body()?;
    let (namespace, name) = call.named();
    applied(call.store().traffic().promote_rollout(namespace, name, full).await?)
}

pub(in crate::server) async fn abort(call: Call) -> Reply {
    let Nothing {} = call.body()?;
    let (namespace, name) = call.named();
    applied(call.store().traffic().abort_rollout(namespace, name).await?)
}

pub(in crate::server) async fn retry(call: Call) -> Reply {
    let Nothing {} = call.body()?;
    let (namespace, name) = call.named();
    applied(call.store().traffic().retry_rollout(namespace, name).await?)
}

pub(in crate::server) async fn judge(call: Call) -> Reply {
    let verdict = call.body()?;
    let (namespace, name) = call.named();
    applied(call.store().traffic().judge_rollout(namespace, name, &verdict).await?)
}
