//! The handle for secrets.

use futures_util::StreamExt;
use trimtab_engine::{Core, Tx};
use trimtab_schemas::check::{Validate, checked_dotted_id};
use trimtab_schemas::stored::{Collection, EncryptedSecret};
use trimtab_schemas::{Applied, Error, ErrorCode, Listing, Precondition, Query, Result, Secret};

use super::rules::{self, Others};
use super::{SecretFamily, SecretKeys, access, keys_of};
use crate::listing::list;

/// Values that are stored encrypted, and that cells hand to the instances which name them.
#[derive(Clone)]
pub struct Secrets {
    pub(crate) core: Core,
}

impl Secrets {
    /// Creates a secret, or replaces all its values. The processes that use a changed value become outdated.
    pub async fn put(&self, secret: &Secret) -> Result<Applied<Secret>> {
        self.put_if(secret, Precondition::None).await
    }

    /// The same, if the stored record meets the precondition.
    pub async fn put_if(&self, secret: &Secret, precondition: Precondition) -> Result<Applied<Secret>> {
        self.write(secret, Others::Drop, precondition).await
    }

    /// Sets some values of a secret and keeps its others, or creates it.
    pub async fn update(&self, secret: &Secret) -> Result<Applied<Secret>> {
        self.write(secret, Others::Keep, Precondition::None).await
    }

    async fn write(&self, secret: &Secret, others: Others, precondition: Precondition) -> Result<Applied<Secret>> {
        secret.validate()?;
        let (secret, keys) = (secret.clone(), keys_of(&self.core));
        self.core.decide::<SecretFamily, _>(move |tx| rules::put(tx, &keys, &secret, others, precondition)).await
    }

    /// Deletes a secret, and says whether there was one. What runs keeps running, and what starts waits for it.
    pub async fn delete(&self, name: &str) -> Result<bool> {
        self.delete_if(name, Precondition::None).await
    }

    /// The same, if the stored record meets the precondition.
    pub async fn delete_if(&self, name: &str, precondition: Precondition) -> Result<bool> {
        let name = checked_dotted_id("name", name)?.to_owned();
        self.core.decide::<SecretFamily, _>(move |tx| rules::delete(tx, &name, precondition)).await
    }

    /// One secret, with its values. A cell's token gets only those that the work which was placed on that cell names.
    pub async fn get(&self, name: &str) -> Result<Secret> {
        let (key, snapshot) = (rules::key_of(checked_dotted_id("name", name)?), self.core.current().await?);
        let allowed = self.core.caller().map(|cell| (cell, access::keys_for(&snapshot, cell, name)));
        if let Some((cell, _)) = allowed.as_ref().filter(|(_, keys)| keys.is_empty()) {
            let cause = format!("nothing that was placed on the cell {cell} names the secret {name}");
            return Err(Error::new(ErrorCode::Forbidden, cause));
        }
        let stored = snapshot.get::<EncryptedSecret>(&key)?.ok_or_else(|| rules::missing(name))?;
        let (mut secret, keys) = (stored.outline(), keys_of(&self.core));
        secret.versions.retain(|key, _| allowed.as_ref().is_none_or(|(_, keys)| keys.contains(key)));
        for (key, value) in stored.values.iter().filter(|(key, _)| secret.versions.contains_key(*key)) {
            secret.data.insert(key.clone(), keys.decrypt(&format!("{name}/{key}"), value)?);
        }
        Ok(secret)
    }

    /// Secrets, without their values. Filter: `name`.
    pub async fn list(&self, query: &Query) -> Result<Listing<Secret>> {
        list(&self.core, query).await
    }

    /// Encrypts every secret with the first key, so that the others can be dropped, and counts those that it rewrote.
    /// No process restarts for that.
    pub async fn rotate(&self) -> Result<u64> {
        let (snapshot, permit) = (self.core.current().await?, self.core.admit()?);
        let rules = snapshot.scan(Collection::Secret).map(|(key, _)| {
            let (key, keys) = (key.clone(), keys_of(&self.core));
            ((), move |tx: &mut Tx<'_>| rules::rotate(tx, &keys, &key))
        });
        let results: Vec<_> = self.core.submit_each::<SecretFamily, _, _>(&permit, rules.collect()).collect().await;
        results.into_iter().map(|((), result)| result.map(u64::from)).sum()
    }
}

#[doc(hidden)]
impl Secrets {
    pub async fn outline(&self, name: &str) -> Result<Secret> {
        let key = rules::key_of(checked_dotted_id("name", name)?);
        Ok(self.core.read::<EncryptedSecret>(&key, || rules::missing(name)).await?.outline())
    }

    pub fn replace_keys(&self, keys: SecretKeys) {
        *self.core.controller::<SecretFamily>().keys.write() = keys;
    }
}
