//! Actual LRPs and stop requests.

use trimtab_schemas::input;

use super::{Reply, listed, no_content, ok};
use crate::server::bodies::{ActualReport, EvacuationAnswer};
use crate::server::call::Call;
use crate::server::problem::Problem;
use crate::{ActualLrp, Instance, RunReport, StopRequest};

const GUID: &str = "process_guid";

/// The fields that each kind of report needs.
pub(in crate::server) const HOLDER: &[&str] = &["instance_guid", "cell_id"];
pub(in crate::server) const HOLDER_AND_HOST: &[&str] = &["instance_guid", "cell_id", "host"];
pub(in crate::server) const REASON: &[&str] = &["reason"];

async fn report(call: &Call, required: &[&str]) -> Result<(Instance, ActualReport), Problem> {
    let mut body = ActualReport::decode(call.json()?, required)?;
    let (instance_guid, cell_id) =
        (body.instance_guid.take().unwrap_or_default(), body.cell_id.take().unwrap_or_default());
    Ok((Instance::new(call.segment(GUID), call.index()?, instance_guid, cell_id), body))
}

fn record_if_any(record: Option<ActualLrp>) -> Reply {
    record.map_or_else(|| no_content(()), ok)
}

pub(in crate::server) async fn list(call: Call) -> Reply {
    listed(call, |store, query| async move { store.lrps().get_all_actual_lrps(&query).await }).await
}

pub(in crate::server) async fn claim(call: Call) -> Reply {
    let (instance, _) = report(&call, HOLDER).await?;
    ok(call.store().lrps().report_actual_lrp_as_starting(&instance).await?)
}

pub(in crate::server) async fn place(call: Call) -> Reply {
    let (instance, _) = report(&call, HOLDER).await?;
    ok(call.store().lrps().place_actual_lrp(&instance).await?)
}

pub(in crate::server) async fn run(call: Call) -> Reply {
    let (instance, body) = report(&call, HOLDER_AND_HOST).await?;
    let mut running = RunReport::new(body.host.unwrap_or_default()).ports(body.ports.unwrap_or_default());
    running.domain = body.domain;
    ok(call.store().lrps().report_actual_lrp_as_running(&instance, &running).await?)
}

pub(in crate::server) async fn crash(call: Call) -> Reply {
    let (instance, body) = report(&call, HOLDER).await?;
    record_if_any(call.store().lrps().crash_actual_lrp(&instance, &body.reason.unwrap_or_default()).await?)
}

pub(in crate::server) async fn evacuate(call: Call) -> Reply {
    let (instance, _) = report(&call, HOLDER).await?;
    ok(EvacuationAnswer { answer: call.store().lrps().evacuate_actual_lrp(&instance).await? })
}

pub(in crate::server) async fn fail_placement(call: Call) -> Reply {
    let (slot, body) = report(&call, REASON).await?;
    let reason = body.reason.unwrap_or_default();
    record_if_any(call.store().lrps().fail_placement(&slot.process_guid, slot.index, &reason).await?)
}

pub(in crate::server) async fn retire(call: Call) -> Reply {
    // It acts on the whole index, so a body that names an instance is a mistake.
    input::decode::<crate::server::bodies::Nothing>(call.json()?)?;
    no_content(call.store().lrps().retire_actual_lrp(call.segment(GUID), call.index()?).await?)
}

pub(in crate::server) async fn remove(call: Call) -> Reply {
    let (guid, instance_guid) = (call.segment(GUID), call.segment("instance_guid"));
    no_content(call.store().lrps().remove_actual_lrp_for_index(guid, call.index()?, instance_guid).await?)
}

pub(in crate::server) async fn report_instance(call: Call) -> Reply {
    let report = call.body()?;
    ok(call.store().lrps().report_instance(&report).await?)
}

pub(in crate::server) async fn list_ends(call: Call) -> Reply {
    listed(call, |store, query| async move { store.lrps().list_instance_ends(&query).await }).await
}

pub(in crate::server) async fn list_stops(call: Call) -> Reply {
    listed(call, |store, query| async move { store.lrps().get_all_stop_lrp_instances(&query).await }).await
}

pub(in crate::server) async fn request_stops(call: Call) -> Reply {
    let requests: Vec<StopRequest> = input::decode_list(call.json()?)?;
    no_content(call.store().lrps().request_stop_lrp_instances(&requests).await?)
}

pub(in crate::server) async fn resolve_stop(call: Call) -> Reply {
    let request = StopRequest::new(call.segment(GUID), call.index()?, call.segment("instance_guid"));
    no_content(call.store().lrps().resolve_stop_lrp_instance(&request).await?)
}
