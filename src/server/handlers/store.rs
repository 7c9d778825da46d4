//! Routes about the store as a whole.

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use super::{Reply, ok};
use crate::Error;
use crate::server::bodies::{ConvergeQuery, Nothing, Placed, Probe};
use crate::server::call::Call;
use crate::server::openapi;
use crate::server::response::{self, Body};

/// A probe wants a quick no more than a late yes.
const READY_TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::server) async fn converge(call: Call) -> Reply {
    // A `dry_run` put in the body by mistake must not give a real run.
    call.body::<Nothing>()?;
    let (store, ConvergeQuery { dry_run, lrps_only }) = (call.store(), call.query()?);
    ok(match (lrps_only, dry_run) {
        (false, false) => store.converge().await,
        (false, true) => store.converge_dry_run().await,
        (true, false) => store.lrps().converge_lrps().await,
        (true, true) => store.lrps().converge_lrps_dry_run().await,
    }?)
}

pub(in crate::server) async fn place(call: Call) -> Reply {
    call.body::<Nothing>()?;
    ok(Placed { placed: call.store().place().await? })
}

pub(in crate::server) async fn status(call: Call) -> Reply {
    ok(call.store().status().await?)
}

pub(in crate::server) async fn metrics(call: Call) -> Reply {
    let text = call.store().metrics().await + &call.state.metrics.text();
    Ok(response::of("text/plain; version=0.0.4; charset=utf-8", Body::Whole(text.into())))
}

pub(in crate::server) async fn healthy(_: Call) -> Reply {
    ok(Probe { status: "ok" })
}

pub(in crate::server) async fn ready(call: Call) -> Reply {
    let current = tokio::time::timeout(READY_TIMEOUT, call.store().core().current_or_partial()).await;
    // Anyone may ask, so the answer names nothing of the backend.
    let snapshot = current.ok().and_then(Result::ok).ok_or_else(|| {
        Error::unavailable(format!("no current read was possible within {READY_TIMEOUT:?}; `trimtab status` says why"))
    })?;
    snapshot.must_be_whole().map_err(|_| Error::unavailable("an import has not finished"))?;
    ok(Probe { status: "ok" })
}

pub(in crate::server) async fn describe_api(_: Call) -> Reply {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(openapi::document);
    ok(&*DOCUMENT)
}
