//! Cells, their taints, and domains.

use std::time::Duration;

use super::conditional::removed;
use super::{Reply, listed, no_content, ok};
use crate::Domain;
use crate::server::bodies::{Confirmed, EndCellQuery};
use crate::server::call::Call;
use crate::server::tokens::Role;

const ID: &str = "cell_id";

pub(in crate::server) async fn list(call: Call) -> Reply {
    listed(call, |store, query| async move { store.cells().list(&query).await }).await
}

pub(in crate::server) async fn get(call: Call) -> Reply {
    ok(call.store().cells().get(call.segment(ID)).await?)
}

pub(in crate::server) async fn heartbeat(call: Call) -> Reply {
    let registration = call.record()?;
    ok(call.store().cells().heartbeat(&registration).await?)
}

pub(in crate::server) async fn confirm(call: Call) -> Reply {
    let census = call.body()?;
    ok(Confirmed { confirmed: call.store().cells().confirm(call.segment(ID), &census).await? })
}

pub(in crate::server) async fn end(call: Call) -> Reply {
    let (cells, id) = (call.store().cells(), call.segment(ID));
    let EndCellQuery { forget } = call.query()?;
    if !forget {
        return no_content(cells.end_presence(id).await?);
    }
    // This erases an operator's taints.
    call.caller.role.must_be_among(&[Role::Admin])?;
    removed(cells.forget(id).await?)
}

pub(in crate::server) async fn taints(call: Call) -> Reply {
    ok(call.store().cells().get(call.segment(ID)).await?.taints)
}

pub(in crate::server) async fn set_taint(call: Call) -> Reply {
    let taint = call.record_with(&["key"])?;
    ok(call.store().cells().set_taint(call.segment(ID), &taint).await?)
}

pub(in crate::server) async fn remove_taint(call: Call) -> Reply {
    ok(call.store().cells().remove_taint(call.segment(ID), call.segment("key")).await?)
}

pub(in crate::server) async fn upsert_domain(call: Call) -> Reply {
    let domain: Domain = call.record()?;
    ok(call.store().domains().upsert(&domain.name, Duration::from_millis(domain.ttl_ms)).await?)
}
