//! A fleet's game servers, each of which follows the holder of an actual LRP in the same write.

use trimtab_schemas::stored::{Collection, Key, Slot};
use trimtab_schemas::{
    ActualLrp, ActualState, Availability, ConstraintCause, DesiredLrp, Error, ErrorCode, GameServer, Ingress, Result,
    ServerState, StateReason, UNHEALTHY, Workload, WorkloadPhase,
};

use super::{edit, key_of, lifecycle, placement, save};
use crate::snapshot::Snapshot;
use crate::tx::Tx;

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

fn server_key(record: &ActualLrp) -> Option<Key> {
    Some(Collection::Server.named(record.server_namespace.as_ref()?, record.instance_guid.as_ref()?))
}

pub(crate) fn usage_on(snapshot: &Snapshot, record: &ActualLrp) -> Usage {
    match server_key(record).map(|key| snapshot.get::<GameServer>(&key)) {
        None => Usage::Free,
        Some(Err(_)) => Usage::Busy,
        Some(Ok(server)) => match server.filter(|server| !server.is_being_deleted()) {
            None => Usage::Ended,
            Some(server) if server.status.availability != Availability::Idle => Usage::Busy,
            Some(server) if record.state == ActualState::Running && !server.is_deletable() => Usage::Gated,
            Some(_) => Usage::Free,
        },
    }
}

/// The same, guarded: a server cannot be both allocated and stopped.
pub(crate) fn usage(tx: &mut Tx<'_>, record: &ActualLrp) -> Usage {
    server_key(record).inspect(|key| tx.rely_on(key));
    usage_on(tx.world.snapshot, record)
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
    let mut workload = Workload::default();
    workload.phase = Some(WorkloadPhase::Pending);
    (server.status.workload, server.status.cell_id) = (Some(workload), Some(holder.cell_id.clone()));
    (server.uid, server.status.instance) = (Some(tx.new_epoch()), Some(Box::new(holder)));
    lifecycle::settle(tx, &mut server);
    save(tx, &key, None, server);
    (record.server_namespace, record.template_id) = (Some(template.namespace.clone()), lrp.template_id);
    Ok(())
}

/// Brings the servers of a slot's holders into line with a write of it. One that is gone or unreadable is left.
pub(crate) fn follow(tx: &mut Tx<'_>, before: &Slot, after: &Slot) {
    for (old, key) in before.records.iter().filter_map(|old| Some((old, server_key(old)?))) {
        let _ = match after.records.iter().find(|new| new.instance_guid == old.instance_guid) {
            Some(new) if new == old => continue,
            Some(new) => edit(tx, &key, |tx, server| {
                carry_on(tx, server, new);
                Ok(())
            }),
            None => edit(tx, &key, |tx, server| {
                end(tx, server, old, after);
                Ok(())
            }),
        };
    }
}

fn set_phase(server: &mut GameServer, phase: WorkloadPhase) {
    server.status.workload.get_or_insert_default().phase = Some(phase);
}

fn carry_on(tx: &mut Tx<'_>, server: &mut GameServer, record: &ActualLrp) {
    if let Some(host) = &record.host {
        set_phase(server, WorkloadPhase::Running);
        (server.status.address, server.status.ingress) = (Some(host.clone()), vec![Ingress::new(host)]);
    }
    lifecycle::constrain(server, ConstraintCause::Fleet, record.stopping || record.draining, tx.world.now);
}

/// The ports go with the holder, as any copy's do.
fn end(tx: &mut Tx<'_>, server: &mut GameServer, holder: &ActualLrp, slot: &Slot) {
    let crashed = slot.records.iter().find(|record| record.last_crashed_instance == holder.instance_guid);
    let is_reachable = holder.cell_id.as_ref().is_some_and(|cell| tx.world.snapshot.is_present(cell));
    let uncrashed = if is_reachable { WorkloadPhase::Succeeded } else { WorkloadPhase::Gone };
    set_phase(server, crashed.map_or(uncrashed, |_| WorkloadPhase::Failed));
    let reason = crashed.and_then(|record| record.crash_reason.as_ref());
    if !server.is_stopped() && reason.is_some_and(|reason| reason.starts_with(UNHEALTHY)) {
        lifecycle::enter(server, (ServerState::Failed, Some(StateReason::Unhealthy)), tx.world.now);
    }
    placement::vacate(tx, server);
}
