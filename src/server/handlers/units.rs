//! Members, groups and their units.

use super::conditional::applied;
use super::{Reply, listed, no_content, ok};
use crate::server::bodies::{NewStatus, Nothing, ReplacesQuery};
use crate::server::call::Call;
use crate::{Group, Member, Result, SchedulingStatus, UnitKey};

/// A unit's key is three segments, or one with its slashes escaped.
fn unit_key(call: &Call) -> Result<UnitKey> {
    match call.named() {
        ("", _) => call.segment("unit_key").parse(),
        (namespace, name) => format!("{}/{namespace}/{name}", call.segment("kind")).parse(),
    }
}

pub(in crate::server) async fn list_units(call: Call) -> Reply {
    listed(call, |store, query| async move { store.units().list_units(&query).await }).await
}

pub(in crate::server) async fn get_unit(call: Call) -> Reply {
    ok(call.store().units().get_unit_status(&unit_key(&call)?).await?)
}

pub(in crate::server) async fn set_status(call: Call) -> Reply {
    let NewStatus { status } = call.body()?;
    let status = SchedulingStatus::decode(&status.as_str().map_or_else(|| status.to_string(), str::to_owned))?;
    ok(call.store().units().set_unit_scheduling_status(&unit_key(&call)?, status).await?)
}

pub(in crate::server) async fn put_group(call: Call) -> Reply {
    let (new, ReplacesQuery { replaces }): (Group, _) = (call.record()?, call.query()?);
    let mut old = new.clone();
    if let Some(replaces) = replaces {
        let (namespace, name) = replaces.split_once('/').unwrap_or((&new.namespace, &replaces));
        (old.namespace, old.name) = (namespace.to_owned(), name.to_owned());
    }
    applied(call.store().units().update_group(&old, &new).await?)
}

pub(in crate::server) async fn bind(call: Call) -> Reply {
    let binding = call.record()?;
    ok(call.store().units().bind_gang(&binding).await?)
}

pub(in crate::server) async fn add_member(call: Call) -> Reply {
    let member = call.body()?;
    applied(call.store().units().add_member(&member).await?)
}

pub(in crate::server) async fn put_member(call: Call) -> Reply {
    let (new, ReplacesQuery { replaces }): (Member, _) = (call.record()?, call.query()?);
    let mut old = new.clone();
    old.uid = replaces.unwrap_or(old.uid);
    applied(call.store().units().update_member(&old, &new).await?)
}

pub(in crate::server) async fn assume(call: Call) -> Reply {
    let member = call.record()?;
    ok(call.store().units().assume_member(&member).await?)
}

pub(in crate::server) async fn forget(call: Call) -> Reply {
    call.body::<Nothing>()?;
    no_content(call.store().units().forget_member(call.segment("uid")).await?)
}
