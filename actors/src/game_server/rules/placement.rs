//! Gives a server its cell and host ports, all or none.

use std::ops::RangeInclusive;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{CellRecord, Collection, Id, Key, SharedPorts};
use trimtab_schemas::{Error, ErrorCode, GameServer, PortPolicy, PortRange, Result, Scheduling, ServerPort};

use super::rely_on_cell;
use crate::game_server::{ServerIndex, Writes};
use crate::ports::{Picker, known_cell, range_named};

/// Where one entry's host ports come from.
enum Source {
    Nowhere,
    Fixed(RangeInclusive<u16>),
    Range(PortRange),
}

fn shared_key(server: &GameServer) -> Option<Key> {
    server.spec.shared_ports.as_ref().map(|name| Collection::SharedPorts.named(&server.namespace, name))
}

fn sources(tx: &mut Tx<'_>, ports: &[ServerPort]) -> Result<Vec<Source>> {
    let source = |(position, port): (usize, &ServerPort)| match (port.needs_host_ports(), port.host_ports()) {
        (false, _) => Ok(Source::Nowhere),
        (true, Some(fixed)) => Ok(Source::Fixed(fixed)),
        (true, None) => {
            range_named(tx, &format!("spec.ports[{position}].range"), port.range.as_deref()).map(Source::Range)
        }
    };
    ports.iter().enumerate().map(source).collect()
}

/// Fails unless the ranges and the cell that a server names exist.
pub(super) fn check_names(tx: &mut Tx<'_>, server: &GameServer) -> Result<()> {
    sources(tx, &server.spec.ports)?;
    server.spec.cell_id.iter().try_for_each(|cell| known_cell(tx, "spec.cell_id", cell))
}

/// Fixes each entry to the numbers that the owner's other servers have.
fn follow_owner(server: &GameServer, shared: &SharedPorts, sources: &mut [Source]) -> Result<()> {
    let ours: Vec<_> = server.spec.ports.iter().zip(sources).filter(|(port, _)| port.needs_host_ports()).collect();
    let alike = ours.len() == shared.ports.len()
        && ours.iter().zip(&shared.ports).all(|((port, _), theirs)| {
            port.width() == theirs.width()
                && (port.policy != Some(PortPolicy::Static) || port.host_ports() == theirs.host_ports())
        });
    if !alike {
        return Err(Error::new(ErrorCode::ShapeMismatch, "the servers that it shares ports with have other entries"));
    }
    for ((_, source), theirs) in ours.into_iter().zip(&shared.ports) {
        *source = theirs.host_ports().map_or(Source::Nowhere, Source::Fixed);
    }
    Ok(())
}

/// Fixed ports go first, so that an earlier entry cannot be given one of them.
fn serve(picker: &mut Picker<'_>, ports: &[ServerPort], sources: &[Source]) -> Result<Vec<ServerPort>> {
    for source in sources {
        if let Source::Fixed(fixed) = source {
            picker.take(fixed.clone())?;
        }
    }
    let serve = |(port, source): (&ServerPort, &Source)| match source {
        Source::Nowhere => Ok(port.clone()),
        Source::Fixed(fixed) => Ok(port.served_by(fixed.clone())),
        Source::Range(range) => {
            let block = picker.pick(range, port.width(), true)?;
            Ok(block.first().zip(block.last()).map_or_else(|| port.clone(), |(min, max)| port.served_by(*min..=*max)))
        }
    };
    ports.iter().zip(sources).map(serve).collect()
}

/// The present cells that will do, best first: the one that the server names, or else any with no taint.
fn cells<'a>(snapshot: &'a Snapshot, server: &GameServer) -> Box<dyn Iterator<Item = &'a Id> + 'a> {
    if let Some(cell) = &server.spec.cell_id {
        let presence = snapshot.key_and_entry(&Key::Presence(cell.as_str().into()));
        return Box::new(presence.and_then(|(key, _)| key.id()).into_iter());
    }
    let untainted = |cell: &&Id| {
        let record = snapshot.get::<CellRecord>(&Key::Cell((*cell).clone())).ok().flatten();
        record.is_some_and(|cell| cell.taints.is_empty() && cell.registration.withdrawn.is_none())
    };
    let index = snapshot.index::<ServerIndex>();
    match server.spec.scheduling {
        Some(Scheduling::MostAllocated) => Box::new(index.by_servers(true).filter(untainted)),
        Some(Scheduling::LeastAllocated) => Box::new(index.by_servers(false).filter(untainted)),
        _ => Box::new(snapshot.scan(Collection::Presence).filter_map(|(key, _)| key.id()).filter(untainted)),
    }
}

/// A server that needs no host port and names no cell is left for its runtime to place. A failure changes nothing.
pub(super) fn place(tx: &mut Tx<'_>, server: &mut GameServer) -> Result<()> {
    let needs_ports = server.spec.ports.iter().any(ServerPort::needs_host_ports);
    if !needs_ports && server.spec.cell_id.is_none() {
        server.status.ports.clone_from(&server.spec.ports);
        return Ok(());
    }
    let mut sources = sources(tx, &server.spec.ports)?;
    let owner = shared_key(server).filter(|_| needs_ports);
    let shared = owner.as_ref().map(|key| tx.get::<SharedPorts>(key)).transpose()?.flatten();
    shared.iter().try_for_each(|shared| follow_owner(server, shared, &mut sources))?;

    let (snapshot, mut first_failure) = (tx.unguarded(), None);
    for cell in cells(snapshot, server) {
        let served = Picker::new(snapshot, cell.clone())
            .and_then(|mut picker| Ok((serve(&mut picker, &server.spec.ports, &sources)?, picker)));
        match served {
            Ok((ports, picker)) => {
                picker.commit(tx);
                rely_on_cell(tx, cell);
                if let Some(owner) = owner {
                    let ports = ports.iter().filter(|port| port.needs_host_ports()).cloned().collect();
                    tx.put(
                        owner,
                        SharedPorts { ports, holders: shared.map_or(1, |shared| shared.holders.saturating_add(1)) },
                    );
                }
                (server.status.cell_id, server.status.ports) = (Some(cell.to_string()), ports);
                server.set_ports_flag(needs_ports);
                return Ok(());
            }
            Err(error) => drop(first_failure.get_or_insert(error)),
        }
    }
    Err(first_failure.unwrap_or_else(|| match &server.spec.cell_id {
        Some(cell) => Error::unavailable(format!("the cell {cell} is absent")),
        None => Error::unavailable("no cell is present and free of taints"),
    }))
}

/// Frees a server's ports.
pub(super) fn vacate(tx: &mut Tx<'_>, server: &mut GameServer) {
    if let Some(owner) = shared_key(server).filter(|_| server.is_dynamic_port_allocated()) {
        match tx.get::<SharedPorts>(&owner) {
            Ok(Some(shared)) if shared.holders > 1 => {
                tx.put(owner, SharedPorts { holders: shared.holders - 1, ports: shared.ports.clone() })
            }
            _ => tx.delete(owner),
        }
    }
    server.status.ports.clear();
    server.set_ports_flag(false);
}
