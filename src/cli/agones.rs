//! What the command line does for Agones's manifests, beyond what it does for any object.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use trimtab::agones::manifests::{AgonesKind, are_carried_out};
use trimtab::describe::layout::joined;
use trimtab::{Applied, ErrorCode, Object, ObjectKey, Precondition, Value, json};

use super::Context;
use super::change::Done;
use super::failure::{Exit, Failure, Outcome};
use super::manifest::generated_name;
use super::output::complain;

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
    let (client, mut document) = (&context.client, asked.document.clone());
    // Two callers who apply one file must not read each other's answer.
    let prefix = document["metadata"]["generateName"].as_str().map_or(format!("{}-", asked.key.name()), str::to_owned);
    document["metadata"]["name"] = json!(generated_name(&prefix));
    let key = &client.put_object_if(&document, Precondition::Absent).await?.record.key;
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

/// Refuses to change a process that its manifest's controller would put back at once.
pub(super) async fn must_be_unmanaged(context: &Context, guid: &str) -> Outcome {
    let owner = context.client.get_desired_lrp(guid).await.ok().and_then(|process| process.owned_by);
    match owner.filter(|owner| AgonesKind::of(&owner.key).is_some()) {
        Some(owner) => Err(conflict(format!("{guid} is kept as {} says; change or delete that instead", owner.key))),
        None => Ok(()),
    }
}

fn conflict(cause: String) -> Failure {
    trimtab::Error::new(ErrorCode::Conflict, cause).into()
}

/// Sets a Fleet's `replicas`. None if the object is no Fleet, or has a script to do that.
pub(super) async fn scale(context: &Context, key: &ObjectKey, replicas: u32) -> Outcome<Option<Applied<Object>>> {
    if AgonesKind::of(key) != Some(AgonesKind::Fleet) {
        return Ok(None);
    }
    for attempt in 1.. {
        let Object { mut document, tag, replicas: scripted, .. } = context.client.get_object(key).await?;
        if let Some(scaler) = document["status"]["autoscaler"].as_str() {
            return Err(conflict(format!("{key} is scaled by the FleetAutoscaler {scaler}; change that instead")));
        }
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
