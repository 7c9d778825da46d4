//! Placing many instances on cells that exist only as records.

use std::time::Duration;

use futures_util::future::try_join_all;
use trimtab::{CellRegistration, DesiredLrp, PortMapping, Store, json};

use crate::Result;
use crate::etcd::Etcd;
use crate::load::{Sample, for_each};

const CELLS: u32 = 1_000;
const COPIES_OF_EACH: u32 = 100;

/// It has room for 512 instances, and stays present for the whole run.
pub fn cell(number: u32) -> CellRegistration {
    let cell = CellRegistration::new(format!("cell-{number:04}"), "linux").zone(format!("zone-{}", number % 3));
    cell.memory_mb(65_536).ttl(Duration::from_secs(3_600))
}

/// Desires the instances, and times one pass that claims them all, each with a port.
pub async fn fill(store: &Store, cell_count: u32, copies: u32) -> Result<Sample> {
    let (cells, lrps) = (store.cells(), store.lrps());
    let registrations: Vec<CellRegistration> = (0..cell_count).map(cell).collect();
    try_join_all(registrations.iter().map(|cell| cells.heartbeat(cell))).await?;
    let desire = async |n: u32| {
        let lrp = DesiredLrp::new(format!("process-{n:04}"), "linux").action(json!({"run": {"path": "./server"}}));
        let lrp = lrp.instances(COPIES_OF_EACH).memory_mb(128).ports([PortMapping::new(8080)]);
        Ok(lrps.desire_lrp(&lrp).await.map(drop)?)
    };
    for_each(0..copies / COPIES_OF_EACH, desire).await?;
    Sample::time(async {
        let placed = store.place().await?;
        if placed == u64::from(copies) { Ok(()) } else { Err(format!("only {placed} were placed").into()) }
    })
    .await
}

/// On a fresh etcd.
pub async fn round(copies: u32) -> Result<Sample> {
    let etcd = Etcd::start();
    let store = crate::ours::open(&etcd.url, "/placing").await?;
    let sample = fill(&store, CELLS, copies).await;
    store.shutdown().await;
    sample
}
