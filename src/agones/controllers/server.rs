//! Runs each lone GameServer once, shows its state, and deletes it when it has shut down.

use super::{GameServer as Lone, joined, members, obstacle, set_status, source_of};
use crate::agones::manifests::process_guid;
use crate::agones::view;
use crate::*;

pub(super) struct LoneServers;

fn status_of(server: &GameServer) -> Value {
    let status = &server.status;
    let (address, cell) =
        (status.address.as_deref().unwrap_or_default(), status.cell_id.as_deref().unwrap_or_default());
    let addresses = status.address.iter().flat_map(|address| view::addresses(address, cell));
    let ports = view::ports(&status.ports, &server.labels).into_iter();
    let known = json!({
        "state": view::state(server, status.ending.as_ref().map(|ending| ending.cause)),
        "address": address,
        "addresses": Vec::from_iter(addresses.map(|(kind, address)| json!({"type": kind, "address": address}))),
        "ports": Vec::from_iter(ports.map(|(name, port)| json!({"name": name, "port": port}))),
        "nodeName": cell,
        "counters": status.counters,
        "lists": view::lists(&status.lists),
    });
    joined(known, json!({"reservedUntil": status.reserved_until.map(Timestamp::rfc3339), "server": server.name}))
}

/// Starts it, unless that has been done. Its spec counts only then.
async fn start(store: &Store, lone: &Resource<Lone>, guid: &str) -> Result<Vec<String>> {
    let translated = source_of(lone).game_server(guid);
    if store.lrps().get_desired_lrp(guid).await.is_ok() {
        return Ok(translated.map(|it| it.warnings).unwrap_or_default());
    }
    let translated = translated?;
    store.lrps().desire_lrp(&translated.value.owned_by(lone)).await?;
    Ok(translated.warnings)
}

impl Controller for LoneServers {
    type Kind = Lone;

    fn name(&self) -> &str {
        "agones-servers"
    }

    async fn reconcile(&self, lone: Resource<Lone>, store: &Store) -> Result<Requeue, BoxError> {
        let Metadata { namespace, name, tag, .. } = &lone.metadata;
        // A process remembers its ends, so each life of the object has a process of its own.
        let guid = format!("{}-{:.8}", process_guid(namespace, name), tag.unwrap_or_default().epoch.to_string());
        let warnings = match start(store, &lone, &guid).await {
            Ok(warnings) => warnings,
            Err(error) => {
                set_status(store, &lone, json!({"state": "Error", "error": error.to_string()})).await?;
                return if error.code() == ErrorCode::Invalid { Ok(Requeue::OnChange) } else { Err(error.into()) };
            }
        };
        let member = members(store, namespace, &guid).await?.pop();
        let end = store.lrps().list_instance_ends(&Query::all().process_guid(&guid)).await?.items.pop();
        let (status, ending) = match (member, end) {
            (Some((record, Some(server))), _) => {
                (joined(status_of(&server), json!({"waiting": record.waiting})), server.status.ending.map(|it| *it))
            }
            (Some((record, None)), end) if end.is_none() || record.state != ActualState::Crashed => {
                (joined(json!({"state": "Starting"}), json!({"waiting": obstacle(&record)})), None)
            }
            (_, Some(end)) => (json!({"state": "Unhealthy"}), Some(end.ending)),
            (_, None) => (json!({"state": "Creating"}), None),
        };
        if ending
            .as_ref()
            .is_some_and(|it| matches!(it.cause, EndCause::Finished | EndCause::FinishedEarly | EndCause::Stopped))
        {
            store.api::<Lone>(namespace).delete_if(name, Precondition::Tag(tag.unwrap_or_default())).await?;
            return Ok(Requeue::OnChange);
        }
        let status =
            joined(status, json!({"process": guid, "error": ending.map(|it| it.to_string()), "warnings": warnings}));
        if status != lone.status {
            set_status(store, &lone, status).await?;
        }
        Ok(Requeue::OnChange)
    }
}
