//! Stop requests, and retiring records.

use trimtab_engine::{Lifetime, Tx};
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{ActualLrp, Result, StopRequest};

use super::actual::missing;
use super::routers;
use super::slot::SlotEdit;
use crate::game_server::fleet;
use crate::lrp::Writes;
use crate::reads::{Caller as _, Reads};

fn key_of(request: &StopRequest) -> Key {
    Key::Stop(request.process_guid.as_str().into(), request.index, request.instance_guid.as_str().into())
}

fn write(tx: &mut Tx<'_>, request: StopRequest) {
    tx.put_for(key_of(&request), request, Lifetime::AtLeast(tx.timing().stop_request_ttl));
}

fn request_for(record: &ActualLrp) -> Option<StopRequest> {
    let mut request = StopRequest::new(&record.process_guid, record.index, record.instance_guid.as_ref()?);
    request.cell_id.clone_from(&record.cell_id);
    request.domain = Some(record.domain.clone());
    Some(request)
}

/// Writes or renews a request. Neither routers nor an unreadable slot stand in the way of stopping an instance.
pub(in crate::lrp) fn request(tx: &mut Tx<'_>, asked: &StopRequest) -> Result<()> {
    let mut stored = None;
    if let Ok(mut slot) = SlotEdit::open(tx, &asked.process_guid.as_str().into(), asked.index)
        && let Some(record) = slot.with_instance(&asked.instance_guid)
    {
        let ends_trial = record.is_superseded() && !record.stopping;
        (record.stopping, record.unrouting) = (true, None);
        stored = request_for(record);
        slot.records.iter_mut().for_each(|record| record.trial &= record.is_serving() || !ends_trial);
        slot.save(tx);
    }
    write(tx, stored.unwrap_or_else(|| asked.clone()));
    Ok(())
}

pub(in crate::lrp) fn resolve(tx: &mut Tx<'_>, request: &StopRequest) -> Result<()> {
    let key = key_of(request);
    match tx.get::<StopRequest>(&key) {
        Ok(None) => {}
        stored => tx.may_act_on(stored.ok().flatten().as_ref().and_then(|stored| stored.cell_id.as_deref()))?,
    }
    tx.delete(key);
    Ok(())
}

/// Whether the record has a holder whose cell is present.
pub(super) fn is_reachable(tx: &mut Tx<'_>, record: &ActualLrp) -> bool {
    record.cell_id.as_deref().is_some_and(|cell| tx.exists(&Key::Presence(cell.into())))
}

pub(super) fn is_on_draining_cell(tx: &mut Tx<'_>, record: &ActualLrp) -> bool {
    let Some(cell) = record.cell_id.as_deref() else { return false };
    tx.rely_on(&Key::Cell(cell.into()));
    tx.unguarded().is_draining(cell)
}

/// Retires the records that `picks`: each is deleted if no cell can stop it, else marked as stopping.
/// One whose game server is spoken for only drains. Counts those that changed. Call [`request_stops`] afterwards.
pub(super) fn retire(
    tx: &mut Tx<'_>,
    slot: &mut SlotEdit,
    mut picks: impl FnMut(&mut Tx<'_>, &ActualLrp) -> bool,
) -> u64 {
    let (mut changed, serving) = (0, slot.records.iter().filter(|record| record.is_serving()).count());
    slot.records.retain_mut(|record| {
        if !picks(tx, record) {
            return true;
        }
        if !record.stopping && fleet::usage(tx, record).is_protected() {
            changed += u64::from(!std::mem::replace(&mut record.draining, true));
            record.leaving_for = None;
            return true;
        }
        let reachable = is_reachable(tx, record);
        changed += u64::from(!reachable || !record.stopping);
        if reachable && record.is_serving() {
            record.unrouting = routers::hold_for(tx.unguarded_world(), record, serving > 1);
        }
        record.stopping = true;
        reachable
    });
    changed
}

/// Writes a request for each stopping record that has none and does not wait for routers, and counts them.
pub(super) fn request_stops(tx: &mut Tx<'_>, slot: &SlotEdit) -> u64 {
    let mut written = 0;
    for request in
        slot.records.iter().filter(|record| record.stopping && record.unrouting.is_none()).filter_map(request_for)
    {
        // A request made before the instance existed names no cell, so the cell would never see it.
        let key = key_of(&request);
        if tx.get::<StopRequest>(&key).is_ok_and(|stored| stored.is_none_or(|stored| *stored != request)) {
            write(tx, request);
            written += 1;
        }
    }
    written
}

/// Retires every record of an open slot, and saves it.
pub(super) fn retire_all(tx: &mut Tx<'_>, mut slot: SlotEdit) {
    retire(tx, &mut slot, |_, _| true);
    request_stops(tx, &slot);
    slot.save(tx);
}

pub(crate) fn retire_slot(tx: &mut Tx<'_>, guid: &Id, index: u32) -> Result<()> {
    match SlotEdit::open(tx, guid, index) {
        Ok(slot) if slot.records.is_empty() => return Err(missing(guid, index)),
        Ok(slot) => retire_all(tx, slot),
        Err(_unreadable) => {
            fleet::end_all_of(tx, guid, index)?;
            tx.delete(Key::Slot(guid.clone(), index));
        }
    }
    Ok(())
}
