//! What users and runtimes do to one server.

use std::time::Duration;

use trimtab_engine::{Tx, readable};
use trimtab_schemas::stored::{CellRecord, Key, Ping};
use trimtab_schemas::{
    Applied, Availability, Effect, Epoch, Error, ErrorCode, GameServer, Ingress, Precondition, Result, ServerUpdate,
    WorkloadPhase, WorkloadReport,
};

use super::{edit, edit_on, key_of, lifecycle, ping_key, placement, refuse, save};
use crate::game_server::Writes;
use crate::ports::known_cell;
use crate::reads::Caller as _;

pub(in crate::game_server) fn put(
    tx: &mut Tx<'_>,
    given: &GameServer,
    precondition: Precondition,
) -> Result<Applied<GameServer>> {
    let key = key_of(given);
    // An unreadable server is never replaced, whatever the precondition.
    let found = tx.get::<GameServer>(&key)?;
    let before = precondition.admit(Ok(found), format_args!("the game server {given}"))?;
    let mut server = given.applied_over(before.as_deref())?;
    if server.status.workload.is_none() {
        placement::check_names(tx, &server)?;
    }
    server.uid.get_or_insert_with(|| tx.new_epoch());
    lifecycle::settle(tx, &mut server);
    if let Some(why) = server.status.waiting.as_ref().filter(|_| !tx.attempt.current) {
        // No guard proves that there is no room, so that must be found on a current read.
        return Err(Error::unavailable(why));
    }
    let server = save(tx, &key, before.as_deref(), server);
    let effect =
        before.map_or(Effect::Created, |old| if old.tag == server.tag { Effect::Unchanged } else { Effect::Changed });
    Ok(Applied::new(server, effect))
}

/// Says whether there was a server. An unreadable one is removed at once.
pub(in crate::game_server) fn delete(tx: &mut Tx<'_>, key: &Key, precondition: Precondition) -> Result<bool> {
    precondition.admit(tx.get::<GameServer>(key), "the game server")?;
    let mark = |tx: &mut Tx<'_>, server: &mut GameServer| {
        server.deletion_time.get_or_insert(tx.now());
        Ok(())
    };
    match edit(tx, key, mark).map_err(|error| error.code()) {
        Err(ErrorCode::NotFound) => return Ok(false),
        Err(_unreadable) => {
            tx.delete(key.clone());
            if let Key::Server(namespace, name) = key {
                tx.delete(Key::Ping(namespace.clone(), name.clone()));
            }
        }
        Ok(_) => {}
    }
    Ok(true)
}

fn must_be(server: &GameServer, uid: Option<Epoch>) -> Result<()> {
    match uid {
        Some(uid) if server.uid != Some(uid) => {
            Err(Error::not_found(format_args!("the game server {server} with the uid {uid}")))
        }
        _ => Ok(()),
    }
}

pub(in crate::game_server) fn update(tx: &mut Tx<'_>, key: &Key, update: &ServerUpdate) -> Result<GameServer> {
    edit(tx, key, |tx, server| {
        must_be(server, update.uid)?;
        update.apply_to(server, tx.now())
    })
}

pub(in crate::game_server) fn report(tx: &mut Tx<'_>, key: &Key, report: &WorkloadReport) -> Result<GameServer> {
    use WorkloadPhase::{Failed, Gone, Pending, Running, Succeeded};
    // A server that has no cell yet takes the report's.
    edit_on(tx, key, report.cell_id.as_deref(), |tx, server| {
        must_be(server, report.uid)?;
        if server.status.instance.is_some() {
            return Err(refuse(server, "is a fleet's, so its actual LRP says how it is doing"));
        }
        let mut workload = server.status.workload.clone().ok_or_else(|| refuse(server, "has no ports yet"))?;
        let is_over = |phase: WorkloadPhase| matches!(phase, Succeeded | Failed | Gone);
        match workload.phase {
            // What was never started cannot have vanished.
            None if report.phase == Gone => return Ok(()),
            None if server.is_being_deleted() && !is_over(report.phase) => {
                return Err(refuse(server, "must not be started"));
            }
            Some(last) if is_over(last) && !is_over(report.phase) => {
                return Err(refuse(server, "has a workload that has ended"));
            }
            _ => {}
        }
        locate(tx, server, report)?;
        let outdated = report.image.is_some() && workload.image.is_some() && report.image != workload.image;
        workload.phase = Some(if outdated && report.phase == Running { Pending } else { report.phase });
        workload.server_ended = report.server_ended;
        server.status.workload = Some(workload);
        Ok(())
    })
}

/// Copies the cell and the address while they are blank. A running server needs both, or nobody could reach it.
fn locate(tx: &mut Tx<'_>, server: &mut GameServer, report: &WorkloadReport) -> Result<()> {
    match (&server.status.cell_id, &report.cell_id) {
        (Some(ours), Some(theirs)) if ours != theirs => {
            return Err(refuse(server, &format!("is on {ours}, not {theirs}")));
        }
        (None, Some(theirs)) => {
            known_cell(tx, "cell_id", theirs).map(|()| server.status.cell_id = Some(theirs.clone()))?
        }
        _ => {}
    }
    let (running, behind_balancer) = (report.phase == WorkloadPhase::Running, server.is_load_balancer_port_exist());
    let status = &mut server.status;
    let Some(cell) = &status.cell_id else {
        return if running {
            Err(Error::invalid("cell_id", "is required, since the server has no cell"))
        } else {
            Ok(())
        };
    };
    if status.address.is_none() {
        // The cell's host is only a default, so it waits until a report can no longer leave the address open.
        let host = || tx.get::<CellRecord>(&Key::Cell(cell.as_str().into())).ok()??.registration.host.clone();
        status.address = report.address.clone().or_else(|| running.then(host)?.filter(|host| !host.is_empty()));
        if running && status.address.is_none() {
            return Err(Error::invalid("address", format!("is required, since the cell {cell} has no host")));
        }
        if !behind_balancer && status.ingress.is_empty() {
            status.ingress.extend(status.address.iter().map(Ingress::new));
        }
    }
    Ok(())
}

/// The server is guarded only as present, so that allocating it does not make a ping lose a race.
pub(in crate::game_server) fn ping(tx: &mut Tx<'_>, key: &Key, uid: Option<Epoch>) -> Result<()> {
    let entry =
        tx.unguarded().entry(key).filter(|_| tx.exists(key)).ok_or_else(|| super::missing("game server", key))?;
    let server = readable::<GameServer>(key, entry.record())?;
    tx.may_act_on(server.status.cell_id.as_deref())?;
    must_be(server, uid)?;
    if server.is_stopped() {
        return Err(refuse(server, "has stopped"));
    }
    if !server.spec.health.disabled && server.deletion_time.is_none() {
        tx.put(ping_key(server), Ping { at: tx.now() });
    }
    Ok(())
}

/// A zero `time` has no end.
pub(in crate::game_server) fn reserve(tx: &mut Tx<'_>, key: &Key, time: Duration) -> Result<GameServer> {
    edit(tx, key, |tx, server| {
        match server.status.availability {
            _ if server.is_being_deleted() => return Err(refuse(server, "has stopped, or is being deleted")),
            _ if server.status.workload.is_none() => return Err(refuse(server, "has no ports yet")),
            Availability::Idle if server.is_out_of_service() => return Err(refuse(server, "is out of service")),
            Availability::Allocated => return Err(refuse(server, "is Allocated")),
            _ => {}
        }
        server.status.availability = Availability::Reserved;
        server.status.reserved_until = (!time.is_zero()).then(|| tx.now().plus(time));
        Ok(())
    })
}

pub(in crate::game_server) fn unreserve(tx: &mut Tx<'_>, key: &Key) -> Result<GameServer> {
    edit(tx, key, |_, server| {
        if server.status.availability == Availability::Reserved {
            (server.status.availability, server.status.reserved_until) = (Availability::Idle, None);
        }
        Ok(())
    })
}
