//! Desired LRPs.

use crate::{DesiredLrp, Result};

use super::conditional::{applied, current, guarded, removed};
use super::{Reply, ok};
use crate::server::bodies::Scale;
use crate::server::call::Call;

const GUID: &str = "process_guid";

async fn read(call: &Call) -> Result<DesiredLrp> {
    call.store().lrps().get_desired_lrp(call.segment(GUID)).await
}

pub(in crate::server) async fn list(call: Call) -> Reply {
    ok(call.store().lrps().get_all_desired_lrps(&call.query()?).await?)
}

pub(in crate::server) async fn get(call: Call) -> Reply {
    current(&call, &read(&call).await?)
}

pub(in crate::server) async fn put(call: Call) -> Reply {
    let (lrp, lrps): (DesiredLrp, _) = (call.record()?, call.store().lrps());
    applied(
        guarded(&call, async || read(&call).await, async |precondition| lrps.desire_lrp_if(&lrp, precondition).await)
            .await?,
    )
}

pub(in crate::server) async fn delete(call: Call) -> Reply {
    let remove = async |precondition| call.store().lrps().remove_desired_lrp_if(call.segment(GUID), precondition).await;
    removed(guarded(&call, async || read(&call).await, remove).await?)
}

pub(in crate::server) async fn scale(call: Call) -> Reply {
    let (Scale { instances }, lrps) = (call.body()?, call.store().lrps());
    let scale = async |precondition| lrps.scale_lrp_if(call.segment(GUID), instances, precondition).await;
    applied(guarded(&call, async || read(&call).await, scale).await?)
}

pub(in crate::server) async fn instances(call: Call) -> Reply {
    ok(call.store().lrps().instance_status(call.segment(GUID)).await?)
}
