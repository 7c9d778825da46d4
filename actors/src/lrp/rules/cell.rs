//! Cells: a durable record that operators mark, beside a leased presence that heartbeats keep.

use trimtab_engine::Tx;
use trimtab_schemas::stored::{CellRecord, Id, Key};
use trimtab_schemas::{Cell, CellRegistration, Error, ErrorCode, Result, Taint};

use crate::lrp::Writes;

const TAINTS_MAX: usize = 64;

pub(in crate::lrp) fn missing(id: &str) -> Error {
    Error::not_found(format_args!("the cell {id}"))
}

/// Two agents under one id would each start everything, and each report the other's instances as lost.
pub(in crate::lrp) fn must_be_same_agent(present: &CellRegistration, caller: &CellRegistration) -> Result<()> {
    if present.agent.is_none() || present.agent == caller.agent {
        return Ok(());
    }
    let place = present.host.as_ref().map(|host| format!(" at {host}")).unwrap_or_default();
    let advice = "if that one still runs, give this one its own id";
    let cause = format!("another agent{place} is present as the cell {}; {advice}", present.cell_id);
    Err(Error::new(ErrorCode::Conflict, cause))
}

/// Brings the durable record up to date, keeping its taints. One that is unreadable may hold some, so it stays.
pub(in crate::lrp) fn record(tx: &mut Tx<'_>, registration: &CellRegistration) -> Result<Cell> {
    let key = Key::Cell(registration.cell_id.as_str().into());
    let stored = tx.get::<CellRecord>(&key);
    let old = stored.clone().ok().flatten();
    let taints = old.as_ref().map(|old| old.taints.clone()).unwrap_or_default();
    let new = CellRecord { registration: registration.clone(), taints };
    let cell = Cell::new(&new, true);
    if stored.is_ok() && old.as_deref() != Some(&new) {
        tx.put(key, new);
    }
    Ok(cell)
}

pub(in crate::lrp) fn end_presence(tx: &mut Tx<'_>, id: &Id) -> Result<()> {
    tx.delete(Key::Presence(id.clone()));
    Ok(())
}

/// Says whether the cell had registered.
pub(in crate::lrp) fn forget(tx: &mut Tx<'_>, id: &Id) -> Result<bool> {
    let existed = tx.exists(&Key::Cell(id.clone()));
    tx.delete(Key::Cell(id.clone()));
    end_presence(tx, id).map(|()| existed)
}

/// Replaces the taint named `key` with `taint`, or with nothing.
pub(in crate::lrp) fn set_taint(tx: &mut Tx<'_>, id: &Id, key: &str, taint: Option<&Taint>) -> Result<Cell> {
    let old = tx.get::<CellRecord>(&Key::Cell(id.clone()))?.ok_or_else(|| missing(id))?;
    let mut new = (*old).clone();
    new.taints.retain(|other| other.key != key);
    new.taints.extend(taint.cloned());
    new.taints.sort_by(|a, b| a.key.cmp(&b.key));
    if new.taints.len() > TAINTS_MAX.max(old.taints.len()) {
        return Err(Error::invalid(
            "key",
            format!("would be one more than the {TAINTS_MAX} taints that a cell may have"),
        ));
    }
    let cell = Cell::new(&new, tx.exists(&Key::Presence(id.clone())));
    if new != *old {
        tx.put(Key::Cell(id.clone()), new);
    }
    Ok(cell)
}
