//! Deletes what an object owns once the object is gone.
//!
//! The write that removes an object takes along as much as fits. A controller finishes what is left, and what follows
//! from a removal by the first release, which knows nothing of owners.

use trimtab_engine::controller::{Next, Spec, Triggers};
use trimtab_engine::election::Duty;
use trimtab_engine::reconcile::{Depth, Reconciler};
use trimtab_engine::{Blueprint, Snapshot, Tx};
use trimtab_schemas::check::json_bytes;
use trimtab_schemas::stored::{Collection, Key, Record, Stored};
use trimtab_schemas::{Change, Object, Owner, Precondition, Result, Timing};

use super::rules;
use crate::lrp::rules::desired::{self, Expected};
use crate::marks::Mark;
use crate::{owners, ports};

const OWNABLE: [Collection; 3] = [Collection::Desired, Collection::Holding, Collection::Object];
/// The most keys that deleting one owned record touches.
const KEYS_PER_DEPENDENT_MAX: usize = 4;
/// Marking an object that has finalizers rewrites it, and etcd limits a transaction to 1.5 MiB.
const MARKED_BYTES_MAX: usize = 128 * 1024;

/// The records that have owners.
#[derive(Clone, Default)]
pub(super) struct Owned;

impl Mark for Owned {
    const NAME: &str = "owned";
    const COLLECTIONS: &[Collection] = &OWNABLE;

    fn applies(record: &Record) -> bool {
        record.owned_by().is_some()
    }
}

fn owner_at(snapshot: &Snapshot, key: &Key) -> Option<Owner> {
    snapshot.entry(key).filter(|_| Owned::has(snapshot, key))?.value().record.owned_by().cloned()
}

/// The records that some life of the object at `key` owns.
fn dependents<'s>(snapshot: &'s Snapshot, key: &'s Key) -> impl Iterator<Item = Key> {
    let referrers = OWNABLE.into_iter().flat_map(|collection| snapshot.referrers(key.clone(), collection));
    referrers.filter(|referrer| owner_at(snapshot, referrer).is_some_and(|owner| owner.key.stored() == *key))
}

/// Whether the record at `key` has an owner that may be gone. It guards nothing.
fn seems_orphaned(snapshot: &Snapshot, key: &Key) -> bool {
    owner_at(snapshot, key)
        .is_some_and(|owner| !owners::is_life_of(&owner, snapshot.read(&owner.key.stored()).ok().flatten().as_ref()))
}

/// Deletes the record at `key` if its owner is gone. An object that has finalizers is only marked.
fn collect(tx: &mut Tx<'_>, key: &Key) -> Result<()> {
    let Some(owner) = tx.record(key).and_then(|record| record.owned_by().cloned()) else { return Ok(()) };
    match key {
        _ if owners::is_alive(tx, &owner)? => {}
        Key::Desired(guid) => drop(desired::remove(tx, guid, &Expected::Meets(Precondition::None), true)?),
        Key::Holding(..) => ports::rules::release_for_owner(tx, key)?,
        _ => drop(rules::delete(tx, key, Precondition::None)?),
    }
    Ok(())
}

/// Follows up the objects that a transaction has removed or replaced, while it has room: deletes what they owned,
/// and gives the counts that they kept back to the user. What fails here is left to the controllers.
pub(crate) fn cascade(tx: &mut Tx<'_>) {
    let (snapshot, mut done, mut marked_bytes) = (tx.unguarded(), Vec::new(), 0);
    let is_gone = |tx: &Tx<'_>, key: &Key| {
        let uid = |record: &Record| Some(Object::from_record(record)?.tag?.epoch);
        let written = tx.decision().writes.iter().find(|(written, _)| written == key).and_then(|(_, put)| put.as_ref());
        snapshot.entry(key).is_some_and(|old| written.is_none_or(|(new, _)| uid(new) != uid(&old.value().record)))
    };
    let has_room = |tx: &Tx<'_>| tx.decision().guards.len() + KEYS_PER_DEPENDENT_MAX <= tx.step_keys();
    loop {
        let mut objects = tx.decision().writes.iter().map(|(key, _)| key).filter(|key| matches!(key, Key::Object(..)));
        let Some(key) = objects.find(|key| !done.contains(*key) && is_gone(tx, key)).cloned() else { return };
        for dependent in dependents(snapshot, &key) {
            let object = snapshot.read::<Object>(&dependent).ok().flatten();
            marked_bytes +=
                object.filter(|object| !object.finalizers.is_empty()).map_or(0, |object| json_bytes(&object));
            if !has_room(tx) || marked_bytes > MARKED_BYTES_MAX {
                return;
            }
            drop(tx.or_undo(|tx| collect(tx, &dependent)));
        }
        let scaled = snapshot.read::<Object>(&key).ok().flatten().and_then(|object| object.process_guid.clone());
        if let Some(guid) = scaled.filter(|_| has_room(tx)) {
            drop(rules::free_if_forsaken(tx, &guid.into()));
        }
        done.push(key);
    }
}

/// The owners of the record that a change is about. An instance counts as its process's owner's.
pub fn owners_of(snapshot: &Snapshot, change: &Change) -> impl Iterator<Item = Owner> + use<> {
    let (before, after) = match change {
        Change::ObjectCreated { after: it, .. } | Change::ObjectRemoved { before: it, .. } => (&None, &it.owned_by),
        Change::ObjectChanged { before, after, .. } => (&before.owned_by, &after.owned_by),
        Change::DesiredCreated { after: it, .. } | Change::DesiredRemoved { before: it, .. } => (&None, &it.owned_by),
        Change::DesiredChanged { before, after, .. } => (&before.owned_by, &after.owned_by),
        Change::PortHoldingCreated { after: it, .. } | Change::PortHoldingRemoved { before: it, .. } => {
            (&None, &it.owned_by)
        }
        Change::PortHoldingChanged { before, after, .. } => (&before.owned_by, &after.owned_by),
        _ => {
            return [change.process_guid().and_then(|guid| owner_at(snapshot, &Key::Desired(guid.into()))), None]
                .into_iter()
                .flatten();
        }
    };
    [before, after].map(|owner| owner.as_deref().cloned()).into_iter().flatten()
}

/// The controller that deletes orphans. Its keys are owned records.
pub struct OwnerCollector;

impl OwnerCollector {
    /// Any number of these may run, under different duties, since each write is guarded.
    pub fn add_to(blueprint: &mut Blueprint, timing: &Timing, name: &str, duty: Duty) {
        let triggers = OWNABLE.map(Collection::events).concat();
        blueprint.controller(Self, Spec::new(name, duty, timing.pass_interval).triggers(&triggers));
    }
}

impl Reconciler for OwnerCollector {
    const RULE: &str = "objects";

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        Owned::keys(snapshot).filter(|key| seems_orphaned(snapshot, key)).cloned().collect()
    }

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        let uid = |object: &Object| object.tag.map(|tag| tag.epoch);
        let ended = match change {
            Change::ObjectRemoved { before, .. } => Some(before.key.stored()),
            Change::ObjectChanged { before, after, .. } if uid(before) != uid(after) => Some(before.key.stored()),
            Change::Corrupt { key, .. } => Some(Key::parse(key)),
            _ => None,
        };
        // A record may also be written in the very transaction that removes its owner.
        let owners = ended.into_iter().chain(
            owners_of(snapshot, change).map(|owner| owner.key.stored()).filter(|key| snapshot.entry(key).is_none()),
        );
        for owner in owners {
            triggers.now(dependents(snapshot, &owner).filter(|key| seems_orphaned(snapshot, key)));
        }
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _: Depth) -> Result<Next> {
        collect(tx, key).map(|()| Next::Never)
    }
}
