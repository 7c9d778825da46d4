//! The handle for interpreters and users' objects.

use std::sync::Arc;

use serde_json::Value;
use trimtab_engine::{Core, Tx, Watch, even_when_full};
use trimtab_schemas::check::{Validate, checked_dotted_id};
use trimtab_schemas::event::streams;
use trimtab_schemas::{
    Applied, Error, InterpretRequest, Interpretation, Interpreter, Listing, Object, ObjectKey, ObjectWrite,
    Observation, Precondition, Query, Result, WatchOptions,
};

use super::edit::{self, Edit};
use super::{ObjectFamily, interpreters, rules};
use crate::listing::list;
use crate::object::Writes;

/// Users' own kinds: the interpreters that explain them, and their objects.
///
/// A script that a call needs for its own work (`Retain`, `ReviseReplica`, and those that read a report) fails that
/// call, and nothing is written. Any other marks the object, in [`Object::errors`].
#[derive(Clone)]
pub struct Objects {
    pub(crate) core: Core,
}

/// Interpreters. Every later call, in any process, uses a changed one; convergence runs it on the stored objects.
impl Objects {
    /// Registers an interpreter, in place of any of its name. Its scripts are compiled first, and not run.
    pub async fn put_interpreter(&self, interpreter: &Interpreter) -> Result<Applied<Interpreter>> {
        self.put_interpreter_if(interpreter, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn put_interpreter_if(
        &self,
        interpreter: &Interpreter,
        precondition: Precondition,
    ) -> Result<Applied<Interpreter>> {
        let (core, permit) = (&self.core, self.core.admit()?);
        core.within_deadline(self.pool().check_interpreter(interpreter)).await?;
        let new = Arc::new(interpreter.clone());
        Ok(core.submit::<ObjectFamily, _>(permit, move |tx| interpreters::put(tx, &new, precondition)).await?.reply)
    }

    /// Deletes an interpreter, and says whether there was one.
    pub async fn delete_interpreter(&self, name: &str) -> Result<bool> {
        self.delete_interpreter_if(name, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_interpreter_if(&self, name: &str, precondition: Precondition) -> Result<bool> {
        let (key, what) = (interpreters::key(checked_dotted_id("name", name)?), interpreters::called(name));
        self.core.decide::<ObjectFamily, _>(move |tx| tx.delete_if::<Interpreter>(&key, precondition, &what)).await
    }

    /// One interpreter, or `NotFound` or `Corrupt`.
    pub async fn get_interpreter(&self, name: &str) -> Result<Interpreter> {
        self.core
            .read(&interpreters::key(checked_dotted_id("name", name)?), || Error::not_found(interpreters::called(name)))
            .await
    }

    /// Interpreters. Filters: `name`, `labels`, and their target's `api_version` and `kind`.
    pub async fn list_interpreters(&self, query: &Query) -> Result<Listing<Interpreter>> {
        list(&self.core, query).await
    }

    /// Runs one operation with the stored scripts, on an object that need not be stored. It writes nothing.
    pub async fn interpret(&self, request: &InterpretRequest) -> Result<Interpretation> {
        request.validate()?;
        let (core, _permit) = (&self.core, self.core.admit()?);
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| request.object[field].as_str().unwrap_or_default());
        let set = interpreters::of_kind(&*core.current().await?, api_version, kind);
        core.within_deadline(self.pool().interpret(&set, request)).await
    }
}

/// Objects. Each write also stores what the kind's scripts say of the result, and sets its process's count.
impl Objects {
    /// Creates an object, or applies a document over it: `Retain` runs, and with no `status` it keeps the stored one.
    pub async fn put(&self, document: &Value) -> Result<Applied<Object>> {
        self.put_if(document, Precondition::None).await
    }

    /// The same, as a compare-and-swap. With a tag the document is stored as it is, and `Retain` does not run.
    pub async fn put_if(&self, document: &Value, precondition: Precondition) -> Result<Applied<Object>> {
        let given = Object::new(document.clone())?;
        self.edit(&given.key.clone(), Edit::Put(Box::new(given), precondition)).await
    }

    /// Has `ReviseReplica` write a count into the document, or fails with `NotConfigured`.
    pub async fn scale(&self, key: &ObjectKey, replicas: u32) -> Result<Applied<Object>> {
        self.edit(key, Edit::Scale(replicas.into())).await
    }

    /// Stores what `ReflectStatus` and `InterpretHealth` make of a reporter's copy, and runs `AggregateStatus`.
    pub async fn report(&self, key: &ObjectKey, observation: &Observation) -> Result<Applied<Object>> {
        observation.validate()?;
        self.edit(key, Edit::Report(observation.clone())).await
    }

    /// Takes a reporter's report back, and runs `AggregateStatus` on the rest.
    pub async fn withdraw_report(&self, key: &ObjectKey, reporter: &str) -> Result<Applied<Object>> {
        self.edit(key, Edit::Withdraw(checked_dotted_id("reporter", reporter)?.to_owned())).await
    }

    async fn edit(&self, key: &ObjectKey, edit: Edit) -> Result<Applied<Object>> {
        key.validate()?;
        let Applied { record, effect, .. } = edit::run(&self.core, &self.core.admit()?, key, edit).await?;
        Ok(Applied::new(Arc::unwrap_or_clone(record), effect))
    }

    fn pool(&self) -> &super::LuaPool {
        &self.core.controller::<ObjectFamily>().scripting.pool
    }

    /// Deletes an object with what it owns, and says whether there was one. One that has finalizers is only marked,
    /// and goes when the last is removed. A process that it only scales keeps its count, which is the user's again.
    pub async fn delete(&self, key: &ObjectKey) -> Result<bool> {
        self.delete_if(key, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_if(&self, key: &ObjectKey, precondition: Precondition) -> Result<bool> {
        key.validate()?;
        let (core, stored) = (&self.core, key.stored());
        let rule = move |tx: &mut Tx<'_>| rules::delete(tx, &stored, precondition);
        // On a full database only the object goes, and the controllers do the rest.
        let attempt = |cascades: bool| {
            let rule = rule.clone();
            async move {
                match cascades {
                    true => super::commit(core, core.admit()?, rule).await,
                    false => core.decide::<ObjectFamily, _>(rule).await,
                }
            }
        };
        even_when_full(attempt).await
    }

    /// One object, or `NotFound` or `Corrupt`.
    pub async fn get(&self, key: &ObjectKey) -> Result<Object> {
        key.validate()?;
        self.get_shared(key).await.map(Arc::unwrap_or_clone)
    }

    /// Objects. Filters: `api_version`, `kind`, `object_type`, `namespace`, `name`, `labels` and `process_guid`.
    pub async fn list(&self, query: &Query) -> Result<Listing<Object>> {
        Ok(self.list_shared(query).await?.map(Arc::unwrap_or_clone))
    }

    /// Follows interpreters and objects.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(streams::OBJECTS)?).await
    }
}

/// What typed kinds are built on. These copy no document.
#[doc(hidden)]
impl Objects {
    pub async fn write(&self, write: ObjectWrite, precondition: Precondition) -> Result<Applied<Arc<Object>>> {
        let (core, new) = (&self.core, write.into_object()?);
        super::commit(core, core.admit()?, move |tx| rules::write(tx, new.clone(), precondition)).await
    }

    /// The key must be valid.
    pub async fn get_shared(&self, key: &ObjectKey) -> Result<Arc<Object>> {
        self.core.current().await?.get(&key.stored())?.cloned().ok_or_else(|| Error::not_found(rules::called(key)))
    }

    pub async fn list_shared(&self, query: &Query) -> Result<Listing<Arc<Object>>> {
        list(&self.core, query).await
    }
}
