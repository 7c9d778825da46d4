//! A fleet's game servers, each of which follows the holder of an actual LRP in the same write.

use trimtab_engine::{Entry, Snapshot, Tx};
use trimtab_schemas::stored::{Collection, Id, Key, Slot};
use trimtab_schemas::{
    ActualLrp, ActualState, Availability, ConstraintCause, DesiredLrp, EndCause, Ending, Error, ErrorCode, GameServer,
    Ingress, LeaveCause, Result, ServerState, StateReason, Workload, WorkloadPhase,
};

use super::{edit, key_of, lifecycle, placement, refuse, save};

/// The readiness gate that keeps matches off a server until it has proved itself.
const TRIAL_GATE: &str = "trimtab/proved";

/// What a record's game server says about stopping it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// Also if it has none.
    Free,
    /// Idle, but a deletable gate says no.
    Gated,
    /// Reserved or Allocated, or unreadable and so perhaps either.
    Busy,
    /// Stopped, deleted or gone.
    Ended,
}

impl Usage {
    pub(crate) fn is_protected(self) -> bool {
        matches!(self, Self::Gated | Self::Busy)
    }
}

pub(crate) fn server_key(record: &ActualLrp) -> Option<Key> {
    Some(Collection::Server.named(record.server_namespace.as_ref()?, record.instance_guid.as_ref()?))
}

pub(crate) fn server_of<'s>(snapshot: &'s Snapshot, record: &ActualLrp) -> Option<&'s GameServer> {
    Some(snapshot.get::<GameServer>(&server_key(record)?).ok()??)
}

/// Whether the readiness gates of its template pass.
pub(crate) fn passes_own_gates(snapshot: &Snapshot, record: &ActualLrp) -> bool {
    server_of(snapshot, record).is_some_and(|server| server.is_ready_but_for(TRIAL_GATE))
}

/// None if it has no server that could be marked.
pub(crate) fn is_marked_outdated(snapshot: &Snapshot, record: &ActualLrp) -> Option<bool> {
    Some(server_of(snapshot, record)?.annotations.contains_key(GameServer::OUTDATED))
}

/// Gates protect only a server that runs.
fn usage_of(server: &GameServer, is_running: bool) -> Usage {
    match server.status.availability {
        _ if server.is_being_deleted() => Usage::Ended,
        Availability::Idle if is_running && !server.is_deletable() => Usage::Gated,
        Availability::Idle => Usage::Free,
        _ => Usage::Busy,
    }
}

pub(crate) fn usage_on(snapshot: &Snapshot, record: &ActualLrp) -> Usage {
    match server_key(record).map(|key| snapshot.get::<GameServer>(&key)) {
        None => Usage::Free,
        Some(Err(_)) => Usage::Busy,
        Some(Ok(server)) => server.map_or(Usage::Ended, |it| usage_of(it, record.state == ActualState::Running)),
    }
}

/// The same, guarded: a server cannot be both allocated and stopped.
pub(crate) fn usage(tx: &mut Tx<'_>, record: &ActualLrp) -> Usage {
    server_key(record).inspect(|key| tx.rely_on(key));
    usage_on(tx.unguarded(), record)
}

/// Makes the game server of a record that has just been claimed, if `lrp` is a fleet.
pub(crate) fn create(tx: &mut Tx<'_>, lrp: &DesiredLrp, record: &mut ActualLrp) -> Result<()> {
    let (Some(template), Some(holder)) = (&lrp.game_server, record.holder()) else { return Ok(()) };
    let mut server = template.server(&lrp.process_guid, &holder.instance_guid, &lrp.ports).applied_over(None)?;
    let key = key_of(&server);
    if tx.exists(&key) {
        return Err(Error::new(
            ErrorCode::AlreadyExists,
            format!("the game server {server} exists already; use a new instance"),
        ));
    }
    let assigned = record.assigned_ports.iter().filter_map(|port| port.host_port);
    server.status.ports =
        server.spec.ports.iter().zip(assigned).map(|(port, host)| port.served_by(host..=host)).collect();
    server.set_ports_flag(!lrp.ports.is_empty());
    server.spec.readiness_gates.extend((record.trial && lrp.policy().min_ready_ms > 0).then(|| TRIAL_GATE.to_owned()));
    let mut workload = Workload::default();
    workload.phase = Some(WorkloadPhase::Pending);
    (server.status.workload, server.status.cell_id) = (Some(workload), Some(holder.cell_id.clone()));
    (server.uid, server.status.instance) = (Some(tx.new_epoch()), Some(Box::new(holder)));
    lifecycle::settle(tx, &mut server);
    save(tx, &key, None, server);
    (record.server_namespace, record.template_id) = (Some(template.namespace.clone()), lrp.template_id);
    Ok(())
}

/// Whether a matchmaker holds a record's server, or ever did.
pub(crate) fn has_hosted(tx: &mut Tx<'_>, record: &ActualLrp) -> bool {
    let server = server_key(record).and_then(|key| tx.get::<GameServer>(&key).ok()?);
    server.is_some_and(|server| server.status.has_hosted || server.must_be_unmatched().is_err())
}

/// A server that is gone or unreadable is left as it is.
fn edit_server(tx: &mut Tx<'_>, record: &ActualLrp, change: impl FnOnce(&mut Tx<'_>, &mut GameServer)) {
    let Some(key) = server_key(record) else { return };
    let _ = edit(tx, &key, |tx, server| {
        change(tx, server);
        Ok(())
    });
}

fn annotate(server: &mut GameServer, key: &str, value: Option<&str>) {
    match value {
        Some(value) => server.annotations.insert(key.to_owned(), value.to_owned()),
        None => server.annotations.remove(key),
    };
}

pub(crate) fn mark_outdated(tx: &mut Tx<'_>, record: &ActualLrp, is_outdated: bool) {
    edit_server(tx, record, |_, server| annotate(server, GameServer::OUTDATED, is_outdated.then_some("true")));
}

fn set_phase(server: &mut GameServer, phase: WorkloadPhase) {
    server.status.workload.get_or_insert_default().phase = Some(phase);
}

/// The phase of a workload that ended so. A server that leaves early has still left in good order.
fn phase_after(cause: EndCause) -> WorkloadPhase {
    match cause {
        EndCause::Stopped | EndCause::Finished | EndCause::FinishedEarly => WorkloadPhase::Succeeded,
        _ => WorkloadPhase::Failed,
    }
}

/// Puts a server in its final state, which may be before its process has gone.
fn conclude(tx: &Tx<'_>, server: &mut GameServer, ending: &Ending) {
    server.status.ending = Some(Box::new(ending.clone()));
    if !server.is_stopped() {
        let is_clean = phase_after(ending.cause) == WorkloadPhase::Succeeded;
        let state = if is_clean { ServerState::Exited } else { ServerState::Failed };
        let reason = (ending.cause == EndCause::Unhealthy).then_some(StateReason::Unhealthy);
        lifecycle::enter(server, (state, reason), tx.now());
    }
}

/// Brings a holder's server into line with a change of its record.
pub(crate) fn carry_on(tx: &mut Tx<'_>, record: &ActualLrp) {
    edit_server(tx, record, |tx, server| {
        if let Some(host) = &record.host {
            set_phase(server, WorkloadPhase::Running);
            (server.status.address, server.status.ingress) = (Some(host.clone()), vec![Ingress::new(host)]);
        }
        lifecycle::constrain(server, ConstraintCause::Fleet, record.stopping || record.draining, tx.now());
        annotate(
            server,
            GameServer::DRAINING,
            record.draining.then(|| record.leaving_for.map_or("stop", LeaveCause::as_str)),
        );
        server.spec.readiness_gates.retain(|gate| record.trial || gate != TRIAL_GATE);
        record.ending.iter().for_each(|ending| conclude(tx, server, ending));
    });
}

/// Ends the server of a holder that has left its record. The ports go with the holder, as any instance's do.
pub(crate) fn end(tx: &mut Tx<'_>, holder: &ActualLrp, ending: &Ending, is_reported: bool) {
    edit_server(tx, holder, |tx, server| end_server(tx, server, ending, is_reported));
}

fn end_server(tx: &mut Tx<'_>, server: &mut GameServer, ending: &Ending, is_reported: bool) {
    if ending.cause == EndCause::Lost && !is_reported {
        set_phase(server, WorkloadPhase::Gone);
        server.status.ending = Some(Box::new(ending.clone()));
    } else {
        set_phase(server, phase_after(ending.cause));
        conclude(tx, server, ending);
    }
    placement::vacate(tx, server);
}

/// The key of the record that a fleet's server follows, until its holder has left that.
fn followed(server: &GameServer) -> Option<Key> {
    let holder = server.status.instance.as_ref().filter(|_| lifecycle::may_be_listening(server))?;
    Some(Key::Slot(holder.process_guid.as_str().into(), holder.index))
}

/// Whether the record that a server follows cannot be read. Its state then says nothing of its process.
pub(super) fn follows_unreadable(snapshot: &Snapshot, server: &GameServer) -> bool {
    snapshot.unreadable_keys().next().is_some()
        && followed(server).and_then(|key| snapshot.entry(&key)).is_some_and(Entry::is_unreadable)
}

/// The servers that follow the record at `slot`. It looks at every server, so it is only for a record that cannot be read.
pub(crate) fn following<'s>(snapshot: &'s Snapshot, slot: &Key) -> impl Iterator<Item = (&'s Key, &'s GameServer)> {
    let servers = snapshot.scan(Collection::Server);
    let servers = servers.filter_map(|(key, entry)| Some((key, &**entry.record_as::<GameServer>()?)));
    servers.filter(move |(_, server)| followed(server).as_ref() == Some(slot))
}

fn lose(tx: &mut Tx<'_>, server: &mut GameServer) {
    end_server(tx, server, &Ending::new(EndCause::Lost, "was lost: its instance's record was deleted"), false);
}

/// Ends a server whose holder has left its record by no rule of ours, as when somebody deletes that in etcd.
pub(super) fn end_if_unlisted(tx: &mut Tx<'_>, server: &mut GameServer) {
    let (Some(key), Some(holder)) = (followed(server), &server.status.instance) else { return };
    let lists = |slot: &Slot| slot.records.iter().any(|record| holder.holds(record));
    if tx.unguarded().get::<Slot>(&key).is_ok_and(|slot| !slot.is_some_and(|slot| lists(slot))) {
        tx.rely_on(&key);
        lose(tx, server);
    }
}

/// Ends the servers of an unreadable record that is to be deleted. It cannot drain, so a match or a gate refuses that.
pub(crate) fn end_all_of(tx: &mut Tx<'_>, guid: &Id, index: u32) -> Result<()> {
    let slot = Key::Slot(guid.clone(), index);
    for key in Vec::from_iter(following(tx.unguarded(), &slot).map(|(key, _)| key.clone())) {
        edit(tx, &key, |tx, server| {
            let (condition, remedy) = match usage_of(server, !server.is_before_running()) {
                Usage::Busy => (server.status.availability.to_string(), "release or delete the server"),
                Usage::Gated => ("not deletable".to_owned(), "let its gates pass, or delete the server,"),
                Usage::Free | Usage::Ended => {
                    lose(tx, server);
                    return Ok(());
                }
            };
            let why = format!("is {condition}, and clearing its unreadable record would end it; {remedy} first");
            Err(refuse(server, &why))
        })?;
    }
    Ok(())
}
