//! LRPs, stop requests, cells and domains.

use trimtab::{ActualLrp, Cell, DesiredLrp, Domain, InstanceEnd, PortMapping, Presence, StopRequest};

use super::dash_if_empty;
use crate::cli::output::{age, joined, millis, or_dash, titled};

pub(in crate::cli) fn desired(lrps: &[DesiredLrp], running: impl Fn(&DesiredLrp) -> usize) -> String {
    let row = |lrp: &DesiredLrp| {
        let (memory, disk) = (lrp.memory_mb.to_string(), lrp.disk_mb.to_string());
        let running = format!("{}/{}", running(lrp), lrp.instances);
        [lrp.process_guid.clone(), lrp.domain.clone(), lrp.stack.clone(), running, memory, disk]
    };
    titled(["PROCESS", "DOMAIN", "STACK", "RUNNING", "MEMORY_MB", "DISK_MB"], lrps.iter().map(row))
}

pub(in crate::cli) fn actual(lrps: &[ActualLrp]) -> String {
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
pub(in crate::cli) fn state(lrp: &ActualLrp) -> String {
    let presence = (lrp.presence != Presence::Ordinary).then(|| lrp.presence.as_str());
    let marks = presence.into_iter().chain(lrp.stopping.then_some("stopping").or(lrp.draining.then_some("draining")));
    [lrp.state.as_str()].into_iter().chain(marks).collect::<Vec<_>>().join(",")
}

pub(in crate::cli) fn ports(ports: &[PortMapping]) -> String {
    joined(ports.iter().map(|port| match port.host_port {
        Some(host_port) => format!("{host_port}->{}", port.container_port),
        None => port.container_port.to_string(),
    }))
}

/// The newest comes first.
pub(in crate::cli) fn ends(ends: &[InstanceEnd]) -> String {
    let mut ends = Vec::from_iter(ends);
    ends.sort_by_key(|end| std::cmp::Reverse(end.at));
    let row = |InstanceEnd { instance, at, ending, .. }: &InstanceEnd| {
        let (name, cell) = (instance.instance_guid.clone(), instance.cell_id.clone());
        [name, format!("{} ago", age(*at)), cell, ending.cause.to_string(), ending.to_string()]
    };
    titled(["INSTANCE", "ENDED", "CELL", "CAUSE", "REASON"], ends.into_iter().map(row))
}

pub(in crate::cli) fn stops(requests: &[StopRequest]) -> String {
    let row = |stop: &StopRequest| {
        [stop.process_guid.clone(), stop.index.to_string(), stop.instance_guid.clone(), or_dash(stop.cell_id.as_ref())]
    };
    titled(["PROCESS", "INDEX", "INSTANCE", "CELL"], requests.iter().map(row))
}

pub(in crate::cli) fn cells(cells: &[Cell]) -> String {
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
            dash_if_empty(joined(taints.iter().map(|taint| &taint.key))),
        ]
    };
    titled(["CELL", "STATE", "STACK", "ZONE", "HOST", "MEMORY_MB", "DISK_MB", "TAINTS"], cells.iter().map(row))
}

pub(in crate::cli) fn domains(domains: &[Domain]) -> String {
    let ttl = |domain: &Domain| if domain.ttl_ms == 0 { "for ever".to_owned() } else { millis(domain.ttl_ms) };
    titled(["DOMAIN", "FRESH"], domains.iter().map(|domain| [domain.name.clone(), ttl(domain)]))
}
