//! Desired LRPs.

use super::conditional::{applied, guarded};
use super::resources::read;
use super::{Reply, ok};
use crate::DesiredLrp;
use crate::server::bodies::Scale;
use crate::server::call::Call;

const GUID: &str = "process_guid";

pub(in crate::server) async fn scale(call: Call) -> Reply {
    let (Scale { instances }, lrps) = (call.body()?, call.store().lrps());
    let scale = async |precondition| lrps.scale_lrp_if(call.segment(GUID), instances, precondition).await;
    applied(guarded(&call, async || read::<DesiredLrp>(&call).await, scale).await?)
}

pub(in crate::server) async fn instances(call: Call) -> Reply {
    ok(call.store().lrps().instance_status(call.segment(GUID)).await?)
}
