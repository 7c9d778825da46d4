//! The reconciler's rules for one server.

use std::time::Duration;

use trimtab_engine::Tx;
use trimtab_engine::controller::Next;
use trimtab_schemas::ServerState::{Exited, Failed, Running, Starting, Unknown};
use trimtab_schemas::stored::{CellRecord, Collection, Key, Ping};
use trimtab_schemas::{
    Availability, CellRegistration, Condition, Constraint, ConstraintCause, ContainerRestart, GameServer, ServerState,
    StateReason, TO_BE_DELETED_TAINT, Timestamp, Workload, WorkloadPhase,
};

use super::{ping_key, placement};
use crate::game_server::Writes;

/// The condition that says why the store failed a server.
const FAILURE_CONDITION: &str = "trimtab/workload";
/// A cell with a longer time to live than this does not put off a match's health check any further.
const OUTAGE_WAIT_MAX: Duration = Duration::from_secs(60);
/// etcd rounds a lease up, and looks for ended ones twice a second.
const LEASE_SLACK: Duration = Duration::from_secs(2);

/// How a server's cell stands.
#[derive(Clone, Copy, PartialEq)]
enum Ground {
    /// Present, or not chosen yet.
    Firm,
    /// Absent. It may only be cut off, until this time.
    Lost(Timestamp),
    Gone,
}

pub(super) fn is_doomed(cell: &CellRecord) -> bool {
    cell.taints.iter().any(|taint| taint.key == TO_BE_DELETED_TAINT)
}

/// Applies every rule but health, and says when to look again.
pub(super) fn settle(tx: &mut Tx<'_>, server: &mut GameServer) -> Next {
    let collect_at = collection_time(tx, server);
    if collect_at.is_some_and(|at| at <= tx.now()) {
        server.deletion_time.get_or_insert(tx.now());
    }
    if server.deletion_time.is_some() {
        return finalize(tx, server);
    }
    if server.is_stopped() {
        return collect_at.map_or(Next::Never, Next::At);
    }
    if server.status.reserved_until.is_some_and(|until| until <= tx.now()) {
        (server.status.availability, server.status.reserved_until) = (Availability::Idle, None);
    }
    if server.status.workload.is_none() {
        server.status.waiting = placement::place(tx, server).err().map(|error| error.to_string());
        if server.status.waiting.is_some() {
            return Next::Never;
        }
        let mut workload = Workload::default();
        workload.image = main_image(server);
        server.status.workload = Some(workload);
    }
    let ground = assess_ground(tx, server);
    follow_taint(tx, server);
    enter(server, state_of(server, ground, tx.now()), tx.now());
    if update_in_place(server, tx.now()) {
        enter(server, state_of(server, ground, tx.now()), tx.now());
    }
    let lost_until = if let Ground::Lost(until) = ground { Some(until) } else { None };
    let due = server.status.reserved_until.into_iter().chain(lost_until).min();
    due.filter(|_| !server.is_stopped()).map_or(Next::Never, Next::At)
}

/// Nobody else deletes a fleet's server, so that is done a while after it and its workload have ended.
fn collection_time(tx: &Tx<'_>, server: &GameServer) -> Option<Timestamp> {
    let is_over = server.status.instance.is_some() && server.is_stopped() && !may_be_listening(server);
    is_over.then(|| server.status.since.plus(tx.timing().ended_server_ttl))
}

pub(super) fn may_be_listening(server: &GameServer) -> bool {
    let phase = server.status.workload.as_ref().and_then(|workload| workload.phase);
    matches!(phase, Some(WorkloadPhase::Pending | WorkloadPhase::Running | WorkloadPhase::Unknown))
}

fn assess_ground(tx: &mut Tx<'_>, server: &mut GameServer) -> Ground {
    let lost_since = server.status.lost_since.take();
    match server.status.cell_id.as_deref() {
        None => Ground::Firm,
        Some(cell) if tx.exists(&Key::Presence(cell.into())) => Ground::Firm,
        Some(cell) if !tx.exists(&Key::Cell(cell.into())) => Ground::Gone,
        Some(_) => {
            let since = *server.status.lost_since.insert(lost_since.unwrap_or(tx.now()));
            Ground::Lost(since.plus(tx.timing().lost_server_limit))
        }
    }
}

/// The first rule that applies wins.
fn state_of(server: &GameServer, ground: Ground, now: Timestamp) -> (ServerState, Option<StateReason>) {
    let workload = server.status.workload.as_ref();
    let ended = workload.is_some_and(|workload| workload.server_ended);
    // With no gate to say that a match is over, only its release does.
    let may_end =
        server.is_deletable() && (server.is_deletable_exist() || server.status.availability == Availability::Idle);
    match (workload.and_then(|workload| workload.phase), ground) {
        (Some(WorkloadPhase::Gone), _) => (Failed, Some(StateReason::WorkloadVanished)),
        (_, Ground::Gone) => (Failed, Some(StateReason::CellGone)),
        (Some(WorkloadPhase::Failed), _) => (Failed, None),
        (Some(WorkloadPhase::Succeeded), _) => (Exited, None),
        (_, Ground::Lost(until)) => (if now < until { Unknown } else { Failed }, Some(StateReason::CellLost)),
        (None | Some(WorkloadPhase::Pending), _) => (Starting, None),
        (Some(WorkloadPhase::Running), _) if ended && server.spec.restart_policy == ContainerRestart::Never => {
            (Exited, None)
        }
        (Some(WorkloadPhase::Running), _) if server.is_out_of_service() && may_end => {
            (Exited, Some(StateReason::Drained))
        }
        (Some(WorkloadPhase::Running), _) => (Running, None),
        _ => (Unknown, None),
    }
}

pub(super) fn enter(server: &mut GameServer, (state, reason): (ServerState, Option<StateReason>), now: Timestamp) {
    let status = &mut server.status;
    if status.state != Some(state) {
        status.since = now;
    }
    (status.state, status.reason) = (Some(state), reason);
    let message = match reason.filter(|_| state == Failed) {
        None => return,
        Some(StateReason::WorkloadVanished) => "the workload vanished",
        Some(StateReason::Unhealthy) => "the server missed too many pings",
        Some(StateReason::CellLost) => "the cell was absent for too long",
        Some(_) => "the cell no longer exists",
    };
    status.set_condition(&Condition::new(FAILURE_CONDITION, false).message(message), now);
}

/// Adds or removes the constraint of one cause, and leaves all others.
pub(super) fn constrain(server: &mut GameServer, cause: ConstraintCause, on: bool, now: Timestamp) {
    let constraints = &mut server.spec.constraints;
    if !on {
        constraints.retain(|constraint| constraint.cause != Some(cause));
    } else if !constraints.iter().any(|constraint| constraint.cause == Some(cause)) {
        let mut constraint = Constraint::not_in_service_constraint(now);
        constraint.cause = Some(cause);
        constraints.push(constraint);
    }
}

fn follow_taint(tx: &mut Tx<'_>, server: &mut GameServer) {
    let Some(cell) = server.status.cell_id.as_deref() else { return };
    // An unreadable record says neither that the taint is there nor that it is lifted.
    let Ok(Some(cell)) = tx.get::<CellRecord>(&Key::Cell(cell.into())) else { return };
    let marked = server.spec.constraints.iter().any(|other| other.cause.is_none() && other.is_out_of_service());
    if !(marked && is_doomed(&cell)) {
        constrain(server, ConstraintCause::Taint, is_doomed(&cell), tx.now());
    }
}

fn main_image(server: &GameServer) -> Option<String> {
    server
        .spec
        .containers
        .iter()
        .find(|container| container.name == GameServer::MAIN_CONTAINER)
        .map(|main| main.image.clone())
}

/// Brings the workload's image to the spec's, and says whether an update ended, done or called off.
///
/// A server that is spoken for is skipped, and so is an Unknown one, which may be hosting a match out of our sight.
fn update_in_place(server: &mut GameServer, now: Timestamp) -> bool {
    let wanted = main_image(server);
    let outdated = server.status.workload.as_ref().is_some_and(|workload| workload.image != wanted);
    if server.is_stopped() || !(outdated || server.is_in_place_updating()) {
        return false;
    }
    if outdated {
        if server.status.availability != Availability::Idle || server.status.state == Some(Unknown) {
            return false;
        }
        server.set_in_place_updating_status("true");
        constrain(server, ConstraintCause::InPlaceUpdate, true, now);
        if !server.can_in_place_updating() {
            return false;
        }
        server.status.conditions.clear();
        if let Some(workload) = &mut server.status.workload {
            // It is no candidate until its runtime says that the new image runs.
            (workload.image, workload.phase) = (wanted, workload.phase.map(|_| WorkloadPhase::Pending));
        }
    }
    server.clear_in_place_flag();
    constrain(server, ConstraintCause::InPlaceUpdate, false, now);
    true
}

/// By when a cell that was cut off after this ping must be absent. Until then a silent match may only be out of reach.
fn outage_shows_by(tx: &Tx<'_>, server: &GameServer, ping: Timestamp) -> Option<Timestamp> {
    let cell = server.status.cell_id.as_deref().filter(|_| server.status.availability == Availability::Allocated)?;
    let presence = tx.unguarded().get::<CellRegistration>(&Key::Presence(cell.into())).ok()??;
    let ttl = presence.ttl_ms.map_or(tx.timing().cell_ttl, Duration::from_millis).min(OUTAGE_WAIT_MAX);
    Some(ping.plus(Duration::from_millis(server.spec.health.period_ms)).plus(ttl + LEASE_SLACK))
}

/// Fails a running server that has gone silent, or else brings `next` forward to when it would have.
pub(super) fn judge_health(tx: &mut Tx<'_>, server: &mut GameServer, next: Next) -> Next {
    // A fleet's servers ping their cells.
    let is_exempt = server.spec.health.disabled || server.status.instance.is_some();
    if server.status.state != Some(Running) || server.deletion_time.is_some() || is_exempt {
        return next;
    }
    let ping = tx.get::<Ping>(&ping_key(server)).ok().flatten().map(|ping| ping.at);
    // Pings that could not be written are not the server's fault.
    let heard = ping.max(Some(tx.in_touch_since()));
    let deadline = server.spec.health.deadline(server.status.since, heard);
    match (deadline.max(ping.and_then(|ping| outage_shows_by(tx, server, ping))), next) {
        (Some(deadline), _) if deadline <= tx.now() => {
            enter(server, (Failed, Some(StateReason::Unhealthy)), tx.now());
            Next::Never
        }
        (Some(deadline), Next::At(other)) => Next::At(deadline.min(other)),
        (deadline, _) => deadline.map_or(next, Next::At),
    }
}

/// Frees a deleted server's ports and drops our finalizer together, once nothing can be listening on them.
fn finalize(tx: &mut Tx<'_>, server: &mut GameServer) -> Next {
    if !server.finalizers.iter().any(|finalizer| finalizer == GameServer::FINALIZER) {
        return Next::Never;
    }
    if may_be_listening(server) {
        let in_a_match = server.status.availability == Availability::Allocated && !server.is_stopped();
        match assess_ground(tx, server) {
            Ground::Firm => return Next::Never,
            Ground::Lost(until) if in_a_match && tx.now() < until => return Next::At(until),
            Ground::Lost(_) | Ground::Gone => {}
        }
    }
    for key in std::iter::from_fn(|| server.status.request_keys.pop_first()).take(tx.step_keys()) {
        tx.delete(Collection::Allocation.named(&server.namespace, &key));
    }
    if !server.status.request_keys.is_empty() {
        return Next::Now;
    }
    placement::vacate(tx, server);
    (server.status.availability, server.status.reserved_until) = (Availability::Idle, None);
    server.finalizers.retain(|finalizer| finalizer != GameServer::FINALIZER);
    Next::Never
}
