//! Routes and rollouts.

use crate::{Error, Rollout, Route, RouteRule};

use super::conditional::{applied, current, guarded, removed};
use super::{Reply, ok};
use crate::server::bodies::{Nothing, Promotion, RuleChange, Weights};
use crate::server::call::Call;

pub(in crate::server) async fn list_routes(call: Call) -> Reply {
    ok(call.store().traffic().list_routes(&call.query()?).await?)
}

pub(in crate::server) async fn get_route(call: Call) -> Reply {
    let (namespace, name) = call.named();
    current(&call, &call.store().traffic().get_route(namespace, name).await?)
}

pub(in crate::server) async fn put_route(call: Call) -> Reply {
    let (route, traffic): (Route, _) = (call.record()?, call.store().traffic());
    let read = async || traffic.get_route(&route.namespace, &route.name).await;
    applied(guarded(&call, read, async |precondition| traffic.put_route_if(&route, precondition).await).await?)
}

pub(in crate::server) async fn delete_route(call: Call) -> Reply {
    let ((namespace, name), traffic) = (call.named(), call.store().traffic());
    let read = async || traffic.get_route(namespace, name).await;
    removed(
        guarded(&call, read, async |precondition| traffic.delete_route_if(namespace, name, precondition).await).await?,
    )
}

pub(in crate::server) async fn traefik(call: Call) -> Reply {
    ok(call.store().traffic().traefik_configuration().await?)
}

pub(in crate::server) async fn list_rollouts(call: Call) -> Reply {
    ok(call.store().traffic().list_rollouts(&call.query()?).await?)
}

pub(in crate::server) async fn get_rollout(call: Call) -> Reply {
    let (namespace, name) = call.named();
    current(&call, &call.store().traffic().get_rollout(namespace, name).await?)
}

pub(in crate::server) async fn put_rollout(call: Call) -> Reply {
    let (rollout, traffic): (Rollout, _) = (call.record()?, call.store().traffic());
    let read = async || traffic.get_rollout(&rollout.namespace, &rollout.name).await;
    applied(guarded(&call, read, async |precondition| traffic.put_rollout_if(&rollout, precondition).await).await?)
}

pub(in crate::server) async fn delete_rollout(call: Call) -> Reply {
    let ((namespace, name), traffic) = (call.named(), call.store().traffic());
    let read = async || traffic.get_rollout(namespace, name).await;
    removed(
        guarded(&call, read, async |precondition| traffic.delete_rollout_if(namespace, name, precondition).await)
            .await?,
    )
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
