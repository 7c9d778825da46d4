//! The objects family: interpreters, users' objects, and the processes whose counts follow them.
//!
//! Scripts run on the pool's threads, before a rule is submitted; the rule only checks that their inputs still stand.

#[cfg(feature = "lua")]
mod edit;
#[cfg(feature = "lua")]
mod handle;
#[cfg(feature = "lua")]
mod interpreters;
mod rules;
#[cfg(feature = "lua")]
mod scripts;
#[cfg(feature = "lua")]
mod sweep;

use actix::Addr;
#[cfg(feature = "lua")]
pub use handle::Objects;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{Change, EventKind, Object, ObjectKey, Result, ScaledBy};
#[cfg(feature = "lua")]
pub(crate) use {
    edit::Scripting,
    sweep::{catch_up_with_scripts, follow_scripts},
};

use crate::commit::owner::Owner;
use crate::core::Core;
use crate::lrp::rules::scaler;
use crate::reconcile::{Family, Next};
use crate::snapshot::Snapshot;
use crate::tx::Tx;

/// A build without Lua leaves objects as their last scripts left them.
#[cfg(not(feature = "lua"))]
pub(crate) async fn follow_scripts(_: &Core, _: &crate::daemon::election::Term) -> std::convert::Infallible {
    std::future::pending().await
}

#[cfg(not(feature = "lua"))]
pub(crate) async fn catch_up_with_scripts(_: &Core, _: bool, _: &mut u64) -> Result<u64> {
    Ok(0)
}

/// All that needs no script. Its keys are objects, and the processes that objects scale.
pub(crate) struct ObjectFamily;

/// The keys that a change of this object concerns.
fn around(snapshot: &Snapshot, object: &Object, keys: &mut Vec<Key>) {
    let key = &object.key;
    for name in [key.name(), ""] {
        let place = ObjectKey::new(key.api_version(), key.kind(), key.namespace(), name).stored();
        keys.extend(snapshot.referrers(place, Collection::Object));
    }
    keys.extend(object.process_guid.iter().map(|guid| Key::Desired(guid.as_str().into())));
}

impl Family for ObjectFamily {
    const RULE: &str = "objects";
    const TRIGGERS: &[EventKind] = &[
        EventKind::ObjectCreated,
        EventKind::ObjectChanged,
        EventKind::ObjectRemoved,
        EventKind::DesiredCreated,
        EventKind::DesiredChanged,
        EventKind::DesiredRemoved,
    ];

    fn owner(core: &Core) -> &Addr<Owner> {
        &core.owners.objects
    }

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        let processes = scaler::scaled_by(snapshot, ScaledBy::Object);
        processes.chain(snapshot.scan(Collection::Object).map(|(key, _)| key.clone())).collect()
    }

    fn affected(snapshot: &Snapshot, change: &Change, keys: &mut Vec<Key>) {
        match change {
            Change::ObjectCreated { after, .. } => {
                keys.push(after.key.stored());
                around(snapshot, after, keys);
            }
            Change::ObjectChanged { before, after, .. } => {
                keys.push(after.key.stored());
                if before.labels() != after.labels() {
                    around(snapshot, after, keys);
                }
            }
            Change::ObjectRemoved { before, .. } => around(snapshot, before, keys),
            Change::Corrupt { .. } => {}
            _ => {
                let process = change.process_guid().map(|guid| Key::Desired(guid.into()));
                keys.extend(process.into_iter().flat_map(|process| snapshot.referrers(process, Collection::Object)));
            }
        }
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _: bool) -> Result<Next> {
        match key {
            Key::Desired(guid) => rules::free_if_forsaken(tx, guid)?,
            _ => {
                if let Some(stored) = tx.get::<Object>(key)? {
                    rules::save(tx, Some(&stored), (*stored).clone());
                }
            }
        }
        Ok(Next::Never)
    }
}
