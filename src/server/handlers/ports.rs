//! Pools of ports.

use super::{Reply, listed, ok};
use crate::server::bodies::{PoolAnswer, PoolRequest};
use crate::server::call::Call;
use crate::server::problem::Problem;
use crate::{Error, ErrorCode};

fn pool(call: &Call) -> (&str, &str) {
    (call.segment("cell_id"), call.segment("range"))
}

fn required<T>(field: &str, value: Option<T>) -> Result<T, Problem> {
    Ok(value.ok_or_else(|| Error::invalid(field, "is required").with_code(ErrorCode::InvalidRequest))?)
}

pub(in crate::server) async fn get_pool(call: Call) -> Reply {
    let (cell, range) = pool(&call);
    ok(call.store().ports().get_pool(cell, range).await?)
}

pub(in crate::server) async fn allocate(call: Call) -> Reply {
    let PoolRequest { ref_id, id, count, contiguous, .. } = call.body()?;
    let ((cell, range), count) = (pool(&call), required("count", count)? as usize);
    ok(PoolAnswer { ports: call.store().ports().allocate(cell, range, &ref_id, &id, count, contiguous).await? })
}

pub(in crate::server) async fn set_used(call: Call) -> Reply {
    let PoolRequest { ref_id, id, ports, .. } = call.body()?;
    let ((cell, range), ports) = (pool(&call), required("ports", ports)?);
    ok(PoolAnswer { ports: call.store().ports().set_used(cell, range, &ref_id, &id, &ports).await? })
}

pub(in crate::server) async fn release(call: Call) -> Reply {
    let PoolRequest { ref_id, id, .. } = call.body()?;
    let (cell, range) = pool(&call);
    call.store().ports().release(cell, range, &ref_id, &id).await?;
    ok(PoolAnswer { ports: Vec::new() })
}

pub(in crate::server) async fn list_holdings(call: Call) -> Reply {
    listed(call, |store, query| async move { store.ports().list_holdings(&query).await }).await
}
