//! Taking a server for a request key, and giving it back.

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{
    Allocation, AllocationRequest, Availability, Error, ErrorCode, GameServer, Result, ServerSelector, Tag,
};

use super::choice::choose;
use super::{edit, rely_on_cell};
use crate::game_server::{Steering, Writes};
use crate::reads::Caller as _;

/// Each lost race is another's allocation, and widens the choice, so this many in a row is no bad luck.
const LOSSES_MAX: u32 = 32;

/// Whether the server that an allocation names still has it. It may not, if it was removed while unreadable.
fn lasts(tx: &mut Tx<'_>, allocation: &Allocation) -> bool {
    tx.get::<GameServer>(&Collection::Server.named(&allocation.namespace, &allocation.name)).map_or(true, |server| {
        server.is_some_and(|server| server.status.request_keys.contains(&allocation.request_key))
    })
}

/// Whether the server that an allocation names has stopped, or is being deleted, or is gone.
pub(crate) fn has_ended(snapshot: &Snapshot, allocation: &Allocation) -> bool {
    let server = snapshot.get::<GameServer>(&Collection::Server.named(&allocation.namespace, &allocation.name));
    server.is_ok_and(|server| server.is_none_or(|server| server.is_being_deleted()))
}

/// A stored allocation as callers see it.
pub(in crate::game_server) fn as_seen(snapshot: &Snapshot, stored: &Allocation) -> Allocation {
    let mut allocation = stored.clone();
    allocation.ended = has_ended(snapshot, stored);
    allocation
}

/// Takes a key off a server, and says whether it was there.
pub(super) fn give_back(server: &mut GameServer, request_key: &str, allocation: Option<&Allocation>) -> bool {
    if !server.status.request_keys.remove(request_key) {
        return false;
    }
    allocation.iter().for_each(|allocation| allocation.undo_counters(server));
    server.status.has_hosted |= server.status.instance.is_some() && request_key != server.name;
    if server.status.request_keys.is_empty() {
        server.status.availability = Availability::Idle;
    }
    true
}

pub(in crate::game_server) fn allocate(
    tx: &mut Tx<'_>,
    request: &AllocationRequest,
    request_key: &str,
    steering: &Steering,
) -> Result<Allocation> {
    let record = Collection::Allocation.named(&request.namespace, request_key);
    if let Some(first) = tx.get::<Allocation>(&record)?.filter(|first| lasts(tx, first)) {
        tx.may_act_on(Some(&first.cell_id))?;
        return Ok(as_seen(tx.unguarded(), &first));
    }
    let any = [ServerSelector::default()];
    for selector in if request.selectors.is_empty() { &any } else { &request.selectors[..] } {
        if tx.caller.is_some() && selector.name.is_none() {
            return Err(Error::new(ErrorCode::Forbidden, "a cell may allocate only its own servers, by their names"));
        }
        let Some((key, server)) = choose(tx, request, selector, steering) else {
            // Only a current read may pass over a selector.
            if tx.attempt.current { continue } else { break }
        };
        tx.may_act_on(server.status.cell_id.as_deref())?;
        if tx.attempt.losses >= LOSSES_MAX {
            return Err(Error::new(
                ErrorCode::Contention,
                "other processes kept taking the servers that this one chose",
            ));
        }
        server.status.cell_id.iter().for_each(|cell| rely_on_cell(tx, &cell.as_str().into()));
        let mut server = server.clone();
        let allocation = request.take(&mut server, request_key, tx.now());
        server.tag = server.tag.map(Tag::next);
        tx.put(key, server);
        tx.put(record, allocation.clone());
        return Ok(allocation);
    }
    Err(Error::new(ErrorCode::NoServerAvailable, format!("no game server in {} fits the request", request.namespace)))
}

pub(in crate::game_server) fn release(tx: &mut Tx<'_>, key: &Key, record: &Key) -> Result<()> {
    let [_, request_key, _] = record.ids().map(|id| id.map_or("", |id| id));
    let allocation = tx.get::<Allocation>(record).ok().flatten();
    if let Some(allocation) = &allocation {
        tx.may_act_on(Some(&allocation.cell_id))?;
    }
    let stale =
        || Error::new(ErrorCode::StaleAllocation, format!("the key {request_key} holds no allocation of that server"));
    let released = edit(tx, key, |tx, server| {
        if !give_back(server, request_key, allocation.as_deref()) {
            return Err(stale());
        }
        tx.delete(record.clone());
        Ok(())
    });
    let is_orphan = allocation.is_some_and(|held| Collection::Server.named(&held.namespace, &held.name) == *key);
    match released.map_err(|error| (matches!(error.code(), ErrorCode::NotFound | ErrorCode::StaleAllocation), error)) {
        Ok(_) => {}
        Err((true, _)) if is_orphan => tx.delete(record.clone()),
        Err((true, _)) => return Err(stale()),
        Err((false, error)) => return Err(error),
    }
    Ok(())
}
