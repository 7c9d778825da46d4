//! Desired LRPs.

use super::conditional::{applied, guarded};
use super::resources::read;
use super::{Reply, listed, ok};
use crate::DesiredLrp;
use crate::server::bodies::{Move, Nothing, Scale, Undo};
use crate::server::call::Call;

const GUID: &str = "process_guid";

pub(in crate::server) async fn scale(call: Call) -> Reply {
    let (Scale { instances }, lrps) = (call.body()?, call.store().lrps());
    let scale = async |precondition| lrps.scale_lrp_if(call.segment(GUID), instances, precondition).await;
    applied(guarded(&call, async || read::<DesiredLrp>(&call).await, scale).await?)
}

pub(in crate::server) async fn instances(call: Call) -> Reply {
    let guid = call.segment(GUID).to_owned();
    listed(call, move |store, query| {
        let query = query.process_guid(&guid);
        async move { store.lrps().list_representatives(&query).await }
    })
    .await
}

pub(in crate::server) async fn versions(call: Call) -> Reply {
    let as_text = |version| serde_json::value::to_raw_value(&version).expect("records have only text keys");
    ok(call.store().lrps().list_versions_as(call.segment(GUID), as_text).await?)
}

pub(in crate::server) async fn version(call: Call) -> Reply {
    ok(call.store().lrps().get_lrp_version(call.segment(GUID), call.number("version")?).await?)
}

pub(in crate::server) async fn undo(call: Call) -> Reply {
    let Undo { to } = call.body()?;
    applied(call.store().lrps().undo_lrp(call.segment(GUID), to).await?)
}

pub(in crate::server) async fn restart(call: Call) -> Reply {
    let Nothing {} = call.body()?;
    applied(call.store().lrps().restart_lrp(call.segment(GUID)).await?)
}

pub(in crate::server) async fn homes(call: Call) -> Reply {
    listed(call, |store, query| async move { store.lrps().list_homes(&query).await }).await
}

pub(in crate::server) async fn relocate(call: Call) -> Reply {
    let Move { to } = call.body()?;
    ok(call.store().lrps().move_lrp(call.segment(GUID), call.index()?, to.as_deref()).await?)
}
