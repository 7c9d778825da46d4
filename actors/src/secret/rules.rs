//! Writing secrets. A value that is written again keeps its version, so that nothing restarts for it.

use std::collections::BTreeMap;

use trimtab_engine::Tx;
use trimtab_schemas::check::Checks;
use trimtab_schemas::stored::{EncryptedSecret, Key};
use trimtab_schemas::{Applied, Error, Precondition, Result, Secret};

use super::{SecretKeys, Writes};

pub(super) fn key_of(name: &str) -> Key {
    Key::Secret(name.into())
}

pub(super) fn missing(name: &str) -> Error {
    Error::not_found(format_args!("the secret {name}"))
}

/// What becomes of the stored values that a write does not name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Others {
    Drop,
    Keep,
}

pub(super) fn put(
    tx: &mut Tx<'_>,
    keys: &SecretKeys,
    given: &Secret,
    others: Others,
    precondition: Precondition,
) -> Result<Applied<Secret>> {
    let (name, stored) = (&given.name, tx.get::<EncryptedSecret>(&key_of(&given.name)));
    let stored = if others == Others::Keep { Ok(stored?) } else { stored };
    let old = precondition.admit(stored, format_args!("the secret {name}"))?;
    let mut values = old.as_ref().map(|old| old.values.clone()).unwrap_or_default();
    values.retain(|key, _| others == Others::Keep || given.data.contains_key(key));
    for (key, value) in &given.data {
        let place = format!("{name}/{key}");
        if values.get(key).is_none_or(|stored| keys.decrypt(&place, stored).as_ref() != Ok(value)) {
            values.insert(key.clone(), keys.encrypt(&place, value, tx.new_epoch())?);
        }
    }
    // Base64 has four characters for three bytes, and a nonce and a tag take 40 bytes.
    let bytes = values.values().map(|value| (value.ciphertext.len() / 4 * 3).saturating_sub(42)).sum();
    Checks::default().count("data", values.len(), Secret::KEYS_MAX).bytes("data", bytes, Secret::BYTES_MAX).finish()?;
    let applied =
        tx.put_version(key_of(name), old.as_deref(), EncryptedSecret { name: name.clone(), values, tag: None });
    Ok(Applied::new(applied.record.outline(), applied.effect))
}

pub(super) fn delete(tx: &mut Tx<'_>, name: &str, precondition: Precondition) -> Result<bool> {
    tx.delete_if::<EncryptedSecret>(&key_of(name), precondition, &format!("the secret {name}"))
}

/// Encrypts with the first key whatever is encrypted with another, and says whether there was any.
pub(super) fn rotate(tx: &mut Tx<'_>, keys: &SecretKeys, key: &Key) -> Result<bool> {
    let Some(old) = tx.get::<EncryptedSecret>(key)? else { return Ok(false) };
    let mut values = BTreeMap::new();
    for (key, value) in old.values.iter().filter(|(_, value)| keys.position(&value.key_id) != Some(0)) {
        let place = format!("{}/{key}", old.name);
        values.insert(key.clone(), keys.encrypt(&place, &keys.decrypt(&place, value)?, value.version)?);
    }
    let mut new = (*old).clone();
    new.values.extend(values);
    tx.put_version(key.clone(), Some(&*old), new);
    Ok(tx.has_writes())
}
