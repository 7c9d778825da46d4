//! What a fleet's game server asks for itself. Each call takes effect once, in order.

use std::time::Duration;

use trimtab_engine::Tx;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{
    Allocation, AllocationRequest, Availability, GameServer, InstanceReport, ReportReceipt, Result, SdkAction,
};

use super::allocation::give_back;
use super::{edit, refuse};
use crate::game_server::Writes;

/// The keys that the rest of a report may write: the slot, the server, an end, a stop request and its own allocation.
const OTHER_KEYS: usize = 5;

/// Calls for a server that is gone, or is another instance's, have nothing to act on.
pub(crate) fn carry_out(tx: &mut Tx<'_>, report: &InstanceReport) -> ReportReceipt {
    let mut receipt = ReportReceipt::default();
    let Some(namespace) = report.server_namespace.as_deref().filter(|_| !report.calls.is_empty()) else {
        return receipt;
    };
    let key = Collection::Server.named(namespace, &report.instance.instance_guid);
    let mut keys_left = tx.step_keys().saturating_sub(OTHER_KEYS).max(1);
    let edited = edit(tx, &key, |tx, server| {
        if server.status.instance.as_deref() != Some(&report.instance) {
            return Err(refuse(server, "is another instance's"));
        }
        let seen = server.status.last_call;
        for call in report.calls.iter().filter(|call| call.number > seen) {
            receipt.partial = match &call.action {
                _ if server.is_being_deleted() => false,
                SdkAction::Release => !release_all(tx, server, &mut keys_left),
                SdkAction::ReleaseKey(request_key) => !release(tx, server, request_key, &mut keys_left),
                _ => false,
            };
            if receipt.partial {
                break;
            }
            receipt.refusals.extend(apply(tx, server, &call.action, report).err().map(|error| error.to_string()));
            server.status.last_call = call.number;
        }
        Ok(())
    });
    match edited {
        Ok(server) => receipt.server = Some(server),
        Err(error) => receipt.refusals.push(error.to_string()),
    }
    receipt
}

fn allocation_key(server: &GameServer, request_key: &str) -> Key {
    Collection::Allocation.named(&server.namespace, request_key)
}

/// Ends one of the server's allocations, if it has that, unless this write has no room left.
fn release(tx: &mut Tx<'_>, server: &mut GameServer, request_key: &str, keys_left: &mut usize) -> bool {
    if server.status.request_keys.contains(request_key) {
        let Some(rest) = keys_left.checked_sub(1) else { return false };
        *keys_left = rest;
        let record = allocation_key(server, request_key);
        let allocation = tx.get::<Allocation>(&record).ok().flatten();
        give_back(server, request_key, allocation.as_deref());
        tx.delete(record);
    }
    true
}

/// Ends as many of the server's allocations as one write can, and says whether that was all.
fn release_all(tx: &mut Tx<'_>, server: &mut GameServer, keys_left: &mut usize) -> bool {
    while let Some(request_key) = server.status.request_keys.first().cloned() {
        if !release(tx, server, &request_key, keys_left) {
            return false;
        }
    }
    true
}

/// A server that says it is taken is believed, whatever its gates, its cell's presence or a drain say.
fn apply(tx: &mut Tx<'_>, server: &mut GameServer, action: &SdkAction, report: &InstanceReport) -> Result<()> {
    let now = tx.now();
    match action {
        SdkAction::Update(update) => {
            let mut updated = server.clone();
            update.apply_to(&mut updated, now)?;
            *server = updated;
        }
        SdkAction::Tally(actions) => drop(actions.apply_to(&mut server.status)),
        SdkAction::Ready | SdkAction::ReleaseKey(_) => {}
        _ if server.is_being_deleted() => return Err(refuse(server, "has stopped, or is being deleted")),
        SdkAction::Allocate => {
            let reported = report.address.as_ref().map(|address| address.host.clone());
            server.status.address = server.status.address.take().or(reported);
            let own_key = server.name.clone();
            let is_held = server.status.request_keys.contains(&own_key);
            let allocation = AllocationRequest::new(&server.namespace).take(server, &own_key, now);
            if !is_held {
                tx.put(allocation_key(server, &own_key), allocation);
            }
        }
        SdkAction::ReserveMs(time) => {
            // A server that had seen that match would have released it first.
            server.must_be_unmatched()?;
            release_all(tx, server, &mut 1);
            server.status.availability = Availability::Reserved;
            server.status.reserved_until = (*time > 0).then(|| now.plus(Duration::from_millis(*time)));
        }
        SdkAction::Release => (server.status.availability, server.status.reserved_until) = (Availability::Idle, None),
        _ => return Err(refuse(server, "made a call that this release does not know")),
    }
    Ok(())
}
