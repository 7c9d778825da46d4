//! Writes and deletes objects, with all that follows from their scripts' answers: missing dependencies, and a process's count.

use std::sync::Arc;

use trimtab_engine::owns::next_version;
use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{
    Applied, Dependency, Effect, Error, ErrorCode, Object, ObjectKey, Operation, Precondition, Result, ScaledBy, Tag,
};

use super::ObjectIndex;
use crate::lrp::rules::scaler::Scaler;
use crate::object::Writes;
use crate::owners;

fn scaler(key: &ObjectKey) -> Scaler {
    Scaler { by: ScaledBy::Object, key: key.to_string() }
}

/// Not guarded, as there may be many: one that comes or goes meanwhile has the object looked at again.
fn is_met(snapshot: &Snapshot, dependency: &Dependency, namespace: &str) -> bool {
    dependency.places(namespace).into_iter().any(|place| {
        if dependency.name.is_some() {
            return snapshot.entry(&place).is_some();
        }
        let is_selected =
            |key: &Key| snapshot.read::<Object>(key).ok().flatten().is_some_and(|it| dependency.selects(&it.labels()));
        if let Some(mut candidates) = snapshot.index::<ObjectIndex>().candidates(&place, dependency) {
            return candidates.any(is_selected);
        }
        let keys = snapshot.from(place.clone()).map(|(key, _)| key);
        keys.take_while(|key| matches!(key, Key::Object(..)) && key.ids()[..2] == place.ids()[..2]).any(is_selected)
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

pub(super) fn save(tx: &mut Tx<'_>, old: Option<&Arc<Object>>, mut new: Object) -> Applied<Arc<Object>> {
    let is_missing = |dependency: &&Dependency| !is_met(tx.unguarded(), dependency, new.key.namespace());
    new.missing_dependencies = new.dependencies.iter().filter(is_missing).cloned().collect();
    if let Some(guid) = old.and_then(|old| claimed_process(old)).filter(|guid| claimed_process(&new) != Some(guid)) {
        scaler(&new.key).release(tx, guid);
    }
    new.waiting = new.process_guid.as_ref().and_then(|guid| scale_process(tx, &new, guid).err());
    // A document can be large, so the record that is written is shared with the caller, not copied.
    let Applied { record, effect, .. } = next_version(tx, old.map(|old| &**old), new);
    if let (Some(old), Effect::Unchanged) = (old, effect) {
        return Applied::new(old.clone(), effect);
    }
    let key = record.key.stored();
    tx.put(key.clone(), record);
    Applied::new(tx.get(&key).ok().flatten().expect("it was just written"), effect)
}

pub(super) fn called(key: &ObjectKey) -> String {
    format!("the object {key}")
}

/// A write that has not seen an object's deletion would seem to succeed, and then vanish with it.
pub(super) fn must_not_be_deleted(stored: &Object) -> Result<()> {
    let cause = || format!("{} is deleted, and waits for its finalizers", called(&stored.key));
    stored.deletion_time.map_or(Ok(()), |_| Err(Error::new(ErrorCode::Conflict, cause())))
}

/// Stores a document as it is, and runs no script. With a tag it also replaces the owner and the finalizers.
/// Without one it has not seen those, so it only adds to them.
pub(crate) fn write(tx: &mut Tx<'_>, mut new: Object, precondition: Precondition) -> Result<Applied<Arc<Object>>> {
    let (key, has_seen) = (new.key.stored(), matches!(precondition, Precondition::Tag(_)));
    let old = precondition.admit(tx.get::<Object>(&key), format_args!("the object {}", new.key))?;
    let owner = old.as_ref().map(|old| old.owned_by.as_deref().filter(|_| !has_seen || new.owned_by.is_some()));
    new.owned_by = owners::after_write(tx, owner, new.owned_by.as_deref(), precondition, || called(&new.key))?;
    let Some(old) = old else { return Ok(save(tx, None, new)) };

    if !has_seen || !new.finalizers.is_subset(&old.finalizers) {
        must_not_be_deleted(&old)?;
    }
    if !has_seen {
        new.finalizers.extend(old.finalizers.iter().cloned());
    }
    new.keep_answers_of(&old);
    if new.document != old.document {
        // No interpreter has this version, so the leader of scripts runs them again.
        new.interpreted_by.values_mut().for_each(|version| *version = Tag::default());
    }
    if new.deletion_time.is_some() && new.finalizers.is_empty() {
        tx.delete(key);
        return Ok(Applied::new(Arc::new(new), Effect::Changed));
    }
    Ok(save(tx, Some(&old), new))
}

/// Deletes an object, readable or not, or only marks it if it has finalizers. Says whether there was one.
pub(crate) fn delete(tx: &mut Tx<'_>, key: &Key, precondition: Precondition) -> Result<bool> {
    let what = ObjectKey::of_stored(key).map(|key| called(&key)).unwrap_or_default();
    let Some(old) = precondition.admit(tx.get::<Object>(key), &what)?.filter(|old| !old.finalizers.is_empty()) else {
        return tx.delete_if::<Object>(key, precondition, &what);
    };
    let mut new = (*old).clone();
    new.deletion_time.get_or_insert(tx.now());
    save(tx, Some(&old), new);
    Ok(true)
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
