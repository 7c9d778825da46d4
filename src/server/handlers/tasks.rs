//! Tasks and secrets, beyond the routes that every described kind has.

use hyper::header::{CACHE_CONTROL, HeaderValue};

use super::conditional::{applied, current};
use super::{Reply, no_content, ok};
use crate::server::bodies::{Nothing, Rotated, TaskPlace};
use crate::server::call::Call;

const GUID: &str = "task_guid";

pub(in crate::server) async fn cancel(call: Call) -> Reply {
    let Nothing {} = call.body()?;
    applied(call.store().tasks().cancel(call.segment(GUID)).await?)
}

pub(in crate::server) async fn place(call: Call) -> Reply {
    let TaskPlace { cell_id } = call.body()?;
    ok(call.store().tasks().place(call.segment(GUID), &cell_id).await?)
}

pub(in crate::server) async fn start(call: Call) -> Reply {
    no_content(call.store().tasks().start(&call.body()?).await?)
}

pub(in crate::server) async fn report(call: Call) -> Reply {
    no_content(call.store().tasks().report(&call.body()?).await?)
}

pub(in crate::server) async fn read_secret(call: Call) -> Reply {
    let mut response = current(&call, &call.store().secrets().get(call.segment("name")).await?)?;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

pub(in crate::server) async fn update_secret(call: Call) -> Reply {
    applied(call.store().secrets().update(&call.record()?).await?)
}

pub(in crate::server) async fn rotate_secrets(call: Call) -> Reply {
    let Nothing {} = call.body()?;
    ok(Rotated { rotated: call.store().secrets().rotate().await? })
}
