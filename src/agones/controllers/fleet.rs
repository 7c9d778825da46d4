//! Keeps each Fleet's process as the Fleet and its autoscaler say, marks its overflow, and shows its status.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use trimtab_schemas::FleetStatus;

use super::{Fleet, joined, members, objects_of, obstacle, scalers_of, set_status, source_of};
use crate::agones::manifests::{AgonesKind, FLEET_CONTROLLER, process_guid};
use crate::*;

/// The `replicas` that were last acted on. Beside an autoscaler, only a change of that field sets the count.
const OBSERVED: &str = "observedReplicas";
const SCALER: &str = "autoscaler";
/// A busy fleet's status is rewritten at most so often, and takes at most a tenth of the time.
const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(2);
const UPDATES_AT_ONCE: usize = 64;

pub(super) struct Fleets;

/// A Fleet's autoscaler.
struct Scaler {
    name: String,
    /// The process under its policy. None if that does not fit, and then the count stays.
    process: Option<DesiredLrp>,
}

/// Stores the process, and gives the Fleet as that leaves it.
fn desire(
    tx: &mut Transaction<'_, '_>,
    seen: &Resource<Fleet>,
    plain: &DesiredLrp,
    scaler: Option<&Scaler>,
) -> Result<Option<Resource<Fleet>>> {
    let Metadata { namespace, name, tag, .. } = &seen.metadata;
    let Some(mut fleet) = tx.get::<Fleet>(namespace, name)?.filter(|it| it.metadata.tag == *tag) else {
        return Ok(None);
    };
    let (mut replicas, scaled) = (plain.instances, scaler.and_then(|scaler| scaler.process.as_ref()));
    let was_scaled = |old: &DesiredLrp| old.autoscale.is_some() || fleet.status[SCALER].is_string();
    let old = tx.get_desired_lrp(&plain.process_guid)?.filter(was_scaled);
    let kept = old.filter(|_| fleet.status[OBSERVED] == replicas).map(|old| old.instances);
    if let (Some(count), None) = (kept, scaler) {
        // Its autoscaler has gone, and the count stays as that left it.
        (replicas, fleet.spec["replicas"]) = (count, json!(count));
    }
    if kept.is_none() || scaled.is_none() {
        tx.desire_lrp(&plain.clone().instances(kept.unwrap_or(replicas)).owned_by(&fleet))?;
    }
    if let Some(scaled) = scaled {
        tx.desire_lrp(&scaled.clone().owned_by(&fleet))?;
    }
    let mut status = fleet.status.as_object().cloned().unwrap_or_default();
    status.remove(SCALER);
    fleet.status = joined(status.into(), json!({OBSERVED: replicas, SCALER: scaler.map(|scaler| &scaler.name)}));
    tx.put(&fleet).map(Some)
}

/// Marks the matches that an update or a lower count waits for. A mark is never taken off.
async fn mark_overflow<'s>(
    store: &Store,
    overflow: &ServerUpdate,
    servers: impl Iterator<Item = &'s GameServer>,
) -> Option<Error> {
    let lacks = |wanted: &std::collections::BTreeMap<String, Option<String>>, present: &Labels| {
        wanted.iter().any(|(key, value)| present.get(key) != value.as_ref())
    };
    let is_due = |server: &&GameServer| {
        let is_surplus = server.annotations.get(GameServer::DRAINING).is_some_and(|cause| cause == "scale");
        server.status.availability == Availability::Allocated
            && !server.is_being_deleted()
            && (is_surplus || server.annotations.contains_key(GameServer::OUTDATED))
            && (lacks(&overflow.labels, &server.labels) || lacks(&overflow.annotations, &server.annotations))
    };
    let mark = |server: &GameServer| {
        let (servers, update) = (store.game_servers(), overflow.clone().uid(server.uid));
        let (namespace, name) = (server.namespace.clone(), server.name.clone());
        async move { servers.update(&namespace, &name, &update).await.err() }
    };
    let errors: Vec<_> = stream::iter(Vec::from_iter(servers.filter(is_due).map(mark)))
        .buffer_unordered(UPDATES_AT_ONCE)
        .collect()
        .await;
    errors.into_iter().flatten().find(|error| error.code() != ErrorCode::NotFound)
}

impl Controller for Fleets {
    type Kind = Fleet;

    fn name(&self) -> &str {
        FLEET_CONTROLLER
    }

    async fn reconcile(&self, mut fleet: Resource<Fleet>, store: &Store) -> Result<Requeue, BoxError> {
        let (source, started) = (source_of(&fleet), Instant::now());
        let (guid, translated) = (process_guid(&source.namespace, &source.name), source.fleet());
        let mut error = translated.as_ref().err().cloned();
        if let Ok(plan) = &translated {
            let scaler = scalers_of(store, &source.namespace, &source.name).await?.into_iter().next();
            let (seen, plain) = (fleet.clone(), plan.value.process.clone());
            let scaler = scaler.map(|it| Scaler {
                process: source_of(&it).autoscaler().and_then(|plan| plan.value.apply_to(&plain)).ok(),
                name: it.metadata.name,
            });
            match store.transact(move |tx| desire(tx, &seen, &plain, scaler.as_ref())).await {
                Ok(Some(stored)) => fleet = stored,
                Ok(None) => return Ok(Requeue::OnChange),
                Err(refusal) => error = Some(refusal),
            }
        }
        let process = store.lrps().get_desired_lrp(&guid).await.ok();
        let process = process.filter(|it| it.owned_by.as_deref() == Some(&Owner::from(&fleet)));
        let members = if process.is_some() { members(store, &source.namespace, &guid).await? } else { Vec::new() };
        if let (Ok(plan), None) = (&translated, &error) {
            error = mark_overflow(store, &plan.value.overflow, members.iter().filter_map(|(_, it)| it.as_ref())).await;
        }
        let counts = FleetStatus::of(members.iter().map(|(record, server)| (record, server.as_ref())));
        let update = process.as_ref().and_then(|it| it.update_status.as_deref());
        let obstacle =
            update.and_then(|it| it.failure.clone()).or_else(|| members.iter().find_map(|(it, _)| obstacle(it)));
        let waiting = obstacle.map(|why| if update.is_some() { format!("its update is held up: {why}") } else { why });
        let more = json!({
            OBSERVED: fleet.status[OBSERVED],
            SCALER: fleet.status[SCALER],
            "process": process.map(|process| process.process_guid),
            "waiting": waiting,
            "error": error.as_ref().map(Error::to_string),
            "warnings": translated.as_ref().map(|plan| &plan.warnings).ok(),
        });
        let status = joined(json!(counts), more);
        if status != fleet.status {
            set_status(store, &fleet, status).await?;
            sleep((started.elapsed() * 9).clamp(PAUSE_MIN, PAUSE_MAX)).await;
        }
        // What the store has refused may go through once something else has changed, such as a range of ports.
        error.filter(|_| translated.is_ok()).map_or(Ok(Requeue::OnChange), |error| Err(error.into()))
    }

    fn related(&self, change: &Change, _: View<'_>) -> Vec<ObjectKey> {
        let fleet_of = |scaler: &Object| {
            Some(AgonesKind::Fleet.key(scaler.key.namespace(), scaler.document["spec"]["fleetName"].as_str()?))
        };
        objects_of(change, AgonesKind::FleetAutoscaler).into_iter().filter_map(fleet_of).collect()
    }
}
