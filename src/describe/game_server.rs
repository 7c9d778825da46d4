//! A game server, and why it cannot be allocated.

use serde::Serialize;

use super::layout::{Description, Table, age, facts, joined};
use super::tables;
use crate::{
    ConditionStatus, Connection, Constraint, ConstraintCause, Ending, GameServer, Labels, Result, ServerState,
    StateReason,
};

#[derive(Serialize)]
pub struct Described {
    server: GameServer,
    notes: Vec<String>,
}

pub async fn read(client: &impl Connection, namespace: &str, name: &str) -> Result<Described> {
    let server = client.get_game_server(namespace, name).await?;
    Ok(Described { notes: explain(&server), server })
}

pub fn description(Described { server, notes }: &Described) -> Description {
    Description::new([summary(server)], notes)
}

fn ending(ending: &Ending) -> String {
    let (cause, reason) = (ending.cause.as_str(), ending.to_string());
    if reason.starts_with(cause) { reason } else { format!("{cause}: {reason}") }
}

fn summary(server: &GameServer) -> Table {
    let status = &server.status;
    let pairs = |labels: &Labels| joined(labels.iter().map(|(key, value)| format!("{key}={value}")));
    let counters =
        status.counters.iter().map(|(name, counter)| format!("{name} {}/{}", counter.count, counter.capacity));
    let lists = status
        .lists
        .iter()
        .map(|(name, list)| format!("{name} {}/{} [{}]", list.values.len(), list.capacity, list.values.join(" ")));
    facts([
        ("Server", format!("{server}, uid {}", server.uid.unwrap_or_default())),
        ("State", format!("{} for {}", tables::server_state(server), age(status.since))),
        ("End", joined(status.ending.as_deref().map(ending))),
        ("Availability", status.availability.to_string()),
        ("Request keys", joined(&status.request_keys)),
        ("Cell", status.cell_id.clone().unwrap_or_default()),
        ("Address", status.address.clone().unwrap_or_default()),
        ("Ports", tables::server_ports(&status.ports)),
        ("Image", status.workload.as_ref().and_then(|workload| workload.image.clone()).unwrap_or_default()),
        ("Labels", pairs(&server.labels)),
        ("Annotations", pairs(&server.as_given().annotations)),
        ("Counters", joined(counters)),
        ("Lists", joined(lists)),
        (
            "Conditions",
            joined(status.conditions.iter().map(|condition| format!("{}={}", condition.name, condition.status))),
        ),
        ("Tag", server.tag.unwrap_or_default().to_string()),
    ])
}

fn explain(server: &GameServer) -> Vec<String> {
    let status = &server.status;
    let failing = |gates: &[String]| {
        let holds = |gate: &String| {
            status.conditions.iter().any(|met| met.name == *gate && met.status == ConditionStatus::True)
        };
        joined(gates.iter().filter(|gate| !holds(gate)))
    };
    let mut notes = Vec::from_iter(headline(server));
    if server.is_being_deleted() {
        return notes;
    }
    if !server.is_ready() {
        notes.push(format!("not ready until these conditions are True: {}", failing(&server.spec.readiness_gates)));
    }
    for constraint in server.spec.constraints.iter().filter(|constraint| constraint.is_out_of_service()) {
        let why = why_out_of_service(server, constraint);
        let gates = failing(&server.spec.deletable_gates);
        let until = if gates.is_empty() {
            "it is Idle and running".to_owned()
        } else {
            format!("these conditions are True: {gates}")
        };
        let standing = if server.is_candidate() { "draining, and still open to joins" } else { "out of service" };
        notes.push(format!("{standing}: {why}; it stops once {until}"));
    }
    if server.is_load_balancer_port_exist() && status.ingress.is_empty() {
        notes.push(
            "its LoadBalancer ports (the default policy) have no ingress yet; Dynamic ones get a host port".to_owned(),
        );
    }
    notes
}

fn headline(server: &GameServer) -> Option<String> {
    let status = &server.status;
    let cell = status.cell_id.as_deref().unwrap_or_default();
    Some(match (status.state, status.reason) {
        _ if server.deletion_time.is_some() && server.finalizers.iter().any(|name| name == GameServer::FINALIZER) => {
            "deleted; its ports stay held until its runtime reports the workload gone".to_owned()
        }
        _ if server.deletion_time.is_some() => {
            format!("deleted; waiting for the finalizers {}", joined(&server.finalizers))
        }
        (None, _) => format!("waiting for a cell and ports: {}", status.waiting.as_deref().unwrap_or_default()),
        (Some(ServerState::Unknown), Some(StateReason::CellLost)) => {
            format!("{cell} is absent; it keeps its ports meanwhile")
        }
        (Some(ServerState::Unknown), _) => "its runtime cannot tell how the workload is doing".to_owned(),
        (Some(ServerState::Starting), _) => "waiting for its runtime to report the workload running".to_owned(),
        (Some(ServerState::Running), _) => return None,
        (_, Some(StateReason::Unhealthy)) => "it missed too many pings, and has failed for good".to_owned(),
        _ if status.instance.is_some() => "it has ended, and its fleet deletes it shortly".to_owned(),
        (_, Some(reason)) => format!("it has stopped ({reason}), and keeps its ports until it is deleted"),
        _ => "its workload has ended, and it keeps its ports until it is deleted".to_owned(),
    })
}

pub fn why_out_of_service(server: &GameServer, constraint: &Constraint) -> &'static str {
    match (constraint.cause, server.annotations.get(GameServer::DRAINING).map(String::as_str)) {
        (Some(ConstraintCause::Taint), _) => "its cell is about to be removed",
        (Some(ConstraintCause::InPlaceUpdate), _) => "its image is about to be swapped",
        (Some(ConstraintCause::Fleet), Some("update")) => "its fleet is replacing it, unless the update is undone",
        (Some(ConstraintCause::Fleet), Some("drain")) => "its cell is draining, which `trimtab drain --undo` calls off",
        (Some(ConstraintCause::Fleet), Some("scale")) => "its fleet wants fewer servers",
        (Some(ConstraintCause::Fleet), _) => "its fleet stops it",
        _ => "it is being drained",
    }
}
