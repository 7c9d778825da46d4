//! The handle for interpreters and users' objects.

use std::sync::Arc;

use serde_json::Value;
use trimtab_schemas::check::{Validate, checked_dotted_id};
use trimtab_schemas::stored::{Collection, Kind, Record};
use trimtab_schemas::{
    Applied, Error, InterpretRequest, Interpretation, Interpreter, Labels, Listing, Object, ObjectKey, Observation,
    Precondition, Query, Result, WatchOptions,
};

use super::edit::{self, Edit};
use super::{interpreters, rules};
use crate::Watch;
use crate::core::Core;
use crate::listing::{Listed, list, passes};
use crate::snapshot::Snapshot;
use crate::tx::Tx;

/// Users' own kinds: the interpreters that explain them, and their objects.
///
/// A script that a call needs for its own work (`Retain`, `ReviseReplica`, and those that read a report) fails that
/// call, and nothing is written. Any other marks the object, in [`Object::errors`].
#[derive(Clone)]
pub struct Objects {
    core: Core,
}

impl Core {
    /// The handle for interpreters and users' objects.
    pub fn objects(&self) -> Objects {
        Objects { core: self.clone() }
    }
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
        demand: Precondition,
    ) -> Result<Applied<Interpreter>> {
        let (core, admission) = (&self.core, self.core.admit()?);
        core.within_deadline(core.settings.lua.check_interpreter(interpreter)).await?;
        let new = Arc::new(interpreter.clone());
        Ok(core.submit(&core.owners.objects, admission, move |tx| interpreters::put(tx, &new, demand)).await?.reply)
    }

    /// Deletes an interpreter, and says whether there was one.
    pub async fn delete_interpreter(&self, name: &str) -> Result<bool> {
        self.delete_interpreter_if(name, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_interpreter_if(&self, name: &str, demand: Precondition) -> Result<bool> {
        let (key, what) = (interpreters::key(checked_dotted_id("name", name)?), interpreters::called(name));
        self.core.decide(&self.core.owners.objects, move |tx| tx.delete_if::<Interpreter>(&key, demand, &what)).await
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
        let (core, _admission) = (&self.core, self.core.admit()?);
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| request.object[field].as_str().unwrap_or_default());
        let set = interpreters::of_kind(&*core.current().await?, api_version, kind);
        core.within_deadline(core.settings.lua.interpret(&set, request)).await
    }
}

/// Objects. Each write also stores what the kind's scripts say of the result, and sets its process's count.
impl Objects {
    /// Creates an object, or applies a document over it: `Retain` runs, and with no `status` it keeps the stored one.
    pub async fn put(&self, document: &Value) -> Result<Applied<Object>> {
        self.put_if(document, Precondition::None).await
    }

    /// The same, as a compare-and-swap. With a tag the document is stored as it is, and `Retain` does not run.
    pub async fn put_if(&self, document: &Value, demand: Precondition) -> Result<Applied<Object>> {
        let given = Object::new(document.clone())?;
        self.edit(&given.key.clone(), Edit::Put(Box::new(given), demand)).await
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
        edit::run(&self.core, &self.core.admit()?, key, edit, None).await
    }

    /// Deletes an object, and says whether there was one. Its process keeps its count, which is the user's again.
    pub async fn delete(&self, key: &ObjectKey) -> Result<bool> {
        self.delete_if(key, Precondition::None).await
    }

    /// The same, as a compare-and-swap.
    pub async fn delete_if(&self, key: &ObjectKey, demand: Precondition) -> Result<bool> {
        key.validate()?;
        let (stored, what) = (key.stored(), edit::called(key));
        let rule = move |tx: &mut Tx<'_>| {
            let process = tx.get::<Object>(&stored).ok().flatten().and_then(|object| object.process_guid.clone());
            Ok((tx.delete_if::<Object>(&stored, demand, &what)?, process))
        };
        let (existed, process) = self.core.decide(&self.core.owners.objects, rule).await?;
        // A step of its own, so that deleting works on a full database. If it fails, convergence does it.
        if let Some(guid) = process {
            let _ = self
                .core
                .decide(&self.core.owners.objects, move |tx| rules::free_if_forsaken(tx, &guid.as_str().into()))
                .await;
        }
        Ok(existed)
    }

    /// One object, or `NotFound` or `Corrupt`.
    pub async fn get(&self, key: &ObjectKey) -> Result<Object> {
        key.validate()?;
        self.core.read(&key.stored(), || Error::not_found(edit::called(key))).await
    }

    /// Objects. Filters: `api_version`, `kind`, `namespace`, `name`, `labels` and `process_guid`.
    pub async fn list(&self, query: &Query) -> Result<Listing<Object>> {
        list(&self.core, query).await
    }

    /// Follows interpreters and objects.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(&[Collection::Interpreter, Collection::Object])?).await
    }
}

fn is_wanted(query: &Query, (api_version, kind): (&str, &str), name: &str, labels: impl FnOnce() -> Labels) -> bool {
    passes(query.api_version.as_deref(), api_version)
        && passes(query.kind.as_deref(), kind)
        && passes(query.name.as_deref(), name)
        && query.labels.as_ref().is_none_or(|selector| selector.matches(&labels()))
}

impl Listed for Interpreter {
    const COLLECTION: Collection = Collection::Interpreter;
    const FILTERS: &[&str] = &["name", "labels", "api_version", "kind"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted =
            Self::from_record(record).filter(|one| is_wanted(query, one.target(), one.name(), || one.labels()));
        rows.extend(wanted.map(|one| (**one).clone()));
    }
}

impl Listed for Object {
    const COLLECTION: Collection = Collection::Object;
    const FILTERS: &[&str] = &["api_version", "kind", "namespace", "name", "labels", "process_guid"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|one| {
            passes(query.namespace.as_deref(), one.key.namespace())
                && passes(query.process_guid.as_ref(), one.process_guid.as_ref())
        });
        let wanted = wanted
            .filter(|one| is_wanted(query, (one.key.api_version(), one.key.kind()), one.key.name(), || one.labels()));
        rows.extend(wanted.map(|one| (**one).clone()));
    }
}
