//! A definition's actions as users write them, and what a cell would refuse in them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_schemas::check::{Checks, Validate, cut, quoted};
use trimtab_schemas::input::{self, Input};
use trimtab_schemas::template;
use trimtab_schemas::words::suggestion;

use super::volumes::Origin;
use crate::{DesiredLrp, FieldError};

/// An action that a cell knows, for its schema alone.
#[derive(JsonSchema)]
#[schemars(rename_all = "lowercase")]
#[expect(dead_code, reason = "no value of it is made")]
enum Action {
    Run(Run),
    Container(Container),
}

/// The schema of the actions that a cell knows.
pub fn action_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    generator.subschema_for::<Action>()
}

/// A `run` action. YAML makes numbers of some arguments, so those are taken too.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Run {
    pub(super) path: String,
    #[serde(default)]
    pub(super) args: Vec<Value>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, Value>,
    pub(super) dir: Option<String>,
    pub(super) user: Option<Value>,
}

/// A `container` action.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Container {
    pub(super) image: String,
    /// Takes the place of the image's entry point: a program, or a list of words.
    pub(super) command: Option<Value>,
    #[serde(default)]
    pub(super) args: Vec<Value>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, Value>,
    #[serde(default)]
    pub(super) mounts: Vec<Mount>,
    pub(super) user: Option<Value>,
    pub(super) pull_secret: Option<String>,
    #[serde(default)]
    pub(super) limits: OwnLimits,
}

/// What a container is held to, where that is not what placement counts. Zero is no limit.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {memory_mb: 512, cpu_millis: 0}")]
pub(super) struct OwnLimits {
    pub(super) memory_mb: Option<u64>,
    pub(super) cpu_millis: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {source: /srv/assets, target: /assets, read_only: true}")]
pub(super) struct Mount {
    pub(super) source: String,
    pub(super) target: String,
    #[serde(default)]
    pub(super) read_only: bool,
}

/// One instance has one runtime, so its actions are all of one kind.
pub(super) enum Actions {
    Run(Vec<Run>),
    Container(Vec<Container>),
}

pub(super) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

impl Container {
    pub(super) fn command(&self) -> &[Value] {
        match &self.command {
            Some(Value::Array(words)) => words,
            word => word.as_slice(),
        }
    }
}

fn check_text(checks: &mut Checks, field: &str, text: Option<&str>) {
    checks.require(text.is_some(), field, "must be text");
    checks.require(text.is_none_or(|text| !text.contains('\0')), field, "must hold no NUL");
}

/// Checks the fields that both kinds of action have.
fn check_shared(checks: &mut Checks, words: &[(&str, &[Value])], env: &BTreeMap<String, Value>, user: Option<&Value>) {
    let has_names = env.keys().all(|name| !name.is_empty() && !name.contains(['=', '\0']));
    checks.require(has_names, "env", "must have names with no = or NUL");
    let words = words
        .iter()
        .flat_map(|(field, words)| (0..).zip(*words).map(move |(at, word)| (format!("{field}[{at}]"), word)));
    let env = env.iter().map(|(name, value)| (format!("env.{}", cut(name, 128).escape_debug()), value));
    for (field, value) in words.chain(env) {
        check_text(checks, &field, text(value).as_deref());
        value.as_str().and_then(template::fault).map(|cause| checks.fail(field, cause));
    }
    let is_user = |user: String| user.split(':').count() <= 2 && user.split(':').all(|part| !part.trim().is_empty());
    let cause = "must be a name or a number, and may have :GROUP after it";
    checks.require(user.is_none_or(|user| text(user).is_some_and(is_user)), "user", cause);
}

impl Validate for Run {
    fn check(&self, checks: &mut Checks) {
        checks.require(!self.path.is_empty(), "path", "must not be empty");
        check_shared(checks, &[("args", &self.args)], &self.env, self.user.as_ref());
        check_text(checks, "path", Some(&self.path));
        check_text(checks, "dir", Some(self.dir.as_deref().unwrap_or_default()));
    }
}

impl Validate for Container {
    fn check(&self, checks: &mut Checks) {
        checks.image(&self.image).optional_id("pull_secret", &self.pull_secret).each("mounts", &self.mounts);
        check_shared(checks, &[("command", self.command()), ("args", &self.args)], &self.env, self.user.as_ref());
        let is_line = self.command.as_ref().and_then(Value::as_str).is_some_and(|line| line.trim().contains(' '));
        checks.require(
            !is_line,
            "command",
            "must be one program, or a list such as [sh, -c, \"...\"]; no shell splits it",
        );
    }
}

impl Validate for Mount {
    fn check(&self, checks: &mut Checks) {
        let is_plain = |path: &str| !path.contains('\0') && path.split('/').all(|part| part != "..");
        let cause = "must be an absolute path, or start with $(TRIMTAB_STICKY_DIR) or $(TRIMTAB_FILES_DIR)";
        checks
            .require(Origin::of(&self.source).is_some(), "source", cause)
            .require(is_plain(&self.source), "source", "must hold no .. and no NUL")
            .require(
                self.target.starts_with('/') && is_plain(&self.target),
                "target",
                "must be an absolute path with no ..",
            );
    }
}

impl Input for Run {
    fn stand_in() -> Self {
        Self { path: "x".to_owned(), ..Self::default() }
    }
}

impl Input for Container {
    fn stand_in() -> Self {
        Self { image: "x".to_owned(), ..Self::default() }
    }
}

/// Reads the body of one action. `at` is its field, such as `actions[0].run`.
fn decode<T: Input>(body: &Value, at: &str, example: &str, faults: &mut Vec<FieldError>) -> Option<T> {
    if !body.is_object() {
        faults.push(FieldError::new(at, format!("must be an object such as {example}")));
        return None;
    }
    let blame = |bad: &FieldError| {
        let is_misplaced = ["files", "ports", "memory_mb", "cpu_millis"].contains(&bad.field.as_str());
        let hint = if is_misplaced { " here; it goes beside actions" } else { "" };
        FieldError::new(format!("{at}.{}", bad.field), format!("{}{hint}", bad.cause))
    };
    input::decode(body.clone()).inspect_err(|error| faults.extend(error.fields().iter().map(blame))).ok()
}

/// What a container's mounts ask for that its definition does not have.
fn missing_sources(lrp: &DesiredLrp, container: &Container, at: &str) -> Vec<FieldError> {
    let fault = |(position, mount): (usize, &Mount)| {
        let cause = match Origin::of(&mount.source)? {
            (Origin::Sticky, _) if !lrp.sticky => "needs sticky: true",
            (Origin::Files, path) if !lrp.files.keys().any(|file| std::path::Path::new(file).starts_with(path)) => {
                "is none of the files, and no folder of theirs"
            }
            _ => return None,
        };
        Some(FieldError::new(format!("{at}.mounts[{position}].source"), cause))
    };
    container.mounts.iter().enumerate().filter_map(fault).collect()
}

pub(super) fn read(lrp: &DesiredLrp) -> Result<Actions, Vec<FieldError>> {
    let (mut runs, mut containers, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    for (position, action) in lrp.actions.iter().enumerate() {
        let at = format!("actions[{position}]");
        match action
            .as_object()
            .map(|fields| Vec::from_iter(fields.iter().map(|(kind, body)| (kind.as_str(), body))))
            .as_deref()
        {
            Some([("run", body)]) => {
                runs.extend(decode(body, &format!("{at}.run"), "{path: ./web, args: [--port, 80]}", &mut faults));
            }
            Some([("container", body)]) => {
                let at = format!("{at}.container");
                let container = decode(body, &at, "{image: nginx:1.27}", &mut faults);
                containers.extend(container.inspect(|container| faults.extend(missing_sources(lrp, container, &at))));
            }
            Some([(kind, _)]) => faults.push(FieldError::new(
                at,
                format!(
                    "the action {} is unknown; a cell knows only run and container{}",
                    quoted(kind),
                    suggestion(kind, ["run", "container"])
                ),
            )),
            _ => faults.push(FieldError::new(
                at,
                "is an unknown action; a cell knows only {run: {path, args, ...}} and {container: {image, ...}}",
            )),
        }
    }
    if !runs.is_empty() && !containers.is_empty() {
        faults.push(FieldError::new("actions", "must be all run or all container"));
    }
    match (faults.is_empty(), containers.is_empty()) {
        (false, _) => Err(faults),
        (true, true) => Ok(Actions::Run(runs)),
        (true, false) => Ok(Actions::Container(containers)),
    }
}

/// Everything in a definition's actions that a cell would refuse.
pub fn faults(lrp: &DesiredLrp) -> Vec<FieldError> {
    read(lrp).err().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bad_action_is_named() {
        let mount = |source: &str| json!({"container": {"image": "x", "mounts": [{"source": source, "target": "/x"}]}});
        for (action, cause) in [
            (json!({"download": {}}), "actions[0]: the action \"download\" is unknown"),
            (json!("ls"), "actions[0]: is an unknown action"),
            (json!({"run": {"path": "x", "arg": []}}), "actions[0].run.arg: is not a known field"),
            (json!({"run": {"path": "x", "args": [[]]}}), "actions[0].run.args[0]: must be text"),
            (json!({"run": {"path": "x", "env": {"A": "$(secret:db)"}}}), "actions[0].run.env.A: has \"$(secret:db)\""),
            (json!({"run": {"path": "x", "files": {}}}), "actions[0].run.files: is not a known field here; it goes"),
            (json!({"container": {"image": "../containers/x"}}), "actions[0].container.image: must be an image's"),
            (json!({"container": {"image": "x?all=1"}}), "actions[0].container.image: must be an image's"),
            (json!({"container": {"image": "x", "command": "npm start"}}), "actions[0].container.command: must be one"),
            (mount("data"), "actions[0].container.mounts[0].source: must be an absolute path"),
            (mount("$(TRIMTAB_STICKY_DIR)"), "actions[0].container.mounts[0].source: needs sticky"),
            (mount("$(TRIMTAB_STICKY_DIR)/../.."), "actions[0].container.mounts[0].source: must hold no .."),
            (mount("$(TRIMTAB_FILES_DIR)/a"), "actions[0].container.mounts[0].source: is none of the files"),
        ] {
            let found = faults(&DesiredLrp::new("x", "x").action(action));
            assert!(found[0].to_string().starts_with(cause), "{cause}: {found:?}");
        }
    }
}
