//! What Agones's clients are shown of a game server, alike through the SDK and through the allocator.

use std::net::IpAddr;

use crate::{Availability, EndCause, GameServer, Labels, PortPolicy, Protocol, ServerPort, ServerState, Timestamp};

/// The label that the servers of a Fleet have.
pub(crate) const FLEET_LABEL: &str = "agones.dev/fleet";
/// The label with the name of a server that a GameServer manifest made. The store names it after its instance.
pub(crate) const NAME_LABEL: &str = "agones.dev/gameserver";
const LAST_ALLOCATED: &str = "agones.dev/last-allocated";

pub(crate) fn name<'a>(name: &'a str, labels: &'a Labels) -> &'a str {
    labels.get(NAME_LABEL).map_or(name, String::as_str)
}

/// Agones folds availability into its states.
pub(crate) fn state(server: &GameServer, end: Option<EndCause>) -> &'static str {
    match (server.status.state, server.status.availability) {
        (Some(ServerState::Failed), _) => "Unhealthy",
        _ if end.is_some_and(|cause| matches!(cause, EndCause::Unhealthy | EndCause::NotReady)) => "Unhealthy",
        _ if end.is_some() || server.is_being_deleted() => "Shutdown",
        (_, Availability::Allocated) => "Allocated",
        (_, Availability::Reserved) => "Reserved",
        _ if server.status.address.is_some() => "Ready",
        _ => "Scheduled",
    }
}

pub(crate) fn annotations(annotations: &Labels, last_allocated: Option<Timestamp>) -> Labels {
    let mut all = annotations.clone();
    all.extend(last_allocated.map(|time| (LAST_ALLOCATED.to_owned(), time.rfc3339())));
    all
}

/// Each port's name and number. Agones makes two entries of a chosen port that carries both protocols, so the servers of
/// its manifests have those too.
pub(crate) fn ports(ports: &[ServerPort], labels: &Labels) -> Vec<(String, i32)> {
    let is_from_manifest = labels.contains_key(FLEET_LABEL) || labels.contains_key(NAME_LABEL);
    let entries = |port: &ServerPort| {
        let number = port.host_ports().or(port.container_ports()).map_or(0, |ports| i32::from(*ports.start()));
        let is_split = port.protocol == Some(Protocol::TcpUdp) && port.policy != Some(PortPolicy::Static);
        let suffixes: &[&str] = if is_split && is_from_manifest { &["-tcp", "-udp"] } else { &[""] };
        Vec::from_iter(suffixes.iter().map(|suffix| (format!("{}{suffix}", port.name), number)))
    };
    ports.iter().flat_map(entries).collect()
}

/// Each address with its type, as Kubernetes would list them for a node.
pub(crate) fn addresses(address: &str, cell_id: &str) -> [(String, String); 2] {
    let is_internal = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => ip.is_private() || ip.is_loopback() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local(),
    };
    let kind = address.parse().map_or("ExternalDNS", |ip| if is_internal(ip) { "InternalIP" } else { "ExternalIP" });
    [(kind, address), ("Hostname", cell_id)].map(|(kind, address)| (kind.to_owned(), address.to_owned()))
}

/// Lists as a manifest's status has them, where an empty one still has its `values`.
#[cfg(feature = "http")]
pub(crate) fn lists(lists: &std::collections::BTreeMap<String, crate::ValueList>) -> crate::Value {
    let shown = |list: &crate::ValueList| crate::json!({"capacity": list.capacity, "values": list.values});
    lists.iter().map(|(name, list)| (name.clone(), shown(list))).collect()
}

/// Agones's numbers are signed.
pub(crate) fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
