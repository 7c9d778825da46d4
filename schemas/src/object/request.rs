//! What callers ask of scripts.

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::{Component, Dependency, Health, Operation, Requirements};
use crate::check::{Checks, NESTING_MAX, Validate, nests_deeper_than};
use crate::input::Input;
use crate::{is_default, setters};

const MESSAGE_BYTES_MAX: usize = 1024;

/// One reporter's account of an object, as `AggregateStatus` gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["clusterName"]))]
#[non_exhaustive]
pub struct StatusItem {
    /// The reporter. Every reply has it, and a request may leave it out.
    #[serde(default, deserialize_with = "or_default")]
    pub cluster_name: String,
    /// What `ReflectStatus` made of its copy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: Option<Value>,
    /// Whether the reporter has applied the object.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub applied: bool,
    /// Why not.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub applied_message: String,
    /// What `InterpretHealth` made of its copy.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub health: Option<Health>,
}

/// To Karmada's Go types a field that is null or empty is one that is absent.
fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(deserializer: D) -> Result<T, D::Error> {
    let given = Value::deserialize(deserializer)?;
    if given.is_null() || given == "" { Ok(T::default()) } else { T::deserialize(given).map_err(D::Error::custom) }
}

impl StatusItem {
    /// An item that says nothing but who it is from.
    pub fn new(cluster_name: impl Into<String>) -> Self {
        Self {
            cluster_name: cluster_name.into(),
            status: None,
            applied: false,
            applied_message: String::new(),
            health: None,
        }
    }

    setters! {
        /// Sets the status.
        status: Value => Some(status);
        /// Says whether the object was applied.
        applied: bool => applied;
        /// Says why it was not.
        applied_message: impl Into<String> => applied_message.into();
        /// Sets the health.
        health: Health => Some(health);
    }
}

/// What a reporter sees of an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Observation {
    /// Who reports, such as a site or a cell.
    pub reporter: String,
    /// Its copy of the object, with that copy's `status`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed: Option<Value>,
    /// Why it could not apply the object. It needs no copy then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<String>,
}

impl Observation {
    /// A reporter's copy.
    pub fn new(reporter: impl Into<String>, observed: Value) -> Self {
        Self { reporter: reporter.into(), observed: Some(observed), failure: None }
    }

    /// A reporter could not apply the object.
    pub fn failed(reporter: impl Into<String>, why: impl Into<String>) -> Self {
        Self { reporter: reporter.into(), observed: None, failure: Some(why.into()) }
    }
}

impl Validate for Observation {
    fn check(&self, checks: &mut Checks) {
        checks.dotted_id("reporter", &self.reporter);
        checks.bytes("failure", self.failure.as_ref().map_or(0, String::len), MESSAGE_BYTES_MAX);
        match &self.observed {
            Some(copy) if nests_deeper_than(copy, NESTING_MAX) => {
                checks.fail("observed", format!("must nest at most {NESTING_MAX} levels deep"))
            }
            Some(copy) => checks.require(copy.is_object(), "observed", "must be an object"),
            None => checks.require(self.failure.is_some(), "observed", "is required, unless there is a failure"),
        };
    }
}

impl Input for Observation {
    fn stand_in() -> Self {
        Self::new("x", json!({}))
    }
}

/// One operation on one object, whose `apiVersion` and `kind` pick the script.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InterpretRequest {
    /// What to run.
    pub operation: Operation,
    /// The object; for `Retain`, the desired one.
    pub object: Value,
    /// For `Retain`: the observed object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed: Option<Value>,
    /// For `ReviseReplica`: the count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<i64>,
    /// For `AggregateStatus`. The script gets nil if this is absent, and a table if it is empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Option<Vec<StatusItem>>,
}

impl InterpretRequest {
    /// A request with no further arguments yet.
    pub fn new(operation: Operation, object: Value) -> Self {
        Self { operation, object, observed: None, replicas: None, items: None }
    }

    setters! {
        /// Sets the observed object, for `Retain`.
        observed: Value => Some(observed);
        /// Sets the count, for `ReviseReplica`.
        replicas: i64 => Some(replicas);
        /// Sets the items, for `AggregateStatus`.
        items: impl IntoIterator<Item = StatusItem> => Some(items.into_iter().collect());
    }
}

impl Validate for InterpretRequest {
    fn check(&self, checks: &mut Checks) {
        for field in ["apiVersion", "kind"] {
            checks.require(self.object[field].is_string(), format_args!("object.{field}"), "is required, as text");
        }
        checks.require(self.observed.as_ref().is_none_or(Value::is_object), "observed", "must be an object");
        for (field, given, operation, required) in [
            ("observed", self.observed.is_some(), Operation::Retain, true),
            ("replicas", self.replicas.is_some(), Operation::ReviseReplica, true),
            ("items", self.items.is_some(), Operation::AggregateStatus, false),
        ] {
            match (given, self.operation == operation) {
                (true, false) => checks.fail(field, format!("is only for {operation}")),
                (false, true) if required => checks.fail(field, format!("is required for {operation}")),
                _ => checks,
            };
        }
    }
}

impl Input for InterpretRequest {
    fn stand_in() -> Self {
        Self::new(Operation::InterpretHealth, json!({"apiVersion": "v1", "kind": "X"}))
    }
}

/// The answer to an [`InterpretRequest`]. Only the operation's own fields are set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Interpretation {
    /// Whether the kind has a script for the operation. If not, nothing else is set.
    pub configured: bool,
    /// From `InterpretHealth`.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy: Option<bool>,
    /// From `InterpretReplica`.
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<i32>,
    /// From `InterpretReplica`, if the script gives them.
    #[serde(skip_serializing_if = "is_default")]
    pub requirements: Option<Requirements>,
    /// From `InterpretComponent`.
    #[serde(skip_serializing_if = "is_default")]
    pub components: Option<Vec<Component>>,
    /// From `InterpretDependency`: those of all the kind's scripts, sorted, each once.
    #[serde(skip_serializing_if = "is_default")]
    pub dependencies: Option<Vec<Dependency>>,
    /// From `InterpretStatus`.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<Value>,
    /// From `ReviseReplica`, `Retain` and `AggregateStatus`.
    #[serde(skip_serializing_if = "is_default")]
    pub object: Option<Value>,
}
