//! Users' own kinds: objects, the interpreters that explain them, and what those answer.

mod interpreter;
mod key;
mod ownership;
mod request;
mod results;

use std::collections::{BTreeMap, BTreeSet};

pub use interpreter::{Interpreter, InterpreterSet, Operation};
pub use key::{ObjectKey, type_id};
pub use ownership::{ObjectWrite, Owner};
pub use request::{InterpretRequest, Interpretation, Observation, StatusItem};
pub use results::{Component, Dependency, NodeClaim, Requirements};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::{Checks, NESTING_MAX, json_bytes, nests_deeper_than};
use crate::stored::Key;
use crate::{Error, Labels, Result, Tag, Timestamp, is_default, named_enum};

/// With the document's limit, these keep a record near 1 MiB. Dependencies may be listed twice.
const REPORTERS_MAX: usize = 256;
const REPORTS_BYTES_MAX: usize = 384 * 1024;
const DEPENDENCIES_BYTES_MAX: usize = 64 * 1024;

named_enum! {
    /// A script's verdict on an object.
    #[derive(Default)]
    Health {
        /// `InterpretHealth` said true.
        Healthy = "Healthy",
        /// It said false.
        Unhealthy = "Unhealthy",
        /// It has not been asked, or the kind has no such script.
        #[default]
        Unknown = "Unknown",
    }
}

/// A document of a user's own kind, with what its kind's scripts make of it. The store sets all but the document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Object {
    /// What the document calls itself.
    pub key: ObjectKey,
    /// The document. `AggregateStatus` writes its `status`.
    pub document: Value,
    /// The process that the annotation `trimtab/process` names. Its count follows `replicas`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub process_guid: Option<String>,
    /// What `GetReplicas` gave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<i32>,
    /// What `GetDependencies` gave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependencies: Vec<Dependency>,
    /// Those of them that no stored object meets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing_dependencies: Vec<Dependency>,
    /// Each reporter's last report, in order of name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reports: Vec<StatusItem>,
    /// The worst of the reports' verdicts; with no reports, the verdict on the document, if it has a `status`.
    #[serde(default)]
    pub health: Health,
    /// Why the process's count does not follow `replicas` now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: Option<String>,
    /// The scripts that failed on this object. What each would have set keeps its last value, but health is Unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub errors: Vec<Error>,
    /// The versions of the interpreters whose scripts gave all this, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interpreted_by: BTreeMap<String, Tag>,
    /// The object that it is deleted with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owned_by: Option<Box<Owner>>,
    /// The names of those who must clean up before it is removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finalizers: BTreeSet<String>,
    /// When it was deleted. It is removed once it has no finalizers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_time: Option<Timestamp>,
    /// The stored version. Reports change it too.
    pub tag: Option<Tag>,
}

impl Object {
    /// The annotation by which an object names a process.
    pub const PROCESS_ANNOTATION: &str = "trimtab/process";
    /// The longest document, as JSON.
    pub const DOCUMENT_BYTES_MAX: usize = 512 * 1024;

    /// The document's `metadata.labels`.
    pub fn labels(&self) -> Labels {
        texts(&self.document["metadata"]["labels"]).unwrap_or_default()
    }

    /// The document's `metadata.annotations`.
    pub fn annotations(&self) -> Labels {
        texts(&self.document["metadata"]["annotations"]).unwrap_or_default()
    }
}

#[doc(hidden)]
impl Object {
    /// Validates a document, and makes it a record that no script has seen.
    pub fn new(document: Value) -> Result<Self> {
        let mut checks = Checks::default();
        if !document.is_object() {
            return Err(Error::invalid("document", "must be an object"));
        } else if nests_deeper_than(&document, NESTING_MAX) {
            return Err(Error::invalid("document", format!("must nest at most {NESTING_MAX} levels deep")));
        }
        let key = ObjectKey::of(&document)?;
        let [labels, annotations] = ["labels", "annotations"].map(|field| {
            let read = texts(&document["metadata"][field]);
            checks.require(
                read.is_some(),
                format_args!("metadata.{field}"),
                "must map names to text; put numbers in quotes",
            );
            read.unwrap_or_default()
        });
        let process_guid = annotations.get(Self::PROCESS_ANNOTATION).cloned();
        checks
            .id(&format!("metadata.annotations.{}", Self::PROCESS_ANNOTATION), process_guid.as_deref().unwrap_or("x"));
        checks.bytes("document", json_bytes(&document), Self::DOCUMENT_BYTES_MAX).finish()?;
        checks.metadata(&labels, &Labels::new()).finish().map_err(|error| error.under("metadata"))?;
        Ok(Self {
            key,
            document,
            process_guid,
            replicas: None,
            dependencies: Vec::new(),
            missing_dependencies: Vec::new(),
            reports: Vec::new(),
            health: Health::Unknown,
            waiting: None,
            errors: Vec::new(),
            interpreted_by: BTreeMap::new(),
            owned_by: None,
            finalizers: BTreeSet::new(),
            deletion_time: None,
            tag: None,
        })
    }

    /// Takes over all that the store, the scripts and reporters have set on an earlier version.
    pub fn keep_answers_of(&mut self, old: &Self) {
        let Self {
            key: _,
            document: _,
            process_guid: _,
            owned_by: _,
            finalizers: _,
            replicas,
            dependencies,
            missing_dependencies,
            reports,
            health,
            waiting,
            errors,
            interpreted_by,
            deletion_time,
            tag,
        } = old;
        (self.replicas, self.health, self.deletion_time, self.tag) = (*replicas, *health, *deletion_time, *tag);
        (self.dependencies, self.missing_dependencies) = (dependencies.clone(), missing_dependencies.clone());
        (self.reports, self.waiting) = (reports.clone(), waiting.clone());
        (self.errors, self.interpreted_by) = (errors.clone(), interpreted_by.clone());
    }

    /// Adds or replaces one reporter's item.
    pub fn set_report(&mut self, item: StatusItem) -> Result<()> {
        if item.status.as_ref().is_some_and(|status| nests_deeper_than(status, NESTING_MAX)) {
            return Err(Error::invalid("observed", format!("must give a status at most {NESTING_MAX} levels deep")));
        }
        match self.reports.binary_search_by(|known| known.cluster_name.cmp(&item.cluster_name)) {
            Ok(position) => self.reports[position] = item,
            Err(position) => self.reports.insert(position, item),
        }
        let mut checks = Checks::default();
        checks
            .count("reports", self.reports.len(), REPORTERS_MAX)
            .bytes("reports", json_bytes(&self.reports), REPORTS_BYTES_MAX)
            .finish()
    }

    pub fn set_dependencies(&mut self, dependencies: Vec<Dependency>) -> Result<()> {
        Checks::default().bytes("dependencies", json_bytes(&dependencies), DEPENDENCIES_BYTES_MAX).finish()?;
        self.dependencies = dependencies;
        Ok(())
    }

    pub fn has_failed(&self, operation: Operation) -> bool {
        self.errors.iter().any(|error| error.operation() == Some(operation.as_str()))
    }

    pub fn references(&self) -> Vec<Key> {
        let named = self.dependencies.iter().filter(|dependency| dependency.name.is_some());
        let needed = named.flat_map(|dependency| dependency.places(self.key.namespace()));
        needed.chain(self.process_guid.iter().map(|guid| Key::Desired(guid.as_str().into()))).collect()
    }
}

/// None unless `value` is absent or maps names to text.
fn texts(value: &Value) -> Option<Labels> {
    if value.is_null() { Some(Labels::new()) } else { Labels::deserialize(value).ok() }
}

/// What applying `given` over `stored` makes of it before any script runs: it keeps the status, unless it has one.
#[doc(hidden)]
pub fn with_status_of(stored: &Value, mut given: Value) -> Value {
    if let (Some(fields), Some(status)) = (given.as_object_mut(), stored.get("status"))
        && fields.get("status").is_none_or(Value::is_null)
    {
        fields.insert("status".to_owned(), status.clone());
    }
    given
}

/// Whether a script could tell the two apart. It sees no nulls, and no difference between `2.0` and `2`.
#[doc(hidden)]
pub fn look_alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(left), Value::Object(right)) => {
            left.iter().all(|(name, field)| look_alike(field, &b[name]))
                && right.iter().all(|(name, field)| field.is_null() || left.contains_key(name))
        }
        (Value::Array(a), Value::Array(b)) => {
            let [a, b] = [a, b].map(|items| items.iter().filter(|item| !item.is_null()).collect::<Vec<_>>());
            a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| look_alike(a, b))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() != b.is_f64() => a.as_f64() == b.as_f64(),
        _ => a == b,
    }
}
