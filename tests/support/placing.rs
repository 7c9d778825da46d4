//! Cells that exist only as records, for the planner to fill.

use std::collections::BTreeMap;

use trimtab::{ActualLrp, ActualState, CellRegistration, Query};

use super::world::World;
use super::{address, seconds};

impl World {
    pub async fn offer(&self, cell: &str, memory_mb: u64) {
        self.offer_as(CellRegistration::new(cell, "linux").memory_mb(memory_mb)).await;
    }

    pub async fn offer_as(&self, cell: CellRegistration) {
        self.store.cells().heartbeat(&cell.ttl(seconds(3_600))).await.unwrap();
    }

    pub async fn place(&self) -> u64 {
        self.store.place().await.unwrap()
    }

    pub async fn copies(&self, guid: &str) -> Vec<ActualLrp> {
        self.lrps.get_actual_lrps_by_process_guid(guid, None).await.unwrap().items
    }

    /// How many copies of a process each cell holds, like `ash 2, birch 1`.
    pub async fn spread(&self, guid: &str) -> String {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for cell in self.copies(guid).await.into_iter().filter_map(|copy| copy.cell_id) {
            *counts.entry(cell).or_default() += 1;
        }
        counts.iter().map(|(cell, count)| format!("{cell} {count}")).collect::<Vec<_>>().join(", ")
    }

    /// Does what the present cells would: starts what is claimed, and ends what is stopping. Says whether there was any.
    ///
    /// If a version's last action names the `build` "broken" its instances crash, and with "hangs" they never run.
    pub async fn obey(&self) -> bool {
        let mut acted = false;
        for copy in self.lrps.get_all_actual_lrps(&Query::all()).await.unwrap().items {
            let Some(holder) = copy.holder().filter(|_| copy.unrouting.is_none()) else { continue };
            match (copy.stopping, copy.state) {
                _ if !self.store.cells().get(&holder.cell_id).await.unwrap().present => continue,
                (true, _) => self.lrps.remove_actual_lrp(&copy).await.unwrap(),
                (_, ActualState::Claimed) => {
                    let version = self.lrps.get_lrp_version(&holder.process_guid, copy.version_number()).await;
                    let (action, address) = (
                        version.ok().and_then(|mut it| it.process.actions.pop()),
                        address().ports(copy.assigned_ports),
                    );
                    match action.unwrap_or_default()["build"].as_str() {
                        Some("hangs") => continue,
                        Some("broken") => drop(self.lrps.crash_actual_lrp(&holder, "exit 1").await.unwrap()),
                        _ => drop(self.lrps.report_actual_lrp_as_running(&holder, &address).await.unwrap()),
                    }
                }
                _ => continue,
            }
            acted = true;
        }
        acted
    }

    /// One round of convergence, placement and the cells' work. Says whether anything happened.
    pub async fn step(&self) -> bool {
        (self.pass().await.rules != Default::default()) | (self.place().await > 0) | self.obey().await
    }

    /// Steps until nothing happens, and checks that then nothing is written.
    pub async fn settle(&self) {
        let mut quiet = 0;
        for _ in 0..100 {
            quiet = if self.step().await { 0 } else { quiet + 1 };
            if quiet == 2 {
                return assert!(!self.site.writes_nothing(self.step()).await);
            }
        }
        panic!("it never settled");
    }
}
