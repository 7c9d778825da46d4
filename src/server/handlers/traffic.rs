//! Routes and rollouts.

use super::conditional::{applied, removed};
use super::{Reply, listed, ok};
use crate::server::bodies::{Nothing, Promotion, Resumed, RouterQuery, RuleChange, Weights};
use crate::server::call::Call;
use crate::server::tokens::Role;
use crate::{Error, RouteRule};

pub(in crate::server) async fn traefik(call: Call) -> Reply {
    let (RouterQuery { router }, traffic) = (call.query()?, call.store().traffic());
    if router.is_some() {
        call.caller.role.must_be_among(&[Role::Admin, Role::Router])?;
    }
    let (document, news) = traffic.fetch(router.as_deref()).await?;
    // The reply goes first, so a daemon that dies in between has not recorded a document that never arrived.
    if let Some((router, fetch)) = router.zip(news) {
        tokio::task::spawn_local(async move {
            if let Err(error) = traffic.note_fetch(&router, fetch).await {
                tracing::warn!(router, %error, "cannot record what a router has fetched");
            }
        });
    }
    ok(document)
}

pub(in crate::server) async fn resume(call: Call) -> Reply {
    let Nothing {} = call.body()?;
    ok(Resumed { resumed: call.store().traffic().resume_routing().await? })
}

pub(in crate::server) async fn list_routers(call: Call) -> Reply {
    listed(call, |store, query| async move { store.traffic().list_routers(&query).await }).await
}

pub(in crate::server) async fn delete_router(call: Call) -> Reply {
    removed(call.store().traffic().delete_router(call.segment("name")).await?)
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
    let (Promotion { full, step }, traffic) = (call.body()?, call.store().traffic());
    let (namespace, name) = call.named();
    applied(match step {
        Some(step) => traffic.promote_rollout_step(namespace, name, step, full).await?,
        None => traffic.promote_rollout(namespace, name, full).await?,
    })
}

pub(in crate::server) async fn undo(call: Call) -> Reply {
    let Nothing {} = call.body()?;
    let (namespace, name) = call.named();
    applied(call.store().traffic().undo_rollout(namespace, name).await?)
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
