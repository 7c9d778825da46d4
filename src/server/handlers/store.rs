//! Routes about the store as a whole.

use std::sync::LazyLock;

use serde_json::Value;

use super::{Reply, ok};
use crate::server::bodies::{ConvergeQuery, Health, Nothing};
use crate::server::call::Call;
use crate::server::openapi;

pub(in crate::server) async fn converge(mut call: Call) -> Reply {
    // A `dry_run` put in the body by mistake must not give a real run.
    trimtab_schemas::input::decode::<Nothing>(call.json().await?)?;
    let (lrps, ConvergeQuery { dry_run }) = (call.store().lrps(), call.query()?);
    ok(if dry_run { lrps.converge_lrps_dry_run().await } else { lrps.converge_lrps().await }?)
}

pub(in crate::server) async fn status(call: Call) -> Reply {
    ok(call.store().status().await?)
}

pub(in crate::server) async fn healthy(_: Call) -> Reply {
    ok(Health { status: "ok" })
}

pub(in crate::server) async fn ready(call: Call) -> Reply {
    call.store().revision().await?;
    ok(Health { status: "ok" })
}

pub(in crate::server) async fn describe_api(_: Call) -> Reply {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(openapi::document);
    ok(&*DOCUMENT)
}
