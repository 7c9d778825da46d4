//! The eight operations, each with its typed result.

use std::sync::Arc;

use mlua::Value as LuaValue;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_schemas::check::Validate;
use trimtab_schemas::{
    Component, Dependency, Error, ErrorCode, InterpretRequest, Interpretation, Interpreter, InterpreterSet, Operation,
    Requirements, Result, StatusItem,
};

use crate::from_lua::{Reader, describe, number};
use crate::names::{is_label_value, is_qualified};
use crate::pool::{LuaPool, Returned};
use crate::shape::Shape::{self, Int32, List, Struct, Text};
use crate::shape::{EXPRESSIONS, Fault, NODE_SELECTOR, RESOURCES, TEXTS, TOLERATIONS};

const RESULT: &str = "result";
const NODE_CLAIM: Shape =
    Struct(&[("nodeSelector", TEXTS), ("tolerations", TOLERATIONS), ("hardNodeAffinity", NODE_SELECTOR)]);
const REQUIREMENTS: Shape = Struct(&[
    ("resourceRequest", RESOURCES),
    ("nodeClaim", NODE_CLAIM),
    ("namespace", Text),
    ("priorityClassName", Text),
]);
const COMPONENT_REQUIREMENTS: Shape =
    Struct(&[("resourceRequest", RESOURCES), ("nodeClaim", NODE_CLAIM), ("priorityClassName", Text)]);
const COMPONENTS: Shape =
    List(&Struct(&[("name", Text), ("replicas", Int32), ("replicaRequirements", COMPONENT_REQUIREMENTS)]));
const DEPENDENCIES: Shape = List(&Struct(&[
    ("apiVersion", Text),
    ("kind", Text),
    ("namespace", Text),
    ("name", Text),
    ("labelSelector", Struct(&[("matchLabels", TEXTS), ("matchExpressions", EXPRESSIONS)])),
]));

fn bad(path: &str, cause: impl Into<String>) -> Error {
    Fault::new(&[], cause).in_result(path)
}

fn wrong_type(path: &str, expected: &str, found: &LuaValue) -> Error {
    bad(path, format!("must be {expected}, not {}", describe(found)))
}

fn table(returned: &Returned<'_>, position: usize, path: &str, refs: &[Value], origins: Vec<&Value>) -> Result<Value> {
    match returned.value(position) {
        value @ LuaValue::Table(_) => {
            Reader::new(refs, origins, returned.deadline).read(value).map_err(|fault| fault.in_result(path))
        }
        other => Err(wrong_type(path, "a table", other)),
    }
}

fn typed<T: DeserializeOwned>(returned: &Returned<'_>, position: usize, path: &str, shape: &Shape) -> Result<T> {
    let json = match (table(returned, position, path, &[], Vec::new())?, shape) {
        (_, List(_)) if returned.value(position).as_table().is_some_and(mlua::Table::is_empty) => json!([]),
        (json, _) => json,
    };
    serde_json::from_value(shape.read(&json).map_err(|fault| fault.in_result(path))?)
        .map_err(|error| bad(path, error.to_string()))
}

/// The first `refs` arguments settle its empty tables.
fn whole_object(returned: &Returned<'_>, refs: usize) -> Result<Value> {
    let object = table(returned, 0, RESULT, &returned.arguments[..refs], returned.arguments.iter().collect())?;
    match object["kind"].as_str() {
        None | Some("") => Err(bad("result.kind", "is required: return the whole object")),
        Some(_) => Ok(object),
    }
}

fn selector_fault(selector: &Value) -> Option<&'static str> {
    let is_value = |value: &Value| value.as_str().is_some_and(is_label_value);
    let mut equalities = selector["matchLabels"].as_object().into_iter().flatten();
    if !equalities.all(|(key, value)| is_qualified(key) && is_value(value)) {
        return Some("has a malformed label in matchLabels");
    }
    selector["matchExpressions"].as_array().into_iter().flatten().find_map(|expression| {
        let values = expression["values"].as_array().map_or(&[][..], Vec::as_slice);
        match (expression["operator"].as_str(), values.is_empty()) {
            _ if !expression["key"].as_str().is_some_and(is_qualified) => {
                Some("has a malformed key in matchExpressions")
            }
            _ if !values.iter().all(is_value) => Some("has a malformed value in matchExpressions"),
            (Some("In" | "NotIn"), false) | (Some("Exists" | "DoesNotExist"), true) => None,
            _ => Some("needs In or NotIn with values, or Exists or DoesNotExist with none"),
        }
    })
}

fn check_dependency(position: usize, dependency: &Dependency) -> Result<()> {
    let (field, cause) = match (&dependency.name, &dependency.label_selector) {
        _ if dependency.api_version.is_empty() => ("apiVersion", "is required"),
        _ if dependency.kind.is_empty() => ("kind", "is required"),
        (None, None) => ("name", "is required, unless there is a labelSelector"),
        (_, Some(selector)) if let Some(cause) = selector_fault(selector) => ("labelSelector", cause),
        _ => return Ok(()),
    };
    Err(bad(&format!("{RESULT}[{}].{field}", position + 1), cause))
}

/// Each takes one script. The script gets copies, so the caller's values never change.
impl LuaPool {
    async fn operate<T: Send + 'static>(
        &self,
        operation: Operation,
        script: &str,
        arguments: Vec<Value>,
        read: impl FnOnce(&Returned<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let called = self.call(script.into(), operation.function().to_owned(), arguments, read).await;
        called.map_err(|error| error.in_operation(operation.as_str()))
    }

    /// Runs `GetReplicas`. A fraction is cut off.
    pub async fn get_replicas(&self, script: &str, object: &Value) -> Result<(i32, Option<Requirements>)> {
        let read = |returned: &Returned<'_>| {
            let count =
                number(returned.value(0)).ok_or_else(|| wrong_type(RESULT, "a number", returned.value(0)))?.trunc();
            if !(f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&count) {
                return Err(bad(RESULT, format!("must fit in 32 bits, and {count:e} does not")));
            }
            let requirements = (!returned.value(1).is_nil()).then(|| typed(returned, 1, "requirements", &REQUIREMENTS));
            Ok((count as i32, requirements.transpose()?))
        };
        self.operate(Operation::InterpretReplica, script, vec![object.clone()], read).await
    }

    /// Runs `GetComponents`.
    pub async fn get_components(&self, script: &str, object: &Value) -> Result<Vec<Component>> {
        let read = |returned: &Returned<'_>| {
            if returned.value(0).is_nil() { Ok(Vec::new()) } else { typed(returned, 0, RESULT, &COMPONENTS) }
        };
        self.operate(Operation::InterpretComponent, script, vec![object.clone()], read).await
    }

    /// Runs `ReviseReplica`.
    pub async fn revise_replica(&self, script: &str, object: &Value, count: i64) -> Result<Value> {
        self.operate(Operation::ReviseReplica, script, vec![object.clone(), count.into()], |returned| {
            whole_object(returned, 1)
        })
        .await
    }

    /// Runs `Retain`.
    pub async fn retain(&self, script: &str, desired: &Value, observed: &Value) -> Result<Value> {
        self.operate(Operation::Retain, script, vec![desired.clone(), observed.clone()], |returned| {
            whole_object(returned, 2)
        })
        .await
    }

    /// Runs `AggregateStatus`. No `items` are nil to the script. Every empty table is dropped, so keep only the `status`.
    pub async fn aggregate_status(&self, script: &str, object: &Value, items: Option<&[StatusItem]>) -> Result<Value> {
        self.operate(Operation::AggregateStatus, script, vec![object.clone(), json!(items)], |returned| {
            whole_object(returned, 0)
        })
        .await
    }

    /// Runs `ReflectStatus`.
    pub async fn reflect_status(&self, script: &str, object: &Value) -> Result<Value> {
        let read = |returned: &Returned<'_>| {
            let object = &returned.arguments[0];
            table(returned, 0, RESULT, &[], vec![&object["status"], object])
        };
        self.operate(Operation::InterpretStatus, script, vec![object.clone()], read).await
    }

    /// Runs `InterpretHealth`, which must return exactly true or false.
    pub async fn interpret_health(&self, script: &str, object: &Value) -> Result<bool> {
        let read = |returned: &Returned<'_>| {
            returned.value(0).as_boolean().ok_or_else(|| wrong_type(RESULT, "a boolean", returned.value(0)))
        };
        self.operate(Operation::InterpretHealth, script, vec![object.clone()], read).await
    }

    /// Runs `GetDependencies`, and keeps the script's order.
    pub async fn get_dependencies(&self, script: &str, object: &Value) -> Result<Vec<Dependency>> {
        let read = |returned: &Returned<'_>| {
            let all: Vec<Dependency> = typed(returned, 0, RESULT, &DEPENDENCIES)?;
            all.iter().enumerate().try_for_each(|(position, one)| check_dependency(position, one)).map(|()| all)
        };
        self.operate(Operation::InterpretDependency, script, vec![object.clone()], read).await
    }
}

/// Whole documents.
impl LuaPool {
    /// Validates an interpreter, and compiles its scripts without running them.
    pub async fn check_interpreter(&self, interpreter: &Interpreter) -> Result<()> {
        interpreter.validate()?;
        let mut failures = Vec::new();
        for (operation, script) in interpreter.scripts() {
            match self.check(script).await {
                Err(error) if error.code() == ErrorCode::ScriptSyntax => failures.push((operation, error)),
                other => other?,
            }
        }
        let Some((_, first)) = failures.first() else { return Ok(()) };
        let fields = failures
            .iter()
            .map(|(operation, error)| trimtab_schemas::FieldError::new(operation.field(), error.detail()));
        Err(Error::invalid_fields(fields.collect()).with_code(ErrorCode::ScriptSyntax).with_line(first.line()))
    }

    /// Checks an interpreter and adds it, in place of any of its name. A second script for one kind and operation is
    /// `DuplicateScript`, but for dependencies.
    pub async fn register(&self, set: &mut InterpreterSet, interpreter: Interpreter) -> Result<()> {
        self.check_interpreter(&interpreter).await?;
        set.insert(Arc::new(interpreter))
    }

    /// Runs one operation with the scripts for the object's kind. Having none is no error.
    pub async fn interpret(&self, set: &InterpreterSet, request: &InterpretRequest) -> Result<Interpretation> {
        request.validate()?;
        let object = &request.object;
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let mut answer = Interpretation::default();
        for script in set.scripts(api_version, kind, request.operation) {
            answer.configured = true;
            match request.operation {
                Operation::InterpretReplica => {
                    let (replicas, requirements) = self.get_replicas(script, object).await?;
                    (answer.replicas, answer.requirements) = (Some(replicas), requirements);
                }
                Operation::InterpretComponent => answer.components = Some(self.get_components(script, object).await?),
                Operation::ReviseReplica => {
                    answer.object =
                        Some(self.revise_replica(script, object, request.replicas.unwrap_or_default()).await?);
                }
                Operation::Retain => {
                    answer.object =
                        Some(self.retain(script, object, request.observed.as_ref().unwrap_or(object)).await?)
                }
                Operation::AggregateStatus => {
                    answer.object = Some(self.aggregate_status(script, object, request.items.as_deref()).await?)
                }
                Operation::InterpretStatus => answer.status = Some(self.reflect_status(script, object).await?),
                Operation::InterpretHealth => answer.healthy = Some(self.interpret_health(script, object).await?),
                _ => answer.dependencies.get_or_insert_default().extend(self.get_dependencies(script, object).await?),
            }
        }
        if let Some(all) = &mut answer.dependencies {
            all.sort_by_cached_key(|one| {
                (
                    one.api_version.clone(),
                    one.kind.clone(),
                    one.namespace.clone(),
                    one.name.clone(),
                    json!(one.label_selector).to_string(),
                )
            });
            all.dedup();
        }
        Ok(answer)
    }
}
