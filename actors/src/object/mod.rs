//! The objects family: interpreters, users' objects, what those own, and the processes whose counts follow them.
//!
//! Scripts run on the pool's threads, before a rule is submitted; the rule only checks that their inputs still stand.

mod edit;
mod handle;
mod interpreters;
#[cfg(not(feature = "lua"))]
mod no_lua;
mod ownership;
mod refresh;
mod rows;
pub(crate) mod rules;
pub(crate) mod scan;
mod scripts;

use edit::Scripting;
pub use handle::Objects;
#[cfg(not(feature = "lua"))]
pub(crate) use no_lua::LuaPool;
pub use ownership::{OwnerCollector, owners_of};
pub(crate) use refresh::{Refresher, SCRIPTS_DUTY};
use trimtab_engine::controller::{Next, Spec, Triggers};
use trimtab_engine::election::Duty;
use trimtab_engine::reconcile::{Depth, Reconciler};
use trimtab_engine::{Blueprint, Core, Done, Permit, Snapshot, Tx};
#[cfg(feature = "lua")]
pub(crate) use trimtab_lua::LuaPool;
use trimtab_schemas::stored::{Collection, GuardValue, Key};
use trimtab_schemas::{Change, EventKind, Interpreter, Object, ObjectKey, Result, ScaledBy, Timing};

use crate::lrp::desire;
use crate::lrp::rules::scaler;

trimtab_engine::owns!(Object, Interpreter, GuardValue);

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing, pool: LuaPool) {
    use EventKind::*;
    let triggers = [ObjectCreated, ObjectChanged, ObjectRemoved, DesiredCreated, DesiredChanged, DesiredRemoved];
    let spec = Spec::new("objects", Duty::convergence(), timing.pass_interval).triggers(&triggers);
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

/// Adds the keys that an object's coming, going or new labels concern.
fn around(snapshot: &Snapshot, object: &Object, triggers: &mut Triggers<Key>) {
    let key = &object.key;
    for name in [key.name(), ""] {
        let needed = ObjectKey::new(key.api_version(), key.kind(), key.namespace(), name).stored();
        triggers.now(snapshot.referrers(needed, Collection::Object));
    }
    triggers.now(object.process_guid.iter().map(|guid| Key::Desired(guid.as_str().into())));
}

impl Reconciler for ObjectFamily {
    const RULE: &str = "objects";

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        let objects = snapshot.all::<Object>().filter(|object| depends_on_others(object));
        scaler::scaled_by(snapshot, ScaledBy::Object).chain(objects.map(|object| object.key.stored())).collect()
    }

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        let (own, concerns_others) = match change {
            Change::ObjectCreated { after, .. } => (after, true),
            Change::ObjectChanged { before, after, .. } => {
                (after, before.document["metadata"]["labels"] != after.document["metadata"]["labels"])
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
