//! The families' gauges, which are read from memory at each scrape.

use std::collections::BTreeMap;

use trimtab_engine::Snapshot;
use trimtab_engine::metrics::Catalogue;
use trimtab_schemas::stored::{CellRecord, Id};
use trimtab_schemas::{
    Allocation, DesiredLrp, GameServer, NamedRouter, ProcessCounts, StateCounts, Status, Task, TaskState, UpdatePhase,
};

use crate::Families;
use crate::game_server::fleet::server_of;
use crate::game_server::has_ended;
use crate::lrp::{LrpFamily, settled};
use crate::ports::{PortIndex, ranges};
use crate::reads::Reads;
use crate::status::{count_records, withdrawals};

impl Families {
    /// Every metric, in Prometheus's text format.
    pub async fn metrics(&self) -> String {
        let core = &self.core;
        let records =
            core.off_thread(core.cache.latest(), |world| read_records(world.snapshot)).await.unwrap_or_default();
        core.metrics_text().await + &core.controller::<LrpFamily>().metrics_text(core.leads_convergence()) + &records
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
    let live = snapshot.all::<GameServer>().filter(|server| !server.is_being_deleted());
    all.gauge("game_servers_live", "Game servers that have not stopped or been deleted", live.count() as f64);
    let mut held = [("live", 0), ("ended", 0)];
    for allocation in snapshot.all::<Allocation>() {
        held[usize::from(has_ended(snapshot, allocation))].1 += 1;
    }
    by_state("allocations", "Allocations, by whether their server has ended", &held);
    let mut tasks = BTreeMap::from_iter(TaskState::NAMES.iter().map(|state| (*state, 0)));
    for task in snapshot.each::<Task>().filter(|task| task.schedule.is_none()) {
        *tasks.entry(task.state.unwrap_or_default().as_str()).or_default() += 1;
    }
    by_state("tasks", "Tasks that are kept, without the schedules", &Vec::from_iter(tasks));
    all.gauge("cells_withdrawn", "Present cells that can start nothing", withdrawals(snapshot).count() as f64);

    let cells = snapshot.all::<CellRecord>().map(|cell| cell.registration.cell_id.as_str());
    let (present, absent): (Vec<&str>, Vec<&str>) = cells.partition(|cell| snapshot.is_present(cell));
    by_state("cells", "Cells", &[("present", present.len() as u64), ("absent", absent.len() as u64)]);
    read_pools(&all, snapshot, &present);
    read_updates(&all, snapshot);
    all.text()
}

/// Only fleets have series of their own, since there are few of them and may be a great many other processes.
fn read_updates(all: &Catalogue, snapshot: &Snapshot) {
    let (mut outdated, mut fleets) = (0, Vec::new());
    let mut phases = BTreeMap::from_iter(UpdatePhase::NAMES.iter().map(|phase| (*phase, 0.0)));
    for lrp in snapshot.each::<DesiredLrp>() {
        let guid = Id::from(lrp.process_guid.as_str());
        if lrp.game_server.is_some() {
            let servers = snapshot.records(&guid, 0).map(|record| (record, server_of(snapshot, record)));
            let counts = ProcessCounts::of(&lrp, servers);
            outdated += u64::from(counts.outdated);
            fleets.push((guid, counts));
        } else {
            outdated += settled::outdated(snapshot, &guid, &lrp);
        }
        lrp.update_status.iter().for_each(|status| *phases.entry(status.phase.as_str()).or_default() += 1.0);
    }
    all.gauge("outdated_instances", "Instances that run another version than their process's", outdated as f64);
    all.gauges(
        "updates",
        "Processes whose update is in this phase",
        ["phase"],
        phases.into_iter().map(|(phase, count)| ([phase], count)),
    );
    let servers = fleets.iter().flat_map(|(fleet, it)| {
        let states =
            [("ready", it.ready), ("allocated", it.allocated), ("reserved", it.reserved), ("outdated", it.outdated)];
        states.map(|(state, count)| ([&**fleet, state], f64::from(count)))
    });
    all.gauges(
        "fleet_servers",
        "A fleet's servers. An outdated one may be in another state too",
        ["fleet", "state"],
        servers,
    );
    let capped = fleets.iter().map(|(fleet, counts)| ([&**fleet], f64::from(counts.at_cap)));
    all.gauges(
        "fleet_servers_at_cap",
        "Servers that a fleet's buffer asks for and max_instances forbids",
        ["fleet"],
        capped,
    );
    let blind = snapshot.all::<NamedRouter>().filter(|router| router.blind_since.is_some());
    all.gauge("routers_blind", "Named routers that have stopped fetching routes", blind.count() as f64);
}

/// By range and not by cell, so that the number of series does not grow with the cluster.
fn read_pools(all: &Catalogue, snapshot: &Snapshot, cells: &[&str]) {
    let ranges = ranges(snapshot);
    let pools = Vec::from_iter(ranges.iter().map(|range| {
        let size = (range.min..=range.max).len() as f64;
        let held =
            cells.iter().map(|cell| snapshot.index::<PortIndex>().held(cell, range.min..=range.max).count() as f64);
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
