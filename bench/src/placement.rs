//! Placing many copies on cells that exist only as records.

use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use trimtab::{CellRegistration, DesiredLrp, PortMapping, Store, json};

use crate::Result;
use crate::etcd::Etcd;
use crate::load::{Caller, Sample, Tally};

const CELLS: u32 = 1_000;
const COPIES_OF_EACH: u32 = 100;

/// Fills a fresh etcd with unclaimed copies, and times one pass that claims them all, each with a port.
pub async fn round(copies: u32) -> Result<Sample> {
    let etcd = Etcd::start();
    let store = crate::ours::open(&etcd.url, "/placing").await?;
    let (cells, lrps) = (store.cells(), store.lrps());
    let cell = |n: u32| {
        let cell = CellRegistration::new(format!("cell-{n:04}"), "linux").zone(format!("zone-{}", n % 3));
        cell.memory_mb(32_768).ttl(Duration::from_secs(3_600))
    };
    let registrations: Vec<CellRegistration> = (0..CELLS).map(cell).collect();
    try_join_all(registrations.iter().map(|cell| cells.heartbeat(cell))).await?;
    for n in 0..copies / COPIES_OF_EACH {
        let lrp = DesiredLrp::new(format!("process-{n:04}"), "linux").action(json!({"run": {"path": "./server"}}));
        lrps.desire_lrp(&lrp.instances(COPIES_OF_EACH).memory_mb(128).ports([PortMapping::new(8080)])).await?;
    }
    let mut tally = Tally::default();
    tally.add(vec![Placer { store: store.clone(), copies }], 1).await?;
    store.shutdown().await;
    Ok(tally.sample())
}

struct Placer {
    store: Store,
    copies: u32,
}

impl Caller for Placer {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let placed = self.store.place().await?;
            if placed == u64::from(self.copies) { Ok(()) } else { Err(format!("only {placed} were placed").into()) }
        })
    }
}
