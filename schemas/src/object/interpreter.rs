//! Interpreters: Karmada's ResourceInterpreterCustomization documents.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::key::check_type;
use crate::check::{Checks, NESTING_MAX, Validate, nests_deeper_than};
use crate::input::{self, Input};
use crate::{Error, ErrorCode, Labels, Result, Tag, is_default, named_enum};

const API_VERSION: &str = "config.karmada.io/v1alpha1";
const RECORD_BYTES_MAX: usize = 1024 * 1024;

named_enum! {
    /// What a script can be asked.
    Operation {
        /// `GetReplicas(obj)`, under `replicaResource`.
        InterpretReplica = "InterpretReplica",
        /// `GetComponents(obj)`, under `componentResource`.
        InterpretComponent = "InterpretComponent",
        /// `ReviseReplica(obj, count)`, under `replicaRevision`.
        ReviseReplica = "ReviseReplica",
        /// `Retain(desired, observed)`, under `retention`.
        Retain = "Retain",
        /// `AggregateStatus(obj, items)`, under `statusAggregation`.
        AggregateStatus = "AggregateStatus",
        /// `ReflectStatus(obj)`, under `statusReflection`.
        InterpretStatus = "InterpretStatus",
        /// `InterpretHealth(obj)`, under `healthInterpretation`.
        InterpretHealth = "InterpretHealth",
        /// `GetDependencies(obj)`, under `dependencyInterpretation`.
        InterpretDependency = "InterpretDependency",
    }
}

#[doc(hidden)]
impl Operation {
    /// Each with its key in a document and its function, in the order of the variants.
    pub const TABLE: [(Self, &str, &str); 8] = [
        (Self::InterpretReplica, "replicaResource", "GetReplicas"),
        (Self::InterpretComponent, "componentResource", "GetComponents"),
        (Self::ReviseReplica, "replicaRevision", "ReviseReplica"),
        (Self::Retain, "retention", "Retain"),
        (Self::AggregateStatus, "statusAggregation", "AggregateStatus"),
        (Self::InterpretStatus, "statusReflection", "ReflectStatus"),
        (Self::InterpretHealth, "healthInterpretation", "InterpretHealth"),
        (Self::InterpretDependency, "dependencyInterpretation", "GetDependencies"),
    ];

    pub fn document_key(self) -> &'static str {
        Self::TABLE[self as usize].1
    }

    pub fn function(self) -> &'static str {
        Self::TABLE[self as usize].2
    }

    /// Where a document has this operation's script.
    pub fn field(self) -> String {
        format!("spec.customizations.{}.luaScript", self.document_key())
    }
}

/// Lua scripts for one kind of object. In JSON and YAML it is Karmada's ResourceInterpreterCustomization.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Interpreter {
    #[serde(default = "own_api_version")]
    api_version: String,
    #[serde(default = "own_kind")]
    kind: String,
    metadata: Metadata,
    spec: Spec,
    /// The stored version. The store sets it, whatever the caller sends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag: Option<Tag>,
}

fn own_api_version() -> String {
    API_VERSION.to_owned()
}

fn own_kind() -> String {
    Interpreter::KIND.to_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Metadata {
    name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    labels: Option<Labels>,
    #[serde(default, skip_serializing_if = "is_default")]
    annotations: Option<Labels>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Spec {
    target: Target,
    /// For each operation, an object with its `luaScript`.
    #[serde(default, skip_serializing_if = "is_default")]
    customizations: Option<BTreeMap<String, Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
struct Target {
    api_version: String,
    kind: String,
}

impl Interpreter {
    #[doc(hidden)]
    pub const KIND: &str = "ResourceInterpreterCustomization";

    /// An interpreter of one `apiVersion` and `kind`, with no scripts yet.
    pub fn new(name: impl Into<String>, api_version: impl Into<String>, kind: impl Into<String>) -> Self {
        Self {
            api_version: own_api_version(),
            kind: own_kind(),
            metadata: Metadata { name: name.into(), labels: None, annotations: None },
            spec: Spec { target: Target { api_version: api_version.into(), kind: kind.into() }, customizations: None },
            tag: None,
        }
    }

    /// Reads and validates a document. Its scripts are compiled when it is registered.
    pub fn from_document(document: Value) -> Result<Self> {
        input::decode(document)
    }

    /// Sets one operation's script.
    #[must_use]
    pub fn with_script(mut self, operation: Operation, script: impl Into<String>) -> Self {
        let entry = json!({"luaScript": script.into()});
        self.spec.customizations.get_or_insert_default().insert(operation.document_key().to_owned(), entry);
        self
    }

    /// Adds a label.
    #[must_use]
    pub fn with_label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.labels.get_or_insert_default().insert(key.into(), value.into());
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Its labels.
    pub fn labels(&self) -> Labels {
        self.metadata.labels.clone().unwrap_or_default()
    }

    /// The `apiVersion` and `kind` of the objects that it is for.
    pub fn target(&self) -> (&str, &str) {
        (&self.spec.target.api_version, &self.spec.target.kind)
    }

    /// One operation's script. A blank one counts as none.
    pub fn script(&self, operation: Operation) -> Option<&str> {
        let entry = self.spec.customizations.as_ref()?.get(operation.document_key())?;
        entry["luaScript"].as_str().filter(|script| !script.trim().is_empty())
    }

    /// Every script.
    pub fn scripts(&self) -> impl Iterator<Item = (Operation, &str)> {
        Operation::TABLE.into_iter().filter_map(|(operation, ..)| Some((operation, self.script(operation)?)))
    }

    /// The fields among its customizations that mean nothing, which may be slips.
    #[doc(hidden)]
    pub fn ignored_fields(&self) -> Vec<String> {
        let within = |(key, entry): (&String, &Value)| match Operation::TABLE.iter().any(|(_, known, _)| known == key) {
            true => entry
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| *name != "luaScript")
                .map(|(name, _)| format!("{key}.{name}"))
                .collect(),
            false => vec![key.clone()],
        };
        self.spec
            .customizations
            .iter()
            .flatten()
            .flat_map(within)
            .map(|field| format!("spec.customizations.{field}"))
            .collect()
    }
}

impl Validate for Interpreter {
    fn check(&self, checks: &mut Checks) {
        checks.require(self.api_version == API_VERSION, "apiVersion", &format!("must be {API_VERSION}"));
        checks.require(self.kind == Self::KIND, "kind", &format!("must be {}", Self::KIND));
        checks.nested("metadata", &self.metadata);
        check_type(checks, "spec.target.", &self.spec.target.api_version, &self.spec.target.kind);
        let Some(entries) = &self.spec.customizations else { return };
        for (operation, key, _) in Operation::TABLE {
            let entry = entries.get(key).unwrap_or(&Value::Null);
            checks.require(
                entry.is_null() || entry.is_object(),
                format_args!("spec.customizations.{key}"),
                "must be an object with a luaScript",
            );
            checks.require(
                entry["luaScript"].is_null() || entry["luaScript"].is_string(),
                operation.field(),
                "must be text",
            );
        }
        if entries.values().any(|entry| nests_deeper_than(entry, NESTING_MAX - 3)) {
            checks.fail("spec.customizations", format!("make the record nest more than {NESTING_MAX} levels deep"));
        } else {
            checks.bytes("spec.customizations", super::json_bytes(entries), RECORD_BYTES_MAX);
        }
    }
}

impl Validate for Metadata {
    fn check(&self, checks: &mut Checks) {
        let none = Labels::new();
        checks.dotted_id("name", &self.name);
        checks.metadata(self.labels.as_ref().unwrap_or(&none), self.annotations.as_ref().unwrap_or(&none));
    }
}

impl Input for Interpreter {
    const TOLERANT: bool = true;

    fn stand_in() -> Self {
        Self::new("x", "v1", "X")
    }
}

/// Interpreters by name, for use without a store.
///
/// Collecting some into a set refuses none: where two have a script for one kind and operation, the first by name wins.
#[derive(Clone, Debug, Default)]
pub struct InterpreterSet(BTreeMap<String, Arc<Interpreter>>);

impl InterpreterSet {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes an interpreter, and says whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        self.0.remove(name).is_some()
    }

    /// The scripts that an operation on this kind runs: at most one, but for dependencies.
    pub fn scripts(&self, api_version: &str, kind: &str, operation: Operation) -> Vec<&str> {
        let of_kind = self.iter().filter(|interpreter| interpreter.target() == (api_version, kind));
        let most = if operation == Operation::InterpretDependency { usize::MAX } else { 1 };
        of_kind.filter_map(|interpreter| interpreter.script(operation)).take(most).collect()
    }

    /// The interpreters, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Interpreter> {
        self.0.values().map(|interpreter| &**interpreter)
    }

    /// Adds or replaces one whose scripts are known to compile.
    #[doc(hidden)]
    pub fn insert(&mut self, new: Arc<Interpreter>) -> Result<()> {
        let mut checks = Checks::default();
        for other in self.iter().filter(|other| other.target() == new.target() && other.name() != new.name()) {
            for (operation, _) in new.scripts().filter(|(operation, _)| *operation != Operation::InterpretDependency) {
                let cause = format!("the interpreter {} has this kind's {operation} script already", other.name());
                checks.require(other.script(operation).is_none(), operation.field(), &cause);
            }
        }
        checks.finish().map_err(|error: Error| error.with_code(ErrorCode::DuplicateScript))?;
        self.0.insert(new.name().to_owned(), new);
        Ok(())
    }
}

impl<T: Into<Arc<Interpreter>>> FromIterator<T> for InterpreterSet {
    fn from_iter<I: IntoIterator<Item = T>>(interpreters: I) -> Self {
        Self(
            interpreters
                .into_iter()
                .map(Into::into)
                .map(|one: Arc<Interpreter>| (one.name().to_owned(), one))
                .collect(),
        )
    }
}
