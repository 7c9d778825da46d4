//! LRPs, stop requests, cells and domains.

use std::collections::HashMap;

use crate::{ActualLrp, Cell, DesiredLrp, Domain, Home, InstanceEnd, PortMapping, PortPolicy, Presence, StopRequest};
use trimtab_schemas::ProcessCounts;

use crate::describe::layout::{Table, age, dash_if_empty, joined, millis, or_dash, titled};

pub fn desired(lrps: &[DesiredLrp], counts: &[ProcessCounts]) -> Table {
    let row = |(lrp, counts): (&DesiredLrp, &ProcessCounts)| {
        [
            lrp.process_guid.clone(),
            lrp.domain.clone(),
            lrp.stack.clone(),
            format!("{}/{}", counts.running, lrp.instances),
            lrp.memory_mb.to_string(),
            lrp.disk_mb.to_string(),
            lrp.version_number().to_string(),
            counts.outdated.to_string(),
            or_dash(lrp.update_status.as_ref().map(|status| status.phase)),
        ]
    };
    let heading = ["PROCESS", "DOMAIN", "STACK", "RUNNING", "MEMORY_MB", "DISK_MB", "VERSION", "OUTDATED", "UPDATE"];
    titled(heading, lrps.iter().zip(counts).map(row))
}

/// The servers of those processes that are fleets.
pub fn fleets(lrps: &[DesiredLrp], counts: &[ProcessCounts]) -> Table {
    let row = |(lrp, it): (&DesiredLrp, &ProcessCounts)| {
        let [a, b, c, d, e] =
            [it.ready, it.allocated, it.reserved, it.outdated, it.at_cap].map(|count| count.to_string());
        lrp.game_server.as_ref().map(|_| [lrp.process_guid.clone(), a, b, c, d, e])
    };
    titled(["FLEET", "READY", "ALLOCATED", "RESERVED", "OUTDATED", "AT_CAP"], lrps.iter().zip(counts).filter_map(row))
}

/// An instance is marked as outdated if its process is among `desired`.
pub fn actual(lrps: &[ActualLrp], desired: &[DesiredLrp]) -> Table {
    let desired: HashMap<_, _> = desired.iter().map(|lrp| (&lrp.process_guid, lrp)).collect();
    let version = |record: &ActualLrp| {
        let is_outdated = desired.get(&record.process_guid).is_some_and(|lrp| lrp.outdates(record));
        let mark = if is_outdated { ",outdated" } else { "" };
        let number = if record.version == Some(0) { "unknown".to_owned() } else { record.version_number().to_string() };
        or_dash(record.instance_guid.as_ref().map(|_| format!("{number}{mark}")))
    };
    let row = |lrp: &ActualLrp| {
        let is_mapped = desired.get(&lrp.process_guid).is_some_and(|lrp| maps_ports(lrp));
        let known_ports = if lrp.ports.is_empty() { &lrp.assigned_ports } else { &lrp.ports };
        let known_ports = joined(known_ports.iter().map(|it| port(it, is_mapped)));
        let address = format!("{} {known_ports}", lrp.host.as_deref().unwrap_or_default());
        [
            lrp.process_guid.clone(),
            lrp.index.to_string(),
            state(lrp),
            age(lrp.since),
            or_dash(lrp.cell_id.as_ref()),
            or_dash(lrp.instance_guid.as_ref()),
            lrp.crash_count.to_string(),
            version(lrp),
            dash_if_empty(address.trim()),
        ]
    };
    titled(
        ["PROCESS", "INDEX", "STATE", "FOR", "CELL", "INSTANCE", "CRASHES", "VERSION", "ADDRESS"],
        lrps.iter().map(row),
    )
}

/// The state, with whatever is unusual about the record.
pub fn state(lrp: &ActualLrp) -> String {
    let presence = match lrp.presence {
        _ if lrp.is_superseded() => Some("superseded"),
        Presence::Ordinary => lrp.trial.then_some("trial"),
        presence => Some(presence.as_str()),
    };
    let marks = presence.into_iter().chain(lrp.stopping.then_some("stopping").or(lrp.draining.then_some("draining")));
    [lrp.state.as_str()]
        .into_iter()
        .chain(lrp.waiting.as_ref().map(|_| "waiting"))
        .chain(marks)
        .collect::<Vec<_>>()
        .join(",")
}

/// A plain process listens on the host's port itself, and its `container_port` is only a name.
fn maps_ports(lrp: &DesiredLrp) -> bool {
    lrp.actions.iter().any(|action| action["run"].is_null())
}

fn port(port: &PortMapping, is_mapped: bool) -> String {
    match port.host_port {
        Some(host_port) if is_mapped && host_port != port.container_port => {
            format!("{host_port}->{}", port.container_port)
        }
        host_port => host_port.unwrap_or(port.container_port).to_string(),
    }
}

pub fn wanted_ports(lrp: &DesiredLrp) -> String {
    let policy = |position: usize| lrp.game_server.as_ref()?.ports.get(position)?.policy;
    joined(lrp.ports.iter().enumerate().map(|(position, it)| match it.host_port {
        None if policy(position) == Some(PortPolicy::Passthrough) => "passthrough".to_owned(),
        None if !maps_ports(lrp) => format!("a host port in place of {}", it.container_port),
        _ => port(it, maps_ports(lrp)),
    }))
}

/// The newest comes first.
pub fn ends(ends: &[InstanceEnd]) -> Table {
    let mut ends = Vec::from_iter(ends);
    ends.sort_by_key(|end| std::cmp::Reverse(end.at));
    let row = |InstanceEnd { instance, at, ending, .. }: &InstanceEnd| {
        let (name, cell) = (instance.instance_guid.clone(), instance.cell_id.clone());
        [name, format!("{} ago", age(*at)), cell, ending.cause.to_string(), ending.to_string()]
    };
    titled(["INSTANCE", "ENDED", "CELL", "CAUSE", "REASON"], ends.into_iter().map(row))
}

pub fn stops(requests: &[StopRequest]) -> Table {
    let row = |stop: &StopRequest| {
        [stop.process_guid.clone(), stop.index.to_string(), stop.instance_guid.clone(), or_dash(stop.cell_id.as_ref())]
    };
    titled(["PROCESS", "INDEX", "INSTANCE", "CELL"], requests.iter().map(row))
}

pub fn cells(cells: &[Cell]) -> Table {
    let row = |Cell { registration: cell, taints, present, .. }: &Cell| {
        [
            cell.cell_id.clone(),
            match (present, &cell.withdrawn) {
                (false, _) => "absent",
                (true, None) => "present",
                (true, Some(_)) => "present,withdrawn",
            }
            .to_owned(),
            cell.stack.clone(),
            or_dash(cell.zone.as_ref()),
            or_dash(cell.host.as_ref()),
            cell.memory_mb.to_string(),
            cell.disk_mb.to_string(),
            cell.cpu_millis.to_string(),
            dash_if_empty(Vec::from_iter(cell.labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")),
            dash_if_empty(joined(taints.iter().map(|taint| &taint.key))),
        ]
    };
    titled(
        ["CELL", "STATE", "STACK", "ZONE", "HOST", "MEMORY_MB", "DISK_MB", "CPU_MILLIS", "LABELS", "TAINTS"],
        cells.iter().map(row),
    )
}

pub fn homes(homes: &[Home]) -> Table {
    let row = |home: &Home| [home.process_guid.clone(), home.index.to_string(), or_dash(home.cell_id.as_ref())];
    titled(["PROCESS", "INDEX", "CELL"], homes.iter().map(row))
}

pub fn domains(domains: &[Domain]) -> Table {
    let ttl = |domain: &Domain| if domain.ttl_ms == 0 { "for ever".to_owned() } else { millis(domain.ttl_ms) };
    titled(["DOMAIN", "FRESH"], domains.iter().map(|domain| [domain.name.clone(), ttl(domain)]))
}
