//! Gives a process a new version when a secret that it uses changes.
//!
//! The versions of the secrets are no part of the definition. Only a secret's latest value is kept, so going back to an
//! earlier definition does not go back to an earlier value, and must not look like another change of it.

use std::collections::BTreeMap;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{EncryptedSecret, Key};
use trimtab_schemas::template::SecretRef;
use trimtab_schemas::{DesiredLrp, Epoch, Result};

use super::desired::{renew, save};

type Versions = BTreeMap<String, Option<Epoch>>;

/// The version of a secret's value, if there is one.
pub(crate) fn version_of(snapshot: &Snapshot, value: &SecretRef) -> Option<Epoch> {
    let secret = snapshot.get::<EncryptedSecret>(&Key::Secret(value.name.as_str().into())).ok()??;
    Some(secret.values.get(&value.key)?.version)
}

/// The versions that an instance would start with now. A deleted value keeps its last one, so that its return is a change.
pub(super) fn current(tx: &mut Tx<'_>, lrp: &DesiredLrp) -> Versions {
    let (snapshot, used) = (tx.unguarded(), lrp.secrets_used());
    // A secret is often written just before its user. One that is too many to guard is followed a moment later.
    for value in used.iter().take(tx.step_keys() / 2) {
        tx.rely_on(&Key::Secret(value.name.as_str().into()));
    }
    let entry = |value: SecretRef| {
        let name = value.to_string();
        let version = version_of(snapshot, &value).or_else(|| *lrp.secret_versions.get(&name)?);
        (name, version)
    };
    used.into_iter().map(entry).collect()
}

/// Whether an instance that started `then` has a value that has been replaced.
pub(super) fn have_changed(then: &Versions, now: &Versions) -> bool {
    now.iter().any(|(name, now)| then.get(name).is_some_and(|then| then.is_some() && then != now))
}

/// Brings a process's record of its secrets up to date.
pub(crate) fn follow(tx: &mut Tx<'_>, key: &Key) -> Result<()> {
    let Ok(Some(old)) = tx.get::<DesiredLrp>(key) else { return Ok(()) };
    let mut versions = current(tx, &old);
    if versions == old.secret_versions {
        return Ok(());
    }
    let mut new =
        if have_changed(&old.secret_versions, &versions) { renew(tx, &old, old.rolls()) } else { (*old).clone() };
    std::mem::swap(&mut new.secret_versions, &mut versions);
    save(tx, Some(&old), new, old.instances);
    Ok(())
}
