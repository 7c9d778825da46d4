//! The host ports of an actual LRP's holder.

use trimtab_engine::Tx;
use trimtab_schemas::{DesiredLrp, PortMapping, PortPolicy, Result};

use crate::ports::{Picker, range_named};

/// Takes the host ports that `ports` name, and picks the others, all or none.
///
/// Picking `anywhere` means that a port which something else on the machine uses is not handed out again and again.
pub(super) fn assign(
    tx: &mut Tx<'_>,
    lrp: &DesiredLrp,
    mut ports: Vec<PortMapping>,
    cell: &str,
    anywhere: bool,
) -> Result<Vec<PortMapping>> {
    if ports.is_empty() {
        return Ok(ports);
    }
    let mut picker = Picker::new(tx.unguarded(), cell.into())?;
    picker.take(ports.iter().filter_map(|port| port.host_port))?;
    let unnamed: Vec<&mut PortMapping> = ports.iter_mut().filter(|port| port.host_port.is_none()).collect();
    if !unnamed.is_empty() {
        let range = range_named(tx, "port_range", lrp.port_range.as_deref())?;
        let start = if anywhere { tx.random.u16(range.min..=range.max) } else { range.min };
        let picked = picker.pick_from(&range, unnamed.len(), start)?;
        unnamed.into_iter().zip(picked).for_each(|(port, host_port)| port.host_port = Some(host_port));
    }
    let names = lrp.game_server.iter().flat_map(|template| &template.ports);
    for (port, _) in ports.iter_mut().zip(names).filter(|(_, name)| name.policy == Some(PortPolicy::Passthrough)) {
        port.container_port = port.host_port.unwrap_or(port.container_port);
    }
    picker.commit(tx);
    Ok(ports)
}

/// An instance that runs with no claim has chosen its own ports. It holds those that are free, or
/// that the records which it has `displaced` held, so that nobody else is given them.
pub(super) fn adopt(
    tx: &mut Tx<'_>,
    cell: &str,
    reported: &[PortMapping],
    displaced: &[PortMapping],
) -> Result<Vec<PortMapping>> {
    let Ok(mut picker) = Picker::new(tx.unguarded(), cell.into()) else { return Ok(Vec::new()) };
    let mut held = Vec::new();
    for (port, number) in reported.iter().filter_map(|port| Some((port, port.host_port?))) {
        let inherited = displaced.iter().any(|old| old.host_port == Some(number));
        match picker.take((!inherited).then_some(number)) {
            Ok(()) => held.push(*port),
            // No guard proves that a port is another's, so that must be found on a current read.
            Err(error) if !tx.attempt.current => return Err(error),
            Err(_) => {}
        }
    }
    picker.commit(tx);
    Ok(held)
}
