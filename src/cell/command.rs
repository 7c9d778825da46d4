//! Turns a desired LRP's actions into commands, with their environment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_schemas::check::{Checks, Validate, cut, quoted};
use trimtab_schemas::input::{self, Input};

use crate::{FieldError, Instance, PortMapping};

/// All that an instance gets of the cell's own environment, which may hold its credentials.
const INHERITED: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR"];

pub(super) type Environment = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Command {
    pub(super) path: String,
    pub(super) args: Vec<String>,
    pub(super) env: Environment,
    pub(super) dir: Option<String>,
}

/// A `run` action as users write it. YAML makes numbers of some arguments, so those are taken too.
#[derive(Default, Serialize, Deserialize)]
struct Run {
    path: String,
    #[serde(default)]
    args: Vec<Value>,
    #[serde(default)]
    env: BTreeMap<String, Value>,
    dir: Option<String>,
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

impl Validate for Run {
    fn check(&self, checks: &mut Checks) {
        checks.require(!self.path.is_empty(), "path", "must not be empty").require(
            self.env.keys().all(|name| !name.is_empty() && !name.contains(['=', '\0'])),
            "env",
            "must have names with no = or NUL",
        );
        let args = self.args.iter().enumerate().map(|(position, arg)| (format!("args[{position}]"), text(arg)));
        let env = self.env.iter().map(|(name, value)| (format!("env.{}", cut(name, 128).escape_debug()), text(value)));
        let paths = [("path", Some(&self.path)), ("dir", self.dir.as_ref())];
        let paths = paths.into_iter().filter_map(|(field, path)| Some((field.to_owned(), Some(path?.clone()))));
        for (field, text) in args.chain(env).chain(paths) {
            checks.require(text.is_some(), &field, "must be text");
            checks.require(text.is_none_or(|text| !text.contains('\0')), &field, "must hold no NUL");
        }
    }
}

impl Input for Run {
    fn stand_in() -> Self {
        Self { path: "x".to_owned(), ..Self::default() }
    }
}

/// What tells an instance who and where it is.
pub(super) fn identity(instance: &Instance, host: &str, ports: &[PortMapping], sdk_port: Option<u16>) -> Environment {
    let host_ports = || ports.iter().filter_map(|port| Some((port.container_port, port.host_port?.to_string())));
    let named = [
        ("TRIMTAB_PROCESS_GUID", Some(instance.process_guid.clone())),
        ("TRIMTAB_INDEX", Some(instance.index.to_string())),
        ("TRIMTAB_INSTANCE_GUID", Some(instance.instance_guid.clone())),
        ("TRIMTAB_CELL_ID", Some(instance.cell_id.clone())),
        ("TRIMTAB_HOST", Some(host.to_owned())),
        ("TRIMTAB_PORTS", Some(host_ports().map(|(_, port)| port).collect::<Vec<_>>().join(","))),
        ("PORT", host_ports().next().map(|(_, port)| port)),
        ("AGONES_SDK_HTTP_PORT", sdk_port.map(|port| port.to_string())),
    ];
    let named = named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    named.chain(host_ports().map(|(container_port, port)| (format!("PORT_{container_port}"), port))).collect()
}

/// Replaces each `$(NAME)` that names one of `ours`. No shell sees the text, and all else stays as it is.
fn expand(text: &str, ours: &Environment) -> String {
    let mut parts = text.split("$(");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |done, part| match part.split_once(')').and_then(|(name, rest)| Some((ours.get(name)?, rest))) {
        Some((value, rest)) => done + value + rest,
        None => done + "$(" + part,
    })
}

/// Reads one action. An error names its fields from the action down.
fn read(action: &Value) -> Result<Run, Vec<FieldError>> {
    let unknown = |cause: String| Err(vec![FieldError::new("", cause)]);
    match action.as_object().map(|fields| fields.iter().collect::<Vec<_>>()).as_deref() {
        Some([(kind, run)]) if *kind == "run" && !run.is_object() => {
            Err(vec![FieldError::new(".run", "must be an object such as {path: ./web, args: [--port, 80]}")])
        }
        Some([(kind, run)]) if *kind == "run" => input::decode((*run).clone()).map_err(|error| {
            error.fields().iter().map(|bad| FieldError::new(format!(".run.{}", bad.field), &bad.cause)).collect()
        }),
        Some([(kind, _)]) => unknown(format!("the action {} is unknown; a cell knows only run", quoted(kind))),
        _ => unknown("is an unknown action; a cell knows only {run: {path, args, env, dir}}".to_owned()),
    }
}

/// Everything in a process's actions that a cell would refuse.
pub fn faults(actions: &[Value]) -> Vec<FieldError> {
    let of_action = |(position, action): (usize, &Value)| {
        let faults = read(action).err().into_iter().flatten();
        faults.map(move |bad| FieldError::new(format!("actions[{position}]{}", bad.field), bad.cause))
    };
    actions.iter().enumerate().flat_map(of_action).collect()
}

/// The commands to run one after another, or why there are none.
pub(super) fn commands(actions: &[Value], ours: &Environment) -> Result<Vec<Command>, String> {
    let command = |run: Run| {
        let expanded = |value: &Value| expand(&text(value).unwrap_or_default(), ours);
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let env =
            inherited.chain(run.env.iter().map(|(name, value)| (name.clone(), expanded(value)))).chain(ours.clone());
        Command { args: run.args.iter().map(expanded).collect(), env: env.collect(), path: run.path, dir: run.dir }
    };
    let commands = actions.iter().map(|action| read(action).map(command)).collect::<Result<_, _>>();
    commands.map_err(|_| Vec::from_iter(faults(actions).iter().map(ToString::to_string)).join("; "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_our_own_variables_are_expanded() {
        let ours =
            identity(&Instance::new("web", 2, "k1", "ash"), "::1", &[PortMapping::new(80).host_port(4000)], None);
        let action = json!({"run": {"path": "x", "args": ["$(PORT):$(PORT_80)", "$(rm -rf $(TRIMTAB_INDEX)) $PORT $(", 7], "env": {"PORT": 1}}});
        let command = commands(&[action], &ours).unwrap().remove(0);
        assert_eq!(command.args, ["4000:4000", "$(rm -rf 2) $PORT $(", "7"]);
        assert_eq!(command.env["PORT"], "4000");
    }

    #[test]
    fn a_bad_action_is_named() {
        for (action, cause) in [
            (json!({"download": {}}), "actions[0]: the action \"download\" is unknown"),
            (json!("ls"), "actions[0]: is an unknown action"),
            (json!({"run": {"path": "x", "arg": []}}), "actions[0].run.arg: is not a known field"),
            (json!({"run": {"path": "x", "args": [[]]}}), "actions[0].run.args[0]: must be text"),
        ] {
            assert!(commands(&[action], &Environment::new()).unwrap_err().starts_with(cause), "{cause}");
        }
    }
}
