//! The secret family: values that are stored encrypted, and the processes that must follow their changes.

mod access;
mod handle;
mod keys;
mod rules;

pub use handle::Secrets;
pub use keys::SecretKeys;
use parking_lot::RwLock;
use trimtab_engine::controller::{Next, Spec, Triggers};
use trimtab_engine::election::Duty;
use trimtab_engine::reconcile::{Depth, Reconciler};
use trimtab_engine::{Blueprint, Core, Snapshot, Tx};
use trimtab_schemas::stored::{Collection, EncryptedSecret, Key, Record, Stored};
use trimtab_schemas::{Change, EventKind, Query, Result, Secret, Timing};

use crate::listing::{KeyedBy, Listed, passes};
use crate::lrp::rules::secrets;
use crate::marks::{Mark, Marked, marks};

trimtab_engine::owns!(EncryptedSecret);

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing, keys: SecretKeys) {
    use EventKind::*;
    let spec = Spec::new("secrets", Duty::convergence(), timing.pass_interval);
    let triggers = [SecretCreated, SecretChanged, DesiredCreated, DesiredChanged];
    blueprint.index(Marked::<Users>::default());
    blueprint.controller(SecretFamily { keys: RwLock::new(keys) }, spec.triggers(&triggers));
}

pub(crate) struct SecretFamily {
    keys: RwLock<SecretKeys>,
}

fn keys_of(core: &Core) -> SecretKeys {
    core.controller::<SecretFamily>().keys.read().clone()
}

marks! {
    /// The processes that use secrets, or did.
    Users = "secrets", |lrp: Desired| !lrp.secret_versions.is_empty() || !lrp.secrets_used().is_empty();
}

/// Its keys are those of the processes that use secrets.
impl Reconciler for SecretFamily {
    const RULE: &str = "updated";

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        Users::keys(snapshot).cloned().collect()
    }

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        match change {
            Change::SecretCreated { after, .. } | Change::SecretChanged { after, .. } => {
                triggers.now(snapshot.referrers(rules::key_of(&after.name), Collection::Desired));
            }
            Change::DesiredCreated { after, .. } | Change::DesiredChanged { after, .. } => {
                triggers.now(
                    Some(Key::Desired(after.process_guid.as_str().into())).filter(|key| Users::has(snapshot, key)),
                );
            }
            _ => {}
        }
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _: Depth) -> Result<Next> {
        secrets::follow(tx, key).map(|()| Next::Never)
    }
}

impl Listed for Secret {
    const COLLECTION: Collection = Collection::Secret;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["name"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = EncryptedSecret::from_record(record).filter(|secret| passes(query.name.as_ref(), &secret.name));
        rows.extend(wanted.map(|secret| secret.outline()));
    }
}

/// What an operator should know of the keys that this process has.
pub(crate) fn warnings(core: &Core, snapshot: &Snapshot) -> impl Iterator<Item = String> + use<> {
    let keys = keys_of(core);
    let count = |accept: fn(Option<usize>) -> bool| {
        let has_some = |secret: &EncryptedSecret| secret.values.values().any(|it| accept(keys.position(&it.key_id)));
        snapshot.all::<EncryptedSecret>().filter(|secret| has_some(secret)).count()
    };
    let counts = [
        (count(|position| position.is_none()), "a key that this daemon's --secret-key-file lacks"),
        (count(|position| position > Some(0)), "a key other than the first, until `trimtab secret rotate`"),
    ];
    counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, key)| format!("secrets encrypted with {key}: {count}"))
}
