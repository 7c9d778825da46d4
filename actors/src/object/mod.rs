//! The objects family: interpreters, users' objects, what those own, and the processes whose counts follow them.
//!
//! Scripts run on the pool's threads, before a rule is submitted; the rule only checks that their inputs still stand.

mod edit;
mod handle;
mod index;
mod interpreters;
#[cfg(not(feature = "lua"))]
mod no_lua;
mod ownership;
mod refresh;
mod rows;
pub(crate) mod rules;
pub(crate) mod scan;
mod scripts;
mod served;

use edit::Scripting;
pub use handle::Objects;
use index::ObjectIndex;
#[cfg(not(feature = "lua"))]
pub(crate) use no_lua::LuaPool;
pub use ownership::{OwnerCollector, owners_of};
pub(crate) use refresh::{Refresher, SCRIPTS_DUTY};
pub(crate) use served::served_kinds;
use trimtab_engine::controller::{Next, Spec, Triggers};
use trimtab_engine::election::Duty;
use trimtab_engine::reconcile::{Depth, Reconciler};
use trimtab_engine::{Blueprint, Core, Done, Permit, Snapshot, Tx};
#[cfg(feature = "lua")]
pub(crate) use trimtab_lua::LuaPool;
use trimtab_schemas::stored::{Collection, GuardValue, Key};
use trimtab_schemas::{Change, EventKind, Interpreter, Object, Result, ScaledBy, Timing};

use crate::lrp::desire;
use crate::lrp::rules::scaler;
use crate::marks::{Mark, Marked, marks};

trimtab_engine::owns!(Object, Interpreter, GuardValue);

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing, pool: LuaPool) {
    use EventKind::*;
    let triggers = [ObjectCreated, ObjectChanged, ObjectRemoved, DesiredCreated, DesiredChanged, DesiredRemoved];
    let spec = Spec::new("objects", Duty::convergence(), timing.pass_interval).triggers(&triggers);
    blueprint.index(ObjectIndex::default()).index(Marked::<ownership::Owned>::default());
    blueprint.index(Marked::<Dependent>::default()).index(Marked::<Deleted>::default());
    blueprint.controller(ObjectFamily { scripting: Scripting::new(pool) }, spec);
    refresh::add_to(blueprint, timing);
    OwnerCollector::add_to(blueprint, timing, "owners", Duty::built_in("owners"));
}

/// Decides a rule that may remove objects or write processes. What the removed objects owned goes in the same
/// transaction, and the processes' indices are settled before this returns.
pub(crate) async fn commit<T: Send + 'static>(
    core: &Core,
    permit: Permit,
    mut rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cascading = move |tx: &mut Tx<'_>| {
        let reply = rule(tx)?;
        ownership::cascade(tx);
        Ok((reply, desire::written(tx)))
    };
    let Done { reply: (reply, processes), revision } =
        core.submit::<ObjectFamily, _>(permit.clone(), cascading).await?;
    for (guid, is_removed) in processes {
        // Boxed, since few calls get here and every call would pay for the size of this future.
        Box::pin(desire::follow_up(core, &permit, &guid, &Done { reply: (), revision }, is_removed)).await;
    }
    Ok(reply)
}

/// Does all that needs no script. Its keys are objects, and the processes that objects scale.
pub(crate) struct ObjectFamily {
    scripting: Scripting,
}

/// Whether anything that is stored with an object depends on other records.
fn depends_on_others(object: &Object) -> bool {
    object.process_guid.is_some() || !object.dependencies.is_empty()
}

marks! {
    /// The objects of which that is so.
    Dependent = "dependent", |object: Object| depends_on_others(object);
    /// The objects that wait for their finalizers.
    pub(crate) Deleted = "deleted", |object: Object| object.deletion_time.is_some();
}

/// Adds the keys that an object's coming, going or new labels concern.
fn around(snapshot: &Snapshot, object: &Object, triggers: &mut Triggers<Key>) {
    let key = object.key.stored();
    triggers.now(snapshot.index::<ObjectIndex>().dependents(&key, &object.labels()).cloned());
    triggers.now(snapshot.referrers(key, Collection::Object));
    triggers.now(object.process_guid.iter().map(|guid| Key::Desired(guid.as_str().into())));
}

impl Reconciler for ObjectFamily {
    const RULE: &str = "objects";

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        scaler::scaled_by(snapshot, ScaledBy::Object).chain(Dependent::keys(snapshot).cloned()).collect()
    }

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        let (own, concerns_others) = match change {
            Change::ObjectCreated { after, .. } => (after, true),
            Change::ObjectChanged { before, after, .. } => {
                let is_relabelled = before.document["metadata"]["labels"] != after.document["metadata"]["labels"];
                is_relabelled.then(|| around(snapshot, before, triggers));
                (after, is_relabelled)
            }
            Change::ObjectRemoved { before, .. } => return around(snapshot, before, triggers),
            Change::Corrupt { .. } => return,
            _ => {
                let process = change.process_guid().map(|guid| Key::Desired(guid.into()));
                return triggers
                    .now(process.into_iter().flat_map(|process| snapshot.referrers(process, Collection::Object)));
            }
        };
        triggers.now(depends_on_others(own).then(|| own.key.stored()));
        if concerns_others {
            around(snapshot, own, triggers);
        }
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _: Depth) -> Result<Next> {
        if let Key::Desired(guid) = key {
            rules::free_if_forsaken(tx, guid)?;
        } else if let Some(stored) = tx.get::<Object>(key)? {
            rules::save(tx, Some(&stored), (*stored).clone());
        }
        Ok(Next::Never)
    }
}
