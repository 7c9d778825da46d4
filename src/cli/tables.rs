//! Records as tables.

use trimtab::{ActualLrp, Cell, DesiredLrp, Domain, PortMapping, Presence, StopRequest};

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
        let address = lrp.host.as_ref().map(|host| format!("{host} {}", ports(&lrp.ports)).trim_end().to_owned());
        [
            lrp.process_guid.clone(),
            lrp.index.to_string(),
            state(lrp),
            age(lrp.since),
            or_dash(lrp.cell_id.as_ref()),
            or_dash(lrp.instance_guid.as_ref()),
            lrp.crash_count.to_string(),
            or_dash(address),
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
            or_dash((!taints.is_empty()).then(|| joined(taints.iter().map(|taint| &taint.key)))),
        ]
    };
    titled(["CELL", "STATE", "STACK", "ZONE", "HOST", "MEMORY_MB", "DISK_MB", "TAINTS"], cells.iter().map(row))
}

pub(super) fn domains(domains: &[Domain]) -> String {
    let ttl = |domain: &Domain| if domain.ttl_ms == 0 { "for ever".to_owned() } else { millis(domain.ttl_ms) };
    titled(["DOMAIN", "FRESH"], domains.iter().map(|domain| [domain.name.clone(), ttl(domain)]))
}
