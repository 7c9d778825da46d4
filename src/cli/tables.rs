//! Records as tables.

use std::ops::RangeInclusive;

use trimtab::{
    ActualLrp, Allocation, Cell, DesiredLrp, Domain, GameServer, PortHolding, PortMapping, PortRange, Presence,
    ServerPort, StopRequest,
};

use super::output::{age, joined, millis, or_dash, titled};

pub(super) fn desired(lrps: &[DesiredLrp], running: impl Fn(&DesiredLrp) -> usize) -> String {
    let row = |lrp: &DesiredLrp| {
        let (memory, disk) = (lrp.memory_mb.to_string(), lrp.disk_mb.to_string());
        let running = format!("{}/{}", running(lrp), lrp.instances);
        [lrp.process_guid.clone(), lrp.domain.clone(), lrp.stack.clone(), running, memory, disk]
    };
    titled(["PROCESS", "DOMAIN", "STACK", "RUNNING", "MEMORY_MB", "DISK_MB"], lrps.iter().map(row))
}

pub(super) fn actual(lrps: &[ActualLrp]) -> String {
    let row = |lrp: &ActualLrp| {
        let known_ports = ports(if lrp.ports.is_empty() { &lrp.assigned_ports } else { &lrp.ports });
        let address = format!("{} {known_ports}", lrp.host.as_deref().unwrap_or_default());
        [
            lrp.process_guid.clone(),
            lrp.index.to_string(),
            state(lrp),
            age(lrp.since),
            or_dash(lrp.cell_id.as_ref()),
            or_dash(lrp.instance_guid.as_ref()),
            lrp.crash_count.to_string(),
            dash_if_empty(address.trim()),
        ]
    };
    titled(["PROCESS", "INDEX", "STATE", "FOR", "CELL", "INSTANCE", "CRASHES", "ADDRESS"], lrps.iter().map(row))
}

/// The state, with whatever is unusual about the record.
pub(super) fn state(lrp: &ActualLrp) -> String {
    let presence = (lrp.presence != Presence::Ordinary).then(|| lrp.presence.as_str());
    let marks = presence.into_iter().chain(lrp.stopping.then_some("stopping"));
    [lrp.state.as_str()].into_iter().chain(marks).collect::<Vec<_>>().join(",")
}

pub(super) fn ports(ports: &[PortMapping]) -> String {
    joined(ports.iter().map(|port| match port.host_port {
        Some(host_port) => format!("{host_port}->{}", port.container_port),
        None => port.container_port.to_string(),
    }))
}

pub(super) fn stops(requests: &[StopRequest]) -> String {
    let row = |stop: &StopRequest| {
        [stop.process_guid.clone(), stop.index.to_string(), stop.instance_guid.clone(), or_dash(stop.cell_id.as_ref())]
    };
    titled(["PROCESS", "INDEX", "INSTANCE", "CELL"], requests.iter().map(row))
}

pub(super) fn cells(cells: &[Cell]) -> String {
    let row = |Cell { registration: cell, taints, present, .. }: &Cell| {
        [
            cell.cell_id.clone(),
            if *present { "present" } else { "absent" }.to_owned(),
            cell.stack.clone(),
            or_dash(cell.zone.as_ref()),
            or_dash(cell.host.as_ref()),
            cell.memory_mb.to_string(),
            cell.disk_mb.to_string(),
            dash_if_empty(joined(taints.iter().map(|taint| &taint.key))),
        ]
    };
    titled(["CELL", "STATE", "STACK", "ZONE", "HOST", "MEMORY_MB", "DISK_MB", "TAINTS"], cells.iter().map(row))
}

pub(super) fn domains(domains: &[Domain]) -> String {
    let ttl = |domain: &Domain| if domain.ttl_ms == 0 { "for ever".to_owned() } else { millis(domain.ttl_ms) };
    titled(["DOMAIN", "FRESH"], domains.iter().map(|domain| [domain.name.clone(), ttl(domain)]))
}

fn dash_if_empty(text: impl AsRef<str>) -> String {
    or_dash(Some(text.as_ref()).filter(|text| !text.is_empty()))
}

pub(super) fn ranges(ranges: &[PortRange]) -> String {
    titled(
        ["RANGE", "MIN", "MAX"],
        ranges.iter().map(|range| [range.name.clone(), range.min.to_string(), range.max.to_string()]),
    )
}

fn span(ports: RangeInclusive<u16>) -> String {
    if ports.len() == 1 { ports.start().to_string() } else { format!("{}-{}", ports.start(), ports.end()) }
}

/// Ascending ports, with each run as its two ends.
pub(super) fn runs(ports: &[u16]) -> String {
    joined(ports.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| span(run[0]..=run[run.len() - 1])))
}

pub(super) fn holdings(holdings: &[PortHolding]) -> String {
    let row = |held: &PortHolding| {
        [held.cell_id.clone(), held.range.clone(), held.ref_id.clone(), runs(&held.ports), joined(&held.holders)]
    };
    titled(["CELL", "RANGE", "OWNER", "PORTS", "HOLDERS"], holdings.iter().map(row))
}

/// The ports that have a host side, like `game=10000/UDP`.
pub(super) fn server_ports(ports: &[ServerPort]) -> String {
    joined(ports.iter().filter_map(|port| {
        let name = if port.name.is_empty() { String::new() } else { format!("{}=", port.name) };
        Some(format!("{name}{}/{}", span(port.host_ports()?), port.protocol?))
    }))
}

/// The state, with whatever keeps the server from being a candidate.
pub(super) fn server_state(server: &GameServer) -> String {
    let live = !server.is_being_deleted();
    let marks = [
        (server.deletion_time.is_some(), "deleting"),
        (live && server.is_out_of_service(), if server.is_in_place_updating() { "updating" } else { "draining" }),
        (live && !server.is_before_running() && !server.is_ready(), "unready"),
    ];
    let state = server.status.state.map_or("Waiting", |state| state.as_str());
    [state]
        .into_iter()
        .chain(marks.into_iter().filter(|(on, _)| *on).map(|(_, mark)| mark))
        .collect::<Vec<_>>()
        .join(",")
}

pub(super) fn servers(servers: &[GameServer]) -> String {
    let row = |server: &GameServer| {
        let status = &server.status;
        [
            server.to_string(),
            server_state(server),
            age(status.since),
            status.availability.to_string(),
            or_dash(status.cell_id.as_ref()),
            or_dash(status.address.as_ref()),
            dash_if_empty(server_ports(&status.ports)),
        ]
    };
    titled(["SERVER", "STATE", "FOR", "AVAILABILITY", "CELL", "ADDRESS", "PORTS"], servers.iter().map(row))
}

pub(super) fn allocations(allocations: &[Allocation]) -> String {
    let row = |held: &Allocation| {
        let [key, server] = [&held.request_key, &held.name].map(|name| format!("{}/{name}", held.namespace));
        [
            key,
            server,
            age(held.since),
            held.cell_id.clone(),
            held.address.clone(),
            dash_if_empty(server_ports(&held.ports)),
        ]
    };
    titled(["KEY", "SERVER", "FOR", "CELL", "ADDRESS", "PORTS"], allocations.iter().map(row))
}
