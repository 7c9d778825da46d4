//! Stores an object with all that follows from its scripts' answers: missing dependencies, and its process's count.

use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{Applied, Dependency, Object, ObjectKey, Operation, Result, ScaledBy};

use crate::lrp::rules::scaler::Scaler;
use crate::snapshot::Snapshot;
use crate::tx::Tx;

fn scaler(key: &ObjectKey) -> Scaler {
    Scaler { by: ScaledBy::Object, key: key.to_string() }
}

/// Not guarded, as there may be many: one that comes or goes meanwhile has the object looked at again.
fn is_met(snapshot: &Snapshot, dependency: &Dependency, namespace: &str) -> bool {
    dependency.places(namespace).into_iter().any(|place| {
        if dependency.name.is_some() {
            return snapshot.entry(&place).is_some();
        }
        let neighbours = snapshot
            .from(place.clone())
            .take_while(|(key, _)| matches!(key, Key::Object(..)) && key.ids()[..2] == place.ids()[..2]);
        neighbours.filter_map(|(_, entry)| entry.as_kind::<Object>()).any(|other| dependency.selects(&other.labels()))
    })
}

/// The process whose count the object may keep, even while it waits.
fn claimed_process(object: &Object) -> Option<&str> {
    object.process_guid.as_deref().filter(|_| object.replicas.is_some())
}

fn scale_process(tx: &mut Tx<'_>, object: &Object, guid: &str) -> Result<(), String> {
    let mut failed =
        [Operation::InterpretReplica, Operation::InterpretDependency].into_iter().filter(|one| object.has_failed(*one));
    match (failed.next(), object.replicas, &object.missing_dependencies[..]) {
        (Some(operation), ..) => Err(format!("its {operation} script failed")),
        (_, None, _) => Err("its kind has no replicaResource script".to_owned()),
        (_, Some(replicas), []) => scaler(&object.key).set(tx, guid, replicas.into()),
        (_, _, [_]) => Err("a dependency is missing".to_owned()),
        (_, _, missing) => Err(format!("{} dependencies are missing", missing.len())),
    }
}

pub(super) fn save(tx: &mut Tx<'_>, old: Option<&Object>, mut new: Object) -> Applied<Object> {
    let is_missing = |dependency: &&Dependency| !is_met(tx.world.snapshot, dependency, new.key.namespace());
    new.missing_dependencies = new.dependencies.iter().filter(is_missing).cloned().collect();
    if let Some(guid) = old.and_then(claimed_process).filter(|guid| claimed_process(&new) != Some(guid)) {
        scaler(&new.key).release(tx, guid);
    }
    new.waiting = new.process_guid.as_ref().and_then(|guid| scale_process(tx, &new, guid).err());
    tx.put_version(new.key.stored(), old, new)
}

/// Gives a count back to the user if the object that owns it is gone, or no longer names the process.
pub(super) fn free_if_forsaken(tx: &mut Tx<'_>, guid: &Id) -> Result<()> {
    if let Some(owner) = Scaler::of(tx, guid, ScaledBy::Object)?.and_then(|owner| owner.key.parse::<ObjectKey>().ok())
        && tx.get::<Object>(&owner.stored())?.is_none_or(|object| claimed_process(&object) != Some(guid))
    {
        scaler(&owner).release(tx, guid);
    }
    Ok(())
}
