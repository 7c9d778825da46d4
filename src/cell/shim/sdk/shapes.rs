//! A game server and an error as Agones's REST clients read them. There, 64-bit numbers are text.

use hyper::StatusCode;
use serde_json::{Map, Value, json};

use crate::{Availability, EndCause, GameServer, ServerState, Timestamp};

/// Agones folds availability into its states.
fn state(server: &GameServer, end: Option<EndCause>) -> &'static str {
    match (server.status.state, server.status.availability) {
        (Some(ServerState::Failed), _) => "Unhealthy",
        _ if end.is_some_and(|cause| matches!(cause, EndCause::Unhealthy | EndCause::NotReady)) => "Unhealthy",
        _ if end.is_some() || server.is_being_deleted() => "Shutdown",
        (_, Availability::Allocated) => "Allocated",
        (_, Availability::Reserved) => "Reserved",
        _ if server.status.address.is_some() => "Ready",
        _ => "Scheduled",
    }
}

pub(super) fn server(server: &GameServer, end: Option<EndCause>) -> Value {
    let (status, health, tag) = (&server.status, server.spec.health, server.tag.unwrap_or_default());
    let unix_seconds = |time: Timestamp| (time.unix_nanos() / 1_000_000_000).to_string();
    let ports: Vec<Value> =
        status.ports.iter().map(|port| json!({"name": port.name, "port": port.host_port})).collect();
    let counters = status.counters.iter().map(|(name, counter)| {
        (name.clone(), json!({"count": counter.count.to_string(), "capacity": counter.capacity.to_string()}))
    });
    json!({
        "object_meta": {
            "name": server.name,
            "namespace": server.namespace,
            "uid": tag.epoch,
            "resource_version": tag.counter.to_string(),
            "generation": (tag.counter + 1).to_string(),
            "creation_timestamp": unix_seconds(server.creation_time.unwrap_or_default()),
            "deletion_timestamp": unix_seconds(server.deletion_time.unwrap_or_default()),
            "annotations": server.annotations,
            "labels": server.labels,
        },
        "spec": {
            "health": {
                "disabled": health.disabled,
                "period_seconds": health.period_ms.div_ceil(1000),
                "failure_threshold": health.failure_threshold,
                "initial_delay_seconds": health.start_delay_ms.div_ceil(1000),
            },
        },
        "status": {
            "state": state(server, end),
            "address": status.address.as_deref().unwrap_or_default(),
            "ports": ports,
            "counters": Map::from_iter(counters),
        },
    })
}

/// `code` is the gRPC status that the HTTP one stands for.
pub(super) fn error(status: StatusCode, message: &str) -> Value {
    let code = match status {
        StatusCode::BAD_REQUEST => 3,
        StatusCode::NOT_FOUND => 5,
        StatusCode::FORBIDDEN => 7,
        StatusCode::TOO_MANY_REQUESTS => 8,
        _ => 14,
    };
    json!({"code": code, "message": message, "details": []})
}
