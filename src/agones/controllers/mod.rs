//! The controllers that carry out Agones's manifests. They use only the calls that any embedder has.

mod allocation;
mod autoscaler;
mod fleet;
mod server;

use serde::{Deserialize, Serialize};

use super::manifests::{AgonesKind, Source};
use crate::{Change, Kind, Object, Resource, Result, Store, StoreBuilder, Value, json};

/// Files each FleetAutoscaler under the namespace and name of its Fleet.
const BY_FLEET: &str = "fleet";

/// One of Agones's kinds. Its spec stays JSON, so that a manifest that is wrong can still be given a status that says so.
trait Manifest: Kind {
    fn spec(&self) -> &Value;
    fn status_mut(&mut self) -> &mut Value;
}

macro_rules! kinds {
    ($($kind:ident),+) => {$(
        #[derive(Clone, Serialize, Deserialize)]
        struct $kind {
            #[serde(default, skip_serializing_if = "Value::is_null")]
            spec: Value,
            #[serde(default, skip_serializing_if = "Value::is_null")]
            status: Value,
        }

        impl Kind for $kind {
            const API_VERSION: &str = AgonesKind::$kind.names().0;
            const KIND: &str = AgonesKind::$kind.names().1;
        }

        impl Manifest for $kind {
            fn spec(&self) -> &Value {
                &self.spec
            }

            fn status_mut(&mut self) -> &mut Value {
                &mut self.status
            }
        }
    )+};
}
kinds!(Fleet, FleetAutoscaler, GameServer, GameServerAllocation);

pub(crate) fn add_to(builder: StoreBuilder) -> StoreBuilder {
    let fleet_of = |scaler: &Resource<FleetAutoscaler>| {
        scaler.spec["fleetName"].as_str().map(|name| fleet_id(&scaler.metadata.namespace, name))
    };
    builder
        .index(BY_FLEET, fleet_of)
        .controller(fleet::Fleets)
        .controller(autoscaler::Autoscalers)
        .controller(server::LoneServers)
        .controller(allocation::Allocations)
}

fn fleet_id(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

/// A Fleet's autoscalers, by name. Only the first has any effect.
async fn scalers_of(store: &Store, namespace: &str, name: &str) -> Result<Vec<Resource<FleetAutoscaler>>> {
    store.api(namespace).find(BY_FLEET, &fleet_id(namespace, name)).await
}

fn source_of(resource: &Resource<impl Manifest>) -> Source {
    let crate::Metadata { namespace, name, labels, annotations, .. } = resource.metadata.clone();
    Source { namespace, name, labels, annotations, spec: resource.spec().clone() }
}

/// The object before and after a change, as far as it is of that kind.
fn objects_of(change: &Change, kind: AgonesKind) -> Vec<&Object> {
    let sides = match change {
        Change::ObjectCreated { after: only, .. } | Change::ObjectRemoved { before: only, .. } => vec![&**only],
        Change::ObjectChanged { before, after, .. } => vec![&**before, &**after],
        _ => Vec::new(),
    };
    sides.into_iter().filter(|object| AgonesKind::of(&object.key) == Some(kind)).collect()
}

/// `status` with `more`, less the fields that have nothing to say.
fn joined(mut status: Value, more: Value) -> Value {
    let says_something = |(_, value): &(String, Value)| !value.is_null() && *value != json!([]);
    if let (Some(fields), Value::Object(more)) = (status.as_object_mut(), more) {
        fields.extend(more.into_iter().filter(says_something));
    }
    status
}

/// Stores the status, unless the resource has changed since it was read. That change brings another call.
async fn set_status<K: Manifest>(store: &Store, resource: &Resource<K>, status: Value) -> Result<()> {
    let crate::Metadata { namespace, name, tag, .. } = resource.metadata.clone();
    let write = move |tx: &mut crate::Transaction<'_, '_>| {
        let Some(mut stored) = tx.get::<K>(&namespace, &name)?.filter(|it| it.metadata.tag == tag) else {
            return Ok(());
        };
        stored.status_mut().clone_from(&status);
        tx.put(&stored).map(drop)
    };
    store.transact(write).await
}

/// A process's instances, and the game server of each that has one.
async fn members(
    store: &Store,
    namespace: &str,
    guid: &str,
) -> Result<Vec<(crate::ActualLrp, Option<crate::GameServer>)>> {
    let records = store.lrps().get_all_actual_lrps(&crate::Query::all().process_guid(guid)).await?.items;
    let own = crate::Query::all().namespace(namespace).process_guid(guid);
    let servers = store.game_servers().list(&own).await?.items;
    let mut servers = std::collections::BTreeMap::from_iter(servers.into_iter().map(|it| (it.name.clone(), it)));
    let with_server = |record: crate::ActualLrp| {
        let server = record.instance_guid.as_ref().and_then(|name| servers.remove(name));
        (record, server)
    };
    Ok(records.into_iter().map(with_server).collect())
}

/// Why an instance is not starting.
fn obstacle(record: &crate::ActualLrp) -> Option<String> {
    let crash = record.crash_reason.as_ref().filter(|_| record.state != crate::ActualState::Running);
    record.placement_error.as_ref().or(record.waiting.as_ref()).or(crash).cloned()
}
