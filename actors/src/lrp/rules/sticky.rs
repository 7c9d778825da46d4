//! Keeps each index of a sticky process on its home cell, with one instance at a time.

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{ActualLrp, ActualState, DesiredLrp, Ending, Error, Home, PortMapping, Presence, Result};

use super::slot::SlotEdit;
use super::stop::retire_all;
use crate::lrp::Writes;
use crate::ports::{PortIndex, known_cell};
use crate::room::must_fit;

fn key_of(record: &ActualLrp) -> Key {
    Key::Home(record.process_guid.as_str().into(), record.index)
}

pub(crate) fn home_of<'s>(snapshot: &'s Snapshot, record: &ActualLrp) -> Result<Option<&'s Home>> {
    Ok(snapshot.get::<Home>(&key_of(record))?.map(|home| &**home))
}

/// Whether an instance other than the ordinary one may still run at this index.
pub(super) fn has_predecessor(slot: &SlotEdit) -> bool {
    slot.records.iter().any(|record| record.presence != Presence::Ordinary)
}

/// Refuses a new holder that would run beside the last one, or away from the index's folder. Otherwise it gives the
/// process's ports, with those that the last instance had if they are still free, so that its address stays.
pub(super) fn admit(
    tx: &mut Tx<'_>,
    lrp: &DesiredLrp,
    record: &ActualLrp,
    cell: &str,
    has_predecessor: bool,
) -> Result<Vec<PortMapping>> {
    let mut ports = lrp.ports.clone();
    if !lrp.sticky {
        return Ok(ports);
    } else if has_predecessor {
        return Err(Error::refused(record, "is sticky, and its last instance may still run"));
    }
    let Some(home) = tx.get::<Home>(&key_of(record))? else { return Ok(ports) };
    if let Some(other) = home.cell_id.as_ref().filter(|home| *home != cell) {
        return Err(Error::refused(record, format_args!("is sticky, and stays on the cell {other}")));
    }
    for (position, last) in home.ports.iter().enumerate() {
        let is_free = |number: &u16| {
            tx.unguarded().index::<PortIndex>().held(cell, *number..=*number).next().is_none()
                && ports.iter().all(|port| port.host_port != Some(*number))
        };
        let free = last.host_port.filter(is_free);
        if let Some(port) = ports.get_mut(position).filter(|port| port.container_port == last.container_port) {
            port.host_port = port.host_port.or(free);
        }
    }
    Ok(ports)
}

/// Makes the holder's cell the home of its index.
pub(super) fn settle(tx: &mut Tx<'_>, lrp: &DesiredLrp, holder: &ActualLrp) {
    if lrp.sticky {
        let mut home = Home::new(&holder.process_guid, holder.index, holder.cell_id.clone());
        home.ports.clone_from(&holder.assigned_ports);
        let old = tx.get::<Home>(&key_of(holder)).ok().flatten();
        let same = old.as_ref().filter(|old| old.cell_id == home.cell_id);
        home.unconfirmed = same.map_or(!holder.placed, |old| old.unconfirmed);
        home.has_data = holder.state == ActualState::Running || same.is_some_and(|old| old.has_data);
        if old.as_deref() != Some(&home) {
            tx.put(key_of(holder), home);
        }
    }
}

/// Notes that an index's home has data, now that an instance runs there.
pub(super) fn note_data(tx: &mut Tx<'_>, holder: &ActualLrp) {
    let is_unmarked = |home: &Home| home.cell_id == holder.cell_id && !home.has_data;
    // Looking first spares every other process's report a guard.
    if home_of(tx.unguarded(), holder).is_ok_and(|home| home.is_some_and(is_unmarked))
        && let Ok(Some(home)) = tx.get::<Home>(&key_of(holder))
    {
        let mut home = (*home).clone();
        home.has_data = true;
        tx.put(key_of(holder), home);
    }
}

/// Notes what the next instance of an index must know of one that leaves.
pub(super) fn see_off(tx: &mut Tx<'_>, holder: &ActualLrp, ending: Option<&Ending>) {
    let lrp = tx.unguarded().get::<DesiredLrp>(&Key::Desired(holder.process_guid.as_str().into()));
    let Some(lrp) = lrp.ok().flatten().filter(|lrp| lrp.sticky) else { return };
    match tx.get::<Home>(&key_of(holder)) {
        // It was found running after the store was lost, before its process was applied again.
        Ok(None) if holder.version == Some(0) => settle(tx, lrp, holder),
        Ok(Some(home)) if !home.ports.is_empty() && ending.is_some_and(|it| it.reason.contains(Home::PORT_TAKEN)) => {
            let mut home = (*home).clone();
            home.ports.clear();
            tx.put(key_of(holder), home);
        }
        _ => {}
    }
}

/// Gives an index another home, or lets the planner choose one, and stops its instance.
pub(in crate::lrp) fn relocate(tx: &mut Tx<'_>, guid: &Id, index: u32, to: Option<&str>) -> Result<Home> {
    let (key, lrp) = (Key::Home(guid.clone(), index), tx.get::<DesiredLrp>(&Key::Desired(guid.clone()))?);
    let lrp = lrp.filter(|lrp| lrp.sticky);
    if !tx.exists(&key) && !lrp.as_ref().is_some_and(|lrp| lrp.wants(index) || to.is_some()) {
        return Err(Error::not_found(format_args!("a sticky index {guid}/{index}")));
    }
    to.iter().try_for_each(|cell| known_cell(tx, "to", cell).map(drop))?;
    let old = tx.get::<Home>(&key).ok().flatten();
    let stays = old.as_deref().filter(|old| to.is_some() && old.cell_id.as_deref() == to);
    let mut home = stays.cloned().unwrap_or_else(|| Home::new(guid, index, to.map(str::to_owned)));
    let from = old.as_ref().and_then(|old| old.moved_from.clone().or(old.cell_id.clone()));
    (home.moved_from, home.unconfirmed) = (from.filter(|from| Some(&**from) != to), false);
    if old.as_deref() == Some(&home) {
        return Ok(home);
    } else if lrp.is_some() || to.is_some() {
        tx.put(key, home.clone());
    } else {
        tx.delete(key);
    }
    let Some(lrp) = lrp else { return Ok(home) };
    let mut slot = SlotEdit::open(tx, guid, index)?;
    if stays.is_none() && slot.records.iter().any(|record| record.cell_id.is_some()) {
        to.iter().try_for_each(|cell| must_fit(tx, &lrp, &lrp.capabilities(), cell))?;
        retire_all(tx, slot);
    } else {
        // The reason is out of date, and its going wakes the planner.
        slot.records.iter_mut().for_each(|record| record.placement_error = None);
        slot.save(tx);
    }
    Ok(home)
}
