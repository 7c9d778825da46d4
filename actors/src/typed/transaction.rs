//! A user's transaction. The built-in families join it through their rules, never by raw writes.

use std::sync::Arc;

use trimtab_engine::{Core, Tx};
use trimtab_schemas::check::{Validate, checked_guid};
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{Applied, DEFAULT_NAMESPACE, DesiredLrp, Error, Object, Owner, Precondition, Result, Timestamp};

use super::{Kind, Resource, View, key_of, timed};
use crate::lrp::rules::desired::{self, Expected};
use crate::object::{self, rules};
use crate::ports::rules::{Holder, OWNERS_HOLDER};
use crate::ports::{self, Wish};

/// Reads and writes that happen at one revision, or not at all.
///
/// Whatever it reads is guarded: if another writer changes that first, the transaction runs again. It sees its own
/// writes. A call that fails has written nothing, so the transaction may handle the error and go on.
pub struct Transaction<'t, 'a> {
    tx: &'t mut Tx<'a>,
}

impl std::fmt::Debug for Transaction<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

impl<'a> Transaction<'_, 'a> {
    #[doc(hidden)]
    pub async fn run<T: Send + 'static>(
        core: &Core,
        mut body: impl FnMut(&mut Transaction<'_, '_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let rule = move |tx: &mut Tx<'_>| {
            let reply = timed("a transaction", || body(&mut Transaction { tx }))?;
            must_fit(tx).map(|()| reply)
        };
        core.cache.see_own_writes().await;
        object::commit(core, core.admit()?, rule).await
    }

    fn call<T>(&mut self, rule: impl FnOnce(&mut Tx<'a>) -> Result<T>) -> Result<T> {
        must_fit(self.tx)?;
        self.tx.or_undo(rule)
    }

    /// The store's time. It is the same throughout one run.
    pub fn now(&self) -> Timestamp {
        self.tx.now()
    }

    /// Reads that guard nothing, and do not show this transaction's writes. Use them to choose, and then
    /// [`get`](Self::get) what the outcome depends on.
    pub fn unguarded(&self) -> View<'a> {
        View::new(self.tx.unguarded())
    }

    /// One resource, if it is stored. One that does not fit the type is `Corrupt`.
    pub fn get<K: Kind>(&mut self, namespace: &str, name: &str) -> Result<Option<Resource<K>>> {
        let key = key_of::<K>(namespace, name)?.stored();
        self.call(|tx| tx.get::<Object>(&key))?.map(Resource::read).transpose()
    }

    /// Stores a new resource, or fails with `AlreadyExists`.
    pub fn create<K: Kind>(&mut self, resource: &Resource<K>) -> Result<Resource<K>> {
        self.write(resource, Precondition::Absent)
    }

    /// Stores a resource. If it has a tag, that must be the stored version's.
    pub fn put<K: Kind>(&mut self, resource: &Resource<K>) -> Result<Resource<K>> {
        self.write(resource, resource.precondition())
    }

    fn write<K: Kind>(&mut self, resource: &Resource<K>, precondition: Precondition) -> Result<Resource<K>> {
        let (write, fields) = resource.to_write(DEFAULT_NAMESPACE)?;
        let applied = self.call(|tx| rules::write(tx, write.into_object()?, precondition))?;
        Ok(Resource::with_fields(fields, applied.record))
    }

    /// Deletes a resource, and says whether there was one. What it owns is deleted once the transaction is done.
    pub fn delete<K: Kind>(&mut self, namespace: &str, name: &str) -> Result<bool> {
        let key = key_of::<K>(namespace, name)?.stored();
        self.call(|tx| rules::delete(tx, &key, Precondition::None))
    }

    /// A desired LRP, if it is stored.
    pub fn get_desired_lrp(&mut self, process_guid: &str) -> Result<Option<DesiredLrp>> {
        let key = Key::Desired(checked_guid(process_guid)?.into());
        Ok(self.call(|tx| tx.get::<DesiredLrp>(&key))?.map(Arc::unwrap_or_clone))
    }

    /// Creates or overwrites a desired LRP. Its indices are filled before `transact` returns.
    pub fn desire_lrp(&mut self, lrp: &DesiredLrp) -> Result<Applied<DesiredLrp>> {
        lrp.validate()?;
        self.call(|tx| desired::put(tx, lrp, &Expected::Meets(Precondition::None)))
    }

    /// Changes only how many instances should run.
    pub fn scale_lrp(&mut self, process_guid: &str, instances: u32) -> Result<Applied<DesiredLrp>> {
        let guid = desired::checked_scale(process_guid, instances)?;
        self.call(|tx| desired::scale(tx, &guid, instances, Precondition::None))
    }

    /// Removes a desired LRP and retires its instances. Says whether there was one.
    pub fn remove_desired_lrp(&mut self, process_guid: &str) -> Result<bool> {
        let guid = Id::from(checked_guid(process_guid)?);
        self.call(|tx| desired::remove(tx, &guid, &Expected::Meets(Precondition::None), true))
    }

    /// Takes `count` free ports from a cell's pool under the name `ref_id`, until they are released or `owner` is
    /// deleted. Asking again for the same gives the same ports.
    pub fn allocate_ports(
        &mut self,
        cell_id: &str,
        range: &str,
        ref_id: &str,
        count: usize,
        owner: impl Into<Owner>,
    ) -> Result<Vec<u16>> {
        let (holder, wish) =
            (Holder::new(cell_id, range, ref_id, OWNERS_HOLDER)?, Wish::Any { count, contiguous: false });
        wish.check(ref_id, OWNERS_HOLDER)?;
        self.call(|tx| ports::rules::grant(tx, &holder, &wish, Some(&owner.into())))
    }

    /// Frees ports that a transaction allocated. They can be taken again by the next transaction.
    pub fn release_ports(&mut self, cell_id: &str, range: &str, ref_id: &str) -> Result<()> {
        let holder = Holder::new(cell_id, range, ref_id, OWNERS_HOLDER)?;
        self.call(|tx| ports::rules::release(tx, &holder))
    }
}

/// etcd limits a transaction's size. The local backend has the same limit, so that a program can move.
fn must_fit(tx: &Tx<'_>) -> Result<()> {
    // A controller's fence is not the user's to count.
    if tx.decision().guards.iter().filter(|(key, _)| !matches!(key, Key::Controller(..))).count() <= tx.step_keys() {
        return Ok(());
    }
    Err(Error::invalid("transaction", format!("reads and writes more than {} keys; split it", tx.step_keys())))
}
