//! Game servers and allocations.

use std::time::Duration;

use super::{Reply, listed, no_content, ok};
use crate::server::bodies::{Nothing, Ping, Release, Reservation};
use crate::server::call::Call;

pub(in crate::server) async fn update(call: Call) -> Reply {
    let (update, (namespace, name)) = (call.body()?, call.named());
    ok(call.store().game_servers().update(namespace, name, &update).await?)
}

pub(in crate::server) async fn report(call: Call) -> Reply {
    let (report, (namespace, name)) = (call.body()?, call.named());
    ok(call.store().game_servers().report_workload(namespace, name, &report).await?)
}

pub(in crate::server) async fn ping(call: Call) -> Reply {
    let (Ping { uid }, (namespace, name)) = (call.body()?, call.named());
    no_content(call.store().game_servers().ping(namespace, name, uid).await?)
}

pub(in crate::server) async fn reserve(call: Call) -> Reply {
    let (Reservation { duration_ms }, (namespace, name)) = (call.body()?, call.named());
    ok(call.store().game_servers().reserve(namespace, name, Duration::from_millis(duration_ms)).await?)
}

pub(in crate::server) async fn unreserve(call: Call) -> Reply {
    let (Nothing {}, (namespace, name)) = (call.body()?, call.named());
    ok(call.store().game_servers().unreserve(namespace, name).await?)
}

pub(in crate::server) async fn release(call: Call) -> Reply {
    let (Release { request_key }, (namespace, name)) = (call.body()?, call.named());
    no_content(call.store().game_servers().release_server(namespace, name, &request_key).await?)
}

pub(in crate::server) async fn allocate(call: Call) -> Reply {
    let request = call.body()?;
    ok(call.store().game_servers().allocate_server(&request).await?)
}

pub(in crate::server) async fn list_allocations(call: Call) -> Reply {
    listed(call, |store, query| async move { store.game_servers().list_allocations(&query).await }).await
}

pub(in crate::server) async fn get_allocation(call: Call) -> Reply {
    ok(call.store().game_servers().get_allocation(call.segment("namespace"), call.segment("request_key")).await?)
}
