//! Taking a server for a request key, and giving it back.

use std::sync::LazyLock;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Collection, GuardValue, Id, Key};
use trimtab_schemas::{
    Allocation, AllocationRequest, Availability, Error, ErrorCode, GameServer, Result, ServerSelector, Tag,
};

use super::choice::choose;
use super::{edit, rely_on_cell};
use crate::game_server::{Steering, Writes, turns};
use crate::reads::Caller as _;

/// Each lost race is another's allocation, and widens the choice, so this many in a row is no bad luck.
pub(in crate::game_server) const LOSSES_MAX: u32 = 32;
/// A particular request gives up sooner, so that its caller can ask for a turn and try again.
pub(in crate::game_server) const PARTICULAR_LOSSES_MAX: u32 = 4;
const GUARD_SCOPE: &str = "allocation";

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

/// The namespace whose guard key this is.
pub(crate) fn guarded_namespace(key: &Key) -> Option<&Id> {
    let Key::Guard(scope, namespace) = key else { return None };
    [GUARD_SCOPE, turns::SCOPE].contains(&&**scope).then_some(namespace)
}

/// Joins and priorities want one server above the others, so they cannot avoid a race by drawing another.
pub(in crate::game_server) fn is_particular(request: &AllocationRequest) -> bool {
    let joins = request.selectors.iter().any(|selector| selector.availability == Availability::Allocated);
    joins || !request.priorities.is_empty()
}

pub(super) fn selectors(request: &AllocationRequest) -> &[ServerSelector] {
    static ANY: LazyLock<ServerSelector> = LazyLock::new(ServerSelector::default);
    if request.selectors.is_empty() { std::slice::from_ref(&ANY) } else { &request.selectors }
}

/// Gives none if no server fits. `request_key` is unused by a keyless request.
///
/// Two requests could each find no match to join and open different servers, and the backend would see no conflict. So
/// one that passes over a selector for Allocated servers also rewrites its namespace's guard key. Passing over other
/// selectors needs only a current read, since no allocation can give those a candidate.
pub(in crate::game_server) fn allocate(
    tx: &mut Tx<'_>,
    request: &AllocationRequest,
    request_key: &str,
    steering: &Steering,
) -> Result<Option<Allocation>> {
    if !request.keyless {
        let record = Collection::Allocation.named(&request.namespace, request_key);
        if let Some(first) = tx.get::<Allocation>(&record)?.filter(|first| lasts(tx, first)) {
            tx.may_act_on(Some(&first.cell_id))?;
            return Ok(Some(as_seen(tx.unguarded(), &first)));
        }
    }
    let (window, losses_max) = match is_particular(request) {
        true => (0, PARTICULAR_LOSSES_MAX),
        false => (steering.window(tx.attempt.losses), LOSSES_MAX),
    };
    let mut found_no_match = false;
    for selector in selectors(request) {
        if tx.caller.is_some() && selector.name.is_none() {
            return Err(Error::new(ErrorCode::Forbidden, "a cell may allocate only its own servers, by their names"));
        }
        let Some((key, server)) = choose(tx, request, selector, (steering, window)) else {
            found_no_match |= selector.availability == Availability::Allocated;
            if tx.attempt.current { continue } else { break }
        };
        tx.may_act_on(server.status.cell_id.as_deref())?;
        if tx.attempt.losses >= losses_max {
            return Err(Error::new(
                ErrorCode::Contention,
                "other processes kept taking the servers that this one chose",
            ));
        }
        if tx.defers_to(&key) {
            return Ok(None);
        } else if found_no_match {
            tx.put(Key::Guard(GUARD_SCOPE.into(), request.namespace.as_str().into()), GuardValue {});
        }
        return Ok(Some(take(tx, request, request_key, (key, server.clone()))));
    }
    Ok(None)
}

fn take(
    tx: &mut Tx<'_>,
    request: &AllocationRequest,
    request_key: &str,
    (key, mut server): (Key, GameServer),
) -> Allocation {
    server.status.cell_id.iter().for_each(|cell| rely_on_cell(tx, &cell.as_str().into()));
    let shared_key = request.keyless.then(|| server.shared_key());
    let request_key = shared_key.as_deref().unwrap_or(request_key);
    let is_held = request.keyless && server.status.request_keys.contains(request_key);
    let mut allocation = request.take(&mut server, request_key, tx.now());
    if !is_held {
        tx.put(Collection::Allocation.named(&request.namespace, request_key), allocation.clone());
    }
    if request.keyless {
        let lists = server.status.lists.iter();
        allocation.list_values = lists.map(|(name, list)| (name.clone(), list.values.clone())).collect();
    }
    server.tag = server.tag.map(Tag::next);
    tx.put(key, server);
    allocation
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
