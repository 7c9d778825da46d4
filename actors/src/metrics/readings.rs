//! The gauges, which are read from memory at each scrape. They must work best when the backend does not.

use std::time::Duration;

use trimtab_schemas::stored::{CellRecord, Collection};
use trimtab_schemas::{Allocation, GameServer, StateCounts, Status};

use super::Catalogue;
use crate::core::Core;
use crate::game_server::has_ended;
use crate::ports::ranges;
use crate::snapshot::Snapshot;
use crate::status::{count_records, withdrawals};

/// After that a scrape goes without the database's size.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(1);

impl Core {
    /// Every metric, in Prometheus's text format.
    pub async fn metrics(&self) -> String {
        let (snapshot, all) = (self.mirror.latest(), Catalogue::default());
        self.read_process(&all, &snapshot);
        let backend = self.backend.clone();
        let describe = self.on_store_thread(async move { Ok(backend.describe().await?) });
        let backend = tokio::time::timeout(DESCRIBE_TIMEOUT, describe).await.ok().and_then(Result::ok);
        all.gauge("backend_up", "Whether the backend answered this scrape", f64::from(backend.is_some()));
        let [size, quota] = backend.map_or([None; 2], |backend| [backend.database_bytes, backend.quota_bytes]);
        all.gauge("database_size_bytes", "Size of the backend's database", size.map(|bytes| bytes as f64));
        all.gauge("database_quota_bytes", "Size at which etcd refuses writes", quota.map(|bytes| bytes as f64));

        let records = self.off_thread(move || read_records(&snapshot)).await.unwrap_or_default();
        self.metrics.catalogue.text() + &all.text() + &records
    }

    fn read_process(&self, all: &Catalogue, snapshot: &Snapshot) {
        let (metrics, is_leader) = (&self.metrics, self.is_leader(snapshot));
        all.gauges("build_info", "The release", ["version"], [([env!("CARGO_PKG_VERSION")], 1.0)]);
        all.gauge("leader", "Whether this process leads convergence", f64::from(is_leader));
        all.gauge("subscribers", "Event streams that this process serves", self.subscribers(snapshot) as f64);
        let writes = self.settings.limits.calls_max - self.calls.available_permits();
        all.gauge("writes_in_flight", "Writing calls under way", writes as f64);
        all.gauge("mirror_revision", "The revision that the mirror holds", snapshot.revision as f64);
        all.gauge("mirror_lag_revisions", "Known revisions that the mirror lacks", self.mirror.lag() as f64);
        let age = metrics.current_at.lock().elapsed().as_secs_f64();
        all.gauge("mirror_age_seconds", "Time since the mirror was shown to be current", age);

        // Only the leader keeps these up to date.
        let age = is_leader.then(|| metrics.full_pass_at.lock().elapsed().as_secs_f64());
        all.gauge("convergence_age_seconds", "Time since the leader's last full pass", age);
        let pass = self.last_pass.lock();
        let pass = pass.as_ref().filter(|_| is_leader);
        let held_back = pass.map(|pass| pass.held_back as f64);
        all.gauge("held_back_instances", "Unwanted instances left running, since their domain is not fresh", held_back);
        let overdue = pass.map(|pass| pass.unclaimed_too_long.len() as f64);
        all.gauge("overdue_instances", "Instances that have been unclaimed for too long", overdue);
    }
}

fn read_records(snapshot: &Snapshot) -> String {
    let (all, mut status) = (Catalogue::default(), Status::default());
    count_records(snapshot, &mut status);
    let by_state = |name: &str, help: &str, counts: &[(&str, u64)]| {
        all.gauges(name, help, ["state"], counts.iter().map(|(state, count)| ([*state], *count as f64)));
    };
    let StateCounts { unclaimed, claimed, running, crashed, .. } = status.actual_lrps;
    let actual = [("unclaimed", unclaimed), ("claimed", claimed), ("running", running), ("crashed", crashed)];
    by_state("actual_lrps", "Actual LRPs", &actual);
    all.gauge("desired_lrps", "Desired LRPs", status.desired_lrps as f64);
    all.gauge("game_servers", "Game servers", status.game_servers as f64);
    all.gauge("game_servers_allocated", "Game servers that are Allocated", status.game_servers_allocated as f64);
    let live = snapshot.all::<GameServer>(Collection::Server).filter(|server| !server.is_being_deleted());
    all.gauge("game_servers_live", "Game servers that have not stopped or been deleted", live.count() as f64);
    let mut held = [("live", 0), ("ended", 0)];
    for allocation in snapshot.all::<Allocation>(Collection::Allocation) {
        held[usize::from(has_ended(snapshot, allocation))].1 += 1;
    }
    by_state("allocations", "Allocations, by whether their server has ended", &held);
    all.gauge("cells_withdrawn", "Present cells that can start nothing", withdrawals(snapshot).count() as f64);
    all.gauge("unreadable_values", "Stored values that cannot be read", snapshot.unreadable(|_| true).len() as f64);

    let cells = snapshot.all::<CellRecord>(Collection::Cell).map(|cell| cell.registration.cell_id.as_str());
    let (present, absent): (Vec<&str>, Vec<&str>) = cells.partition(|cell| snapshot.is_present(cell));
    by_state("cells", "Cells", &[("present", present.len() as u64), ("absent", absent.len() as u64)]);
    read_pools(&all, snapshot, &present);
    all.text()
}

/// By range and not by cell, so that the number of series does not grow with the cluster.
fn read_pools(all: &Catalogue, snapshot: &Snapshot, cells: &[&str]) {
    let ranges = ranges(snapshot);
    let pools = Vec::from_iter(ranges.iter().map(|range| {
        let size = (range.min..=range.max).len() as f64;
        let held = cells.iter().map(|cell| snapshot.ports.held(cell, range.min..=range.max).count() as f64);
        let (sum, most) = held.fold((0.0, 0.0_f64), |(sum, most), held| (sum + held, most.max(held)));
        (range.name.as_str(), [size * cells.len() as f64, sum, most / size])
    }));
    let gauges = [
        ("port_pool_ports", "Ports in the pools of present cells"),
        ("port_pool_held_ports", "Those of them that are held"),
        ("port_pool_fullest_ratio", "The part that is held of the fullest of those pools"),
    ];
    for (position, (name, help)) in gauges.into_iter().enumerate() {
        all.gauges(name, help, ["range"], pools.iter().map(|(range, readings)| ([*range], readings[position])));
    }
}
