//! Ports, game servers and allocations.

use std::ops::RangeInclusive;

use crate::{Allocation, GameServer, PortHolding, PortRange, ServerPort};

use crate::describe::layout::{Table, age, dash_if_empty, joined, or_dash, titled};

pub fn ranges(ranges: &[PortRange]) -> Table {
    titled(
        ["RANGE", "MIN", "MAX"],
        ranges.iter().map(|range| [range.name.clone(), range.min.to_string(), range.max.to_string()]),
    )
}

fn span(ports: RangeInclusive<u16>) -> String {
    if ports.len() == 1 { ports.start().to_string() } else { format!("{}-{}", ports.start(), ports.end()) }
}

/// Ascending ports, with each run as its two ends.
pub fn runs(ports: &[u16]) -> String {
    joined(ports.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| span(run[0]..=run[run.len() - 1])))
}

pub fn holdings(holdings: &[PortHolding]) -> Table {
    let row = |held: &PortHolding| {
        [held.cell_id.clone(), held.range.clone(), held.ref_id.clone(), runs(&held.ports), joined(&held.holders)]
    };
    titled(["CELL", "RANGE", "OWNER", "PORTS", "HOLDERS"], holdings.iter().map(row))
}

/// The ports that have a host side, like `game=10000/UDP`.
pub fn server_ports(ports: &[ServerPort]) -> String {
    joined(ports.iter().filter_map(|port| {
        let name = if port.name.is_empty() { String::new() } else { format!("{}=", port.name) };
        Some(format!("{name}{}/{}", span(port.host_ports()?), port.protocol?))
    }))
}

/// The state, with whatever keeps the server from being a candidate.
pub fn server_state(server: &GameServer) -> String {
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

pub fn servers(servers: &[GameServer]) -> Table {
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

pub fn allocations(allocations: &[Allocation]) -> Table {
    let row = |held: &Allocation| {
        let [key, server] = [&held.request_key, &held.name].map(|name| format!("{}/{name}", held.namespace));
        [
            key,
            server,
            age(held.since),
            held.cell_id.clone(),
            held.address.clone(),
            dash_if_empty(server_ports(&held.ports)),
            if held.ended { "ended" } else { "live" }.to_owned(),
        ]
    };
    titled(["KEY", "SERVER", "FOR", "CELL", "ADDRESS", "PORTS", "STATE"], allocations.iter().map(row))
}
