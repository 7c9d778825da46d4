//! What the API says of Agones's manifests before they are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use trimtab_schemas::check::json_bytes;
use trimtab_schemas::{Manifest, Preview};

use super::{AgonesKind, Source, are_carried_out, process_guid};
use crate::{Autoscale, DesiredLrp, Error, ErrorCode, Object, ObjectKey, Query, Result, Store, Value};

/// A short manifest can make a long process. Past either bound, a dry run answers only for the documents before.
const TRIALS_BYTES_MAX: usize = 16 * 1024 * 1024;
const TRANSLATION_TIME_MAX: Duration = Duration::from_secs(2);
const NOT_CARRIED_OUT: &str = "is only stored, since no daemon has --agones";

/// The warnings, and the process that the manifest would make. `fleet_of` finds the Fleet that an autoscaler names.
async fn examine(
    kind: AgonesKind,
    object: &Object,
    fleet_of: impl AsyncFn(ObjectKey) -> Option<Object>,
) -> Result<(Vec<String>, Option<DesiredLrp>)> {
    let source = Source::of(object);
    Ok(match kind {
        AgonesKind::Fleet => source.fleet().map(|it| (it.warnings, Some(it.value.process)))?,
        AgonesKind::GameServer => {
            let guid = format!("{}-trial", process_guid(&source.namespace, &source.name));
            source.game_server(&guid).map(|it| (it.warnings, Some(it.value)))?
        }
        AgonesKind::GameServerAllocation => (source.allocation()?.warnings, None),
        AgonesKind::FleetAutoscaler => {
            let mut scaler = source.autoscaler()?;
            let has_ended =
                |part: &&Autoscale| matches!(part, Autoscale::Schedule(it) if it.has_ended(SystemTime::now().into()));
            let ended = scaler.value.policy.parts().into_iter().find(has_ended);
            scaler.warnings.extend(ended.map(|_| "spec.policy: has a schedule whose end has passed".to_owned()));
            let fleet = fleet_of(AgonesKind::Fleet.key(&source.namespace, &scaler.value.fleet_name)).await;
            let fleet = fleet.and_then(|fleet| Source::of(&fleet).fleet().ok());
            let missing = || Error::invalid("spec.fleetName", "names no Fleet of this namespace");
            let process = fleet.ok_or_else(missing).and_then(|fleet| scaler.value.apply_to(&fleet.value.process));
            scaler.warnings.extend(process.as_ref().err().map(|error| format!("{error}, so nothing is scaled yet")));
            (scaler.warnings, process.ok())
        }
    })
}

/// The status is the controller's, so one that was exported with a manifest must not replace it.
fn drop_status(document: &mut Value) {
    document.as_object_mut().map(|fields| fields.remove("status"));
}

/// If any daemon would carry a manifest out, refuses one that it could not. A write that `has_seen` the stored version
/// keeps its status.
pub(crate) async fn admit(store: &Store, key: &ObjectKey, document: &mut Value, has_seen: bool) -> Result<()> {
    let Some(kind) = AgonesKind::of(key) else { return Ok(()) };
    if are_carried_out(&store.status().await?) {
        examine(kind, &Object::new(document.clone())?, async |_| None).await?;
        (!has_seen).then(|| drop_status(document));
    }
    Ok(())
}

/// Why the process that `object` makes could not be its own.
fn clash(object: &Object, process: &Preview) -> Option<Error> {
    let stored = process.before.as_ref().filter(|_| AgonesKind::of(&object.key) == Some(AgonesKind::Fleet))?;
    let cause = format!("names the process {}, which is not this Fleet's", stored["process_guid"]);
    (stored["owned_by"]["key"] != object.key.to_string())
        .then(|| Error::invalid("metadata.name", cause).with_code(ErrorCode::Conflict))
}

/// The autoscalers of each Fleet, by namespace and name, once `given` are stored. Only the first has any effect.
async fn autoscalers(store: &Store, given: &[&Object]) -> Result<BTreeMap<(String, String), BTreeSet<String>>> {
    let mut by_fleet = BTreeMap::<_, BTreeSet<_>>::new();
    if given.is_empty() {
        return Ok(by_fleet);
    }
    let (api_version, kind) = AgonesKind::FleetAutoscaler.names();
    let stored = store.objects().list_shared(&Query::all().api_version(api_version).kind(kind)).await?.items;
    let all = stored.iter().map(|it| &**it).chain(given.iter().copied());
    for (key, fleet) in BTreeMap::from_iter(all.map(|it| (&it.key, scaled_fleet(it)))) {
        by_fleet.entry(fleet).or_default().insert(key.name().to_owned());
    }
    Ok(by_fleet)
}

fn scaled_fleet(scaler: &Object) -> (String, String) {
    (scaler.key.namespace().to_owned(), scaler.document["spec"]["fleetName"].as_str().unwrap_or_default().to_owned())
}

/// A dry run in which Agones's manifests are tried too, as the processes that they make.
pub(crate) async fn dry_run(store: &Store, mut documents: Vec<Manifest>) -> Result<Vec<Preview>> {
    let theirs = |(position, document): (usize, &Manifest)| match document {
        Manifest::Object(object) => Some((position, AgonesKind::of(&object.key)?, (**object).clone())),
        _ => None,
    };
    let theirs = Vec::from_iter(documents.iter().enumerate().filter_map(theirs));
    let is_carried_out = !theirs.is_empty() && are_carried_out(&store.status().await?);
    let fleet_of = async |key: ObjectKey| match theirs.iter().find(|(.., object)| object.key == key) {
        Some((.., object)) => Some(object.clone()),
        None => store.objects().get(&key).await.ok(),
    };
    let (mut findings, mut trials, mut bytes, started) = (Vec::new(), Vec::new(), 0, Instant::now());
    for (position, kind, object) in &theirs {
        if bytes > TRIALS_BYTES_MAX || (started.elapsed() > TRANSLATION_TIME_MAX && !findings.is_empty()) {
            documents.truncate(*position);
            break;
        }
        if let (true, Manifest::Object(given)) = (is_carried_out, &mut documents[*position]) {
            drop_status(&mut given.document);
        }
        let unused = || Ok((vec![format!("this {} {NOT_CARRIED_OUT}", object.key.kind())], None));
        let found = if is_carried_out { examine(*kind, object, &fleet_of).await } else { unused() };
        findings.push(found.map(|(warnings, process)| {
            let trial = process.is_some().then_some(trials.len());
            bytes += json_bytes(&process);
            trials.extend(process.map(|process| Manifest::DesiredLrp(Box::new(process))));
            (warnings, trial)
        }));
    }
    let scalers = theirs.iter().filter(|(_, kind, _)| is_carried_out && *kind == AgonesKind::FleetAutoscaler);
    let scalers = autoscalers(store, &Vec::from_iter(scalers.map(|(.., object)| object))).await?;
    let count = documents.len();
    documents.extend(trials);
    let (mut previews, mut said) = (store.families().dry_run(&documents).await?, BTreeSet::new());
    for ((position, kind, object), found) in theirs.iter().zip(findings) {
        let trial =
            found.as_ref().ok().and_then(|(_, trial)| previews.get(count + (*trial)?).cloned()).unwrap_or_default();
        let Some(preview) = previews.get_mut(*position) else { break };
        // What is said of Agones's kinds here is more to the point.
        preview.warnings.retain(|warning| *warning != object.key.only_stored());
        let (warnings, error) = found.map_or_else(|error| (Vec::new(), Some(error)), |(warnings, _)| (warnings, None));
        preview.error = preview.error.take().or(error).or_else(|| clash(object, &trial)).or(trial.error);
        let of_process = trial.warnings.into_iter().filter(|warning| said.insert(warning.clone()));
        preview.warnings.extend(warnings.into_iter().chain(of_process));
        let rivals = scalers.get(&scaled_fleet(object)).filter(|_| *kind == AgonesKind::FleetAutoscaler);
        if let Some(first) = rivals.filter(|names| names.len() > 1).and_then(BTreeSet::first) {
            preview
                .warnings
                .push(format!("spec.fleetName: names a Fleet with several autoscalers, and only {first} scales it"));
        }
        let is_changed = preview.before.as_ref().is_some_and(|before| before["spec"] != object.document["spec"]);
        if is_carried_out && *kind == AgonesKind::GameServer && is_changed {
            preview
                .warnings
                .push("spec: a GameServer that has been started does not change; delete it first".to_owned());
        }
    }
    previews.truncate(count);
    Ok(previews)
}
