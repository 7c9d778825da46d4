//! What the command line does for Agones's manifests, beyond what it does for any object.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use trimtab::agones::manifests::{AgonesKind, are_carried_out};
use trimtab::{Applied, ErrorCode, Object, ObjectKey, Precondition, Value, json};

use super::Context;
use super::change::Done;
use super::failure::{Exit, Failure, Outcome};
use super::output::{complain, joined};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_PAUSE: Duration = Duration::from_millis(20);
const SCALE_ATTEMPTS_MAX: usize = 20;

/// An object's status in a line, once a controller has given it one.
pub(super) fn summary(object: &Object) -> Option<String> {
    let status = &object.document["status"];
    let text = |field: &str| status[field].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let count = |field: &str, word: &str| status[field].as_u64().map(|count| format!("{count} {word}"));
    let ports = status["ports"].as_array().into_iter().flatten().map(|port| &port["port"]);
    let address = text("address").map(|address| format!("{address} port {}", joined(ports)));
    let facts = match AgonesKind::of(&object.key)? {
        AgonesKind::Fleet => {
            let counts = [
                ("replicas", "servers"),
                ("readyReplicas", "ready"),
                ("reservedReplicas", "reserved"),
                ("allocatedReplicas", "allocated"),
            ];
            counts.map(|(field, word)| count(field, word))
        }
        AgonesKind::FleetAutoscaler => {
            let limited = (status["scalingLimited"] == true).then(|| "at a bound".to_owned());
            [
                count("currentReplicas", "current"),
                count("desiredReplicas", "desired"),
                text("lastAppliedPolicy"),
                limited,
            ]
        }
        AgonesKind::GameServer | AgonesKind::GameServerAllocation => {
            [text("state"), text("gameServerName"), address, text("nodeName").map(|cell| format!("on {cell}"))]
        }
    };
    let trouble = text("error").or(text("waiting").map(|why| format!("waiting: {why}")));
    Some(joined(facts.into_iter().chain([trouble]).flatten())).filter(|line| !line.is_empty())
}

pub(super) async fn is_allocation(context: &Context, object: &Object) -> Outcome<bool> {
    let is_one = AgonesKind::of(&object.key) == Some(AgonesKind::GameServerAllocation);
    Ok(is_one && are_carried_out(&context.client.status().await?))
}

/// Each time that such a manifest is applied it asks for another server, and the answer is its result.
pub(super) async fn allocate(context: &Context, asked: &Object) -> Outcome<Done> {
    let (client, key, mut document) = (&context.client, &asked.key, asked.document.clone());
    document.as_object_mut().map(|fields| fields.remove("status"));
    client.delete_object(key).await?;
    client.put_object_if(&document, Precondition::Absent).await?;
    let started = Instant::now();
    while started.elapsed() < ANSWER_TIMEOUT {
        let stored = client.get_object(key).await?;
        if let Some(answer) = summary(&stored) {
            let status = &stored.document["status"];
            let warnings = status["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
            // The dry run has given those about the manifest itself.
            warnings.filter(|warning| !warning.starts_with("spec.")).for_each(|warning| complain("warning", warning));
            return Ok(Done::new("Object", key, answer).with_status(status.clone()));
        }
        sleep(POLL_PAUSE).await;
    }
    Err(Failure::new(Exit::Unknown, format_args!("{key} has no answer yet; `trimtab get objects {key}` will show it")))
}

/// Sets a Fleet's `replicas`. None if the object is no Fleet, or has a script to do that.
pub(super) async fn scale(context: &Context, key: &ObjectKey, replicas: u32) -> Outcome<Option<Applied<Object>>> {
    if AgonesKind::of(key) != Some(AgonesKind::Fleet) {
        return Ok(None);
    }
    for attempt in 1.. {
        let Object { mut document, tag, replicas: scripted, .. } = context.client.get_object(key).await?;
        let Some(spec) = document["spec"].as_object_mut().filter(|_| scripted.is_none()) else { break };
        spec.insert("replicas".to_owned(), json!(replicas));
        match context.client.put_object_if(&document, Precondition::Tag(tag.unwrap_or_default())).await {
            // Its status changes with every allocation.
            Err(error) if error.code() == ErrorCode::Conflict && attempt < SCALE_ATTEMPTS_MAX => {}
            applied => return Ok(Some(applied?)),
        }
    }
    Ok(None)
}
