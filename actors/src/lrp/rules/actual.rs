//! What cells and schedulers report: the state machine of an actual LRP.

use std::borrow::Cow;
use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::ActualState::{Claimed, Crashed, Running, Unclaimed};
use trimtab_schemas::Presence::{Evacuating, Ordinary, Suspect};
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{
    ActualLrp, CellRegistration, DEFAULT_DOMAIN, DesiredLrp, EndCause, Ending, Error, Evacuation, Instance, LeaveCause,
    PortMapping, Result, RunReport, UNHEALTHY, UpdatePhase, cut_reason,
};

use super::slot::{SlotEdit, has_superseded, vacate};
use super::stop::{is_on_draining_cell, is_reachable, request_stops, retire};
use super::{failure, ports, routers, sticky, version};
use crate::game_server::fleet;
use crate::ports::guard_cell;
use crate::reads::Caller as _;
use crate::room::{must_fit, needs, size_of};

pub(super) fn open(tx: &mut Tx<'_>, caller: &Instance) -> Result<SlotEdit> {
    tx.may_act_on(Some(&caller.cell_id))?;
    SlotEdit::open(tx, &caller.process_guid.as_str().into(), caller.index)
}

fn desired(tx: &mut Tx<'_>, slot: &SlotEdit) -> Result<Option<Arc<DesiredLrp>>> {
    tx.get(&Key::Desired(slot.guid.clone()))
}

/// An unreadable desired record is no reason to end an instance.
fn may_be_wanted(tx: &mut Tx<'_>, slot: &SlotEdit) -> bool {
    desired(tx, slot).map_or(true, |desired| desired.is_some_and(|lrp| lrp.wants(slot.index)))
}

pub(super) fn missing(guid: &str, index: u32) -> Error {
    Error::not_found(format_args!("the instance {guid}/{index}"))
}

fn refuse(record: &ActualLrp) -> Error {
    match record.holder() {
        Some(holder) => Error::refused(record, format_args!("is {}, held by {holder}", record.state)),
        None => Error::refused(record, format_args!("is {}", record.state)),
    }
}

fn save_ordinary(tx: &mut Tx<'_>, slot: SlotEdit) -> Result<ActualLrp> {
    let (guid, index) = (slot.guid.clone(), slot.index);
    slot.save(tx).get(Ordinary).map(|record| (**record).clone()).ok_or_else(|| missing(&guid, index))
}

/// The caller's record, if it is suspect or evacuating. Such a holder must not take its own replacement.
fn set_aside<'s>(slot: &'s SlotEdit, caller: &Instance) -> Option<&'s ActualLrp> {
    slot.records.iter().find(|record| record.presence != Ordinary && caller.holds(record))
}

/// A suspect or evacuating record that has the caller's instance guid. A slot must not hold one twice.
fn namesake(slot: &SlotEdit, caller: &Instance) -> Option<ActualLrp> {
    let has_guid = |record: &&ActualLrp| record.instance_guid.as_ref() == Some(&caller.instance_guid);
    slot.records.iter().filter(|record| record.presence != Ordinary).find(has_guid).cloned()
}

/// The record that last saw the caller crash, unless the caller holds a record now.
fn saw_crash_of<'s>(slot: &'s SlotEdit, caller: &Instance) -> Option<&'s ActualLrp> {
    let saw = slot.records.iter().find(|record| record.last_crashed_instance.as_ref() == Some(&caller.instance_guid));
    saw.filter(|_| !slot.records.iter().any(|record| caller.holds(record)))
}

/// The answer to a claim or a run that comes before the state machine.
fn early_answer(slot: &SlotEdit, caller: &Instance) -> Option<Result<ActualLrp>> {
    let dead =
        |record| Error::refused(record, format_args!("has seen {} crash; use a new instance", caller.instance_guid));
    set_aside(slot, caller).cloned().map(Ok).or_else(|| saw_crash_of(slot, caller).map(dead).map(Err))
}

/// The process as the next holder of `record` is to run it. The failures of any other definition are forgotten.
fn next_definition<'l>(tx: &Tx<'_>, lrp: &'l DesiredLrp, record: &mut ActualLrp) -> Cow<'l, DesiredLrp> {
    failure::forgive(tx.unguarded(), record, lrp);
    version::defined_at(tx.unguarded(), lrp, lrp.version_for(record))
}

/// Gives a record a new holder, with what that takes of its cell but for ports.
fn hand_to(tx: &mut Tx<'_>, record: &mut ActualLrp, caller: &Instance, lrp: Option<&DesiredLrp>) {
    vacate(record, Claimed);
    if let Some(lrp) = lrp {
        record.version = Some(lrp.version_number());
        // An update must see each instance of its version prove itself. A fleet's buffer cannot wait for that.
        let is_current = lrp.updating().is_some_and(|status| status.is_proved() || status.good_version.is_none());
        let is_judged = lrp.updating().is_some_and(|status| status.phase != UpdatePhase::Stalled);
        record.trial |= is_current && is_judged && lrp.game_server.is_none();
    }
    (record.instance_guid, record.cell_id) = (Some(caller.instance_guid.clone()), Some(caller.cell_id.clone()));
    let size = lrp.map(size_of).unwrap_or_default();
    [record.memory_mb, record.disk_mb, record.cpu_millis] = size;
    record.placement_error = None;
    if size != [0; 3] {
        guard_cell(tx, caller.cell_id.as_str().into());
    }
}

/// A claim that is `placed` must also fit its cell.
pub(crate) fn claim(tx: &mut Tx<'_>, caller: &Instance, placed: bool) -> Result<ActualLrp> {
    let mut slot = open(tx, caller)?;
    if let Some(answer) = early_answer(&slot, caller) {
        return answer;
    }
    let namesake = namesake(&slot, caller);
    let (guid, has_predecessor) = (slot.guid.clone(), sticky::has_predecessor(&slot));
    let record = slot.get_mut(Ordinary).ok_or_else(|| missing(&caller.process_guid, caller.index))?;
    match (record.state, namesake) {
        (_, Some(namesake)) => return Err(refuse(&namesake)),
        (Unclaimed, _) => {
            let stored = tx.get::<DesiredLrp>(&Key::Desired(guid))?;
            let lrp = stored.as_ref().map(|lrp| next_definition(tx, lrp, record));
            if placed {
                let (current, lrp) = stored
                    .as_ref()
                    .zip(lrp.as_ref())
                    .filter(|(_, lrp)| lrp.wants(caller.index))
                    .ok_or_else(|| Error::refused(record, "is not wanted"))?;
                must_fit(tx, lrp, &needs(current, lrp), &caller.cell_id)?;
            }
            let wanted =
                lrp.as_ref().map(|lrp| sticky::admit(tx, lrp, record, &caller.cell_id, has_predecessor)).transpose()?;
            hand_to(tx, record, caller, lrp.as_deref());
            record.placed = placed;
            if let Some((lrp, wanted)) = lrp.zip(wanted) {
                record.assigned_ports = ports::assign(tx, &lrp, wanted, &caller.cell_id, placed)?;
                sticky::settle(tx, &lrp, record);
                fleet::create(tx, &lrp, record)?;
            }
        }
        _ if caller.holds(record) => {}
        _ => return Err(refuse(record)),
    }
    save_ordinary(tx, slot)
}

/// An instance that `is_relisted` was started under another store, from a definition that this one may never have seen.
pub(in crate::lrp) fn run(
    tx: &mut Tx<'_>,
    caller: &Instance,
    report: &RunReport,
    is_relisted: bool,
) -> Result<ActualLrp> {
    let mut slot = open(tx, caller)?;
    if let Some(answer) = early_answer(&slot, caller) {
        return answer;
    }
    if slot.get(Ordinary).is_none() {
        let domain = report.domain.clone().or_else(|| Some(desired(tx, &slot).ok()??.domain.clone()));
        slot.fill(tx, domain.as_deref().unwrap_or(DEFAULT_DOMAIN));
    }
    let has_predecessor = sticky::has_predecessor(&slot);
    // An instance that is being stopped replaces nothing, even if it gets ready first.
    let replaces = slot.held_by(caller).is_none_or(|record| !record.stopping);
    // A placed or routed instance that has been replaced keeps its record, ports and room until its cell has stopped it.
    let is_back = slot.get(Suspect).is_some_and(|suspect| suspect.placed && is_reachable(tx, suspect));
    let world = tx.unguarded_world();
    let lingers = |record: &ActualLrp| match record.presence {
        Evacuating => {
            record.placed || record.is_superseded() || routers::routed_until(world, &record.process_guid).is_some()
        }
        Suspect => is_back,
        _ => false,
    };
    let on_this_cell = slot.records.iter().filter(|record| record.cell_id.as_ref() == Some(&caller.cell_id));
    let displaced: Vec<PortMapping> = on_this_cell
        .filter(|record| !caller.holds(record) && !lingers(record))
        .flat_map(|record| &record.assigned_ports)
        .copied()
        .collect();
    slot.remove(|record| replaces && record.presence != Ordinary && !lingers(record));

    if let Some(namesake) = namesake(&slot, caller) {
        return Err(refuse(&namesake));
    }
    let record = slot.get_mut(Ordinary).ok_or_else(|| missing(&caller.process_guid, caller.index))?;
    if !caller.holds(record) {
        if matches!(record.state, Crashed | Running) || record.placed {
            return Err(refuse(record));
        }
        if record.state == Claimed && tx.may_act_on(record.cell_id.as_deref()).is_err() {
            return Err(refuse(record));
        }
        let lrp = tx.get::<DesiredLrp>(&Key::Desired(caller.process_guid.as_str().into())).ok().flatten();
        if record.server_namespace.is_some() || lrp.as_ref().is_some_and(|lrp| lrp.game_server.is_some()) {
            return Err(Error::refused(record, "is a fleet's, so its holder must claim it first"));
        }
        let lrp = lrp.as_ref().map(|lrp| next_definition(tx, lrp, record));
        let is_taken = has_predecessor || record.cell_id.is_some();
        lrp.as_ref().map(|lrp| sticky::admit(tx, lrp, record, &caller.cell_id, is_taken)).transpose()?;
        hand_to(tx, record, caller, lrp.as_deref());
        record.assigned_ports = ports::adopt(tx, &caller.cell_id, &report.ports, &displaced)?;
        record.state = Running;
        lrp.iter().for_each(|lrp| sticky::settle(tx, lrp, record));
        if lrp.is_none() || is_relisted {
            (record.version, record.trial) = (Some(0), false);
        }
    } else {
        sticky::note_data(tx, record);
    }
    (record.state, record.starting, record.waiting) = (Running, false, None);
    record.host = Some(report.host.clone());
    record.ports.clone_from(&report.ports);
    // One that an update has set aside serves on until its replacement has proved itself.
    if replaces && retire(tx, &mut slot, |_, record| lingers(record) && !record.is_superseded()) > 0 {
        request_stops(tx, &slot);
    }
    save_ordinary(tx, slot)
}

/// Takes a holder off its record, and says whether that record stays, to be tried again.
pub(super) fn depart(tx: &mut Tx<'_>, slot: &mut SlotEdit, caller: &Instance, ending: Ending) -> Result<bool> {
    // Or a cell could leave work for a scheduler, by reporting an instance that nobody wants and then its crash.
    let is_stopping = slot.held_by(caller).is_some_and(|record| record.stopping);
    let is_unasked = (tx.caller.is_some() || is_stopping) && !may_be_wanted(tx, slot);
    let is_retired = |record: &ActualLrp| record.presence != Ordinary || (record.stopping && record.ending.is_none());
    let is_over = |record: &ActualLrp| is_retired(record) || is_unasked || !ending.cause.is_failure();
    let stays = slot.remove(|record| caller.holds(record) && is_over(record)) == 0;
    if stays {
        // An unreadable desired record must not stop a crash from being recorded.
        let lrp = desired(tx, slot).ok().flatten();
        let record = slot.get_mut(Ordinary).ok_or_else(|| missing(&caller.process_guid, caller.index))?;
        if !caller.holds(record) {
            return Err(refuse(record));
        }
        failure::count(tx.unguarded_world(), record, &ending, lrp.as_deref());
    }
    slot.departure = Some((caller.instance_guid.clone(), ending));
    Ok(stays)
}

/// Returns the record that counted the crash, or none if the caller's record was just deleted.
pub(in crate::lrp) fn crash(tx: &mut Tx<'_>, caller: &Instance, reason: &str) -> Result<Option<ActualLrp>> {
    let mut slot = open(tx, caller)?;
    if let Some(record) = saw_crash_of(&slot, caller) {
        return Ok(Some(record.clone()));
    }
    let cause = if reason.starts_with(UNHEALTHY) { EndCause::Unhealthy } else { EndCause::Crashed };
    if depart(tx, &mut slot, caller, Ending::new(cause, reason))? {
        return save_ordinary(tx, slot).map(Some);
    }
    slot.save(tx);
    Ok(None)
}

pub(crate) fn fail_placement(tx: &mut Tx<'_>, guid: &Id, index: u32, reason: &str) -> Result<Option<ActualLrp>> {
    let mut slot = SlotEdit::open(tx, guid, index)?;
    let Some(record) = slot.get_mut(Ordinary) else { return Ok(None) };
    if record.state != Unclaimed {
        return Err(refuse(record));
    }
    record.placement_error = Some(cut_reason(reason).to_owned());
    save_ordinary(tx, slot).map(Some)
}

pub(in crate::lrp) fn remove(tx: &mut Tx<'_>, guid: &Id, index: u32, instance_guid: &str) -> Result<()> {
    let mut slot = SlotEdit::open(tx, guid, index)?;
    if let Some(record) = slot.with_instance(instance_guid) {
        tx.may_act_on(record.cell_id.as_deref())?;
    }
    slot.remove(|record| record.instance_guid.as_deref() == Some(instance_guid));
    slot.save(tx);
    Ok(())
}

pub(in crate::lrp) fn evacuate(tx: &mut Tx<'_>, caller: &Instance) -> Result<Evacuation> {
    let mut slot = open(tx, caller)?;
    let replacement_crashed = slot.get(Ordinary).is_some_and(|record| record.state == Crashed);
    let wanted = may_be_wanted(tx, &slot);
    // The instance that this one replaced may still be stopping, and an index has room for one that evacuates. A cell that
    // names its agent asks again. One of release 0.1.0 would not, so for that the older record is deleted.
    let must_wait = slot.get(Evacuating).is_some_and(|older| older.placed && older.stopping)
        && tx
            .unguarded()
            .get::<CellRegistration>(&Key::Presence(caller.cell_id.as_str().into()))
            .is_ok_and(|cell| cell.is_some_and(|cell| cell.agent.is_some()));
    let lrp = desired(tx, &slot).ok().flatten();
    let is_unrouting = slot.get(Evacuating).is_some_and(|older| older.unrouting.is_some());
    let must_wait = must_wait || is_unrouting || has_superseded(&slot.records);
    let Some(record) = slot.records.iter_mut().find(|record| caller.holds(record)) else {
        return Ok(Evacuation::Destroy);
    };
    let is_drain = is_on_draining_cell(tx, record);
    let answer = match (record.state, record.presence) {
        _ if record.unrouting.is_some() || (record.is_superseded() && !record.stopping) => Evacuation::Keep,
        _ if !record.stopping && wanted && lrp.as_ref().is_some_and(|lrp| lrp.sticky) => Evacuation::Keep,
        _ if !record.stopping && lrp.is_some_and(|lrp| lrp.has_lost_server_of(record)) => Evacuation::Keep,
        // Its fleet reads the taint too, and starts another server first.
        _ if is_drain && wanted && !record.stopping && record.server_namespace.is_some() => Evacuation::Keep,
        _ if !record.stopping && fleet::usage(tx, record).is_protected() => {
            (record.draining, record.leaving_for) = (true, None);
            Evacuation::Keep
        }
        _ if record.stopping || !wanted || record.server_namespace.is_some() => Evacuation::Destroy,
        (Claimed, Ordinary) if !record.placed => {
            vacate(record, Unclaimed);
            Evacuation::Destroy
        }
        (Claimed, _) => Evacuation::Destroy,
        (_, Evacuating) if replacement_crashed => Evacuation::Destroy,
        (_, Evacuating) => Evacuation::Keep,
        _ if must_wait => Evacuation::Keep,
        _ => {
            (record.presence, record.leaving_for) = (Evacuating, is_drain.then_some(LeaveCause::Drain));
            let domain = record.domain.clone();
            slot.remove(|other| other.presence == Evacuating && !caller.holds(other));
            slot.fill(tx, &domain);
            Evacuation::Keep
        }
    };
    if answer == Evacuation::Destroy {
        slot.remove(|record| caller.holds(record) && !record.placed);
        // A placed instance's cell removes the record when the process has gone, and only then is the cell drained.
        if retire(tx, &mut slot, |_, record| caller.holds(record)) > 0 {
            request_stops(tx, &slot);
        }
    }
    let is_held_back = slot.held_by(caller).is_some_and(|record| record.unrouting.is_some());
    slot.save(tx);
    Ok(if is_held_back { Evacuation::Keep } else { answer })
}
