//! A pod template as a process with one container.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use trimtab_schemas::check::{is_id, quoted};
use trimtab_schemas::quantity::{NANOS_PER_UNIT, Quantity};

use crate::agones::allocation::Reader;
use crate::{DesiredLrp, Labels, Selector, Value, json};

/// For the variables, and again for the arguments, once they are filled in.
const TEXT_BYTES_MAX: usize = 256 * 1024;
const STACK: &str = "linux";
const GRACE_SECONDS_DEFAULT: u32 = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodTemplate {
    #[serde(rename = "metadata")]
    _metadata: Nothing,
    spec: Pod,
}

/// An object that may be there, as long as it is empty.
#[derive(Default, Deserialize)]
struct Nothing {}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pod {
    containers: Vec<Container>,
    node_selector: Labels,
    termination_grace_period_seconds: Option<u32>,
    image_pull_secrets: Vec<Named>,
    security_context: Security,
    affinity: Affinity,
    init_containers: Value,
    node_name: Value,
    host_network: Value,
    runtime_class_name: Value,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Security {
    run_as_user: Option<u32>,
    run_as_group: Option<u32>,
    privileged: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Demands,
    pod_affinity: Demands,
    pod_anti_affinity: Demands,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Demands {
    required_during_scheduling_ignored_during_execution: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Variable>,
    resources: Resources,
    security_context: Security,
    image_pull_policy: Option<String>,
    env_from: Value,
    volume_mounts: Value,
    working_dir: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Variable {
    name: String,
    #[serde(default)]
    value: String,
    value_from: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, Value>,
    limits: BTreeMap<String, Value>,
}

/// Stands for the `$` of a reference that the cell is to fill in, until the text around it has been escaped.
const OURS: char = '\0';

/// Fills in `$(NAME)` as Kubernetes does, where `$$` is one `$`. It stops filling once the text is longer than any limit.
fn expand(text: &str, variables: &Labels) -> String {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        done += before;
        let known = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        let known = known.and_then(|(name, rest)| Some((&**variables.get(name)?, rest)));
        let value;
        (value, rest) =
            known.filter(|_| done.len() <= TEXT_BYTES_MAX).unwrap_or(("$", after.strip_prefix('$').unwrap_or(after)));
        done += value;
    }
    done + rest
}

/// To Kubernetes `$(secret:...)` is text, so the cell must not fill that in.
fn for_the_cell(text: &str) -> String {
    text.replace("$(secret:", "$$(secret:").replace("$(service:", "$$(service:").replace(OURS, "$")
}

/// Where a pod is, and what it is called.
#[derive(Clone, Copy)]
pub(super) struct Identity<'a> {
    pub(super) guid: &'a str,
    pub(super) namespace: &'a str,
    /// None if each instance has its own.
    pub(super) name: Option<&'a str>,
}

/// What a `valueFrom` stands for.
fn reference(source: &Value, pod: Identity<'_>) -> Option<String> {
    if let (Some(name), Some(key)) = (source["secretKeyRef"]["name"].as_str(), source["secretKeyRef"]["key"].as_str()) {
        return (is_id(name, true) && is_id(key, true)).then(|| format!("{OURS}(secret:{name}/{key})"));
    }
    Some(match source["fieldRef"]["fieldPath"].as_str()? {
        "metadata.name" => pod.name.map_or(format!("{OURS}(TRIMTAB_INSTANCE_GUID)"), str::to_owned),
        "metadata.namespace" => pod.namespace.to_owned(),
        "spec.nodeName" => format!("{OURS}(TRIMTAB_CELL_ID)"),
        "status.hostIP" => format!("{OURS}(TRIMTAB_HOST)"),
        _ => return None,
    })
}

impl Reader {
    fn environment(&mut self, given: &[Variable], identity: Identity<'_>) -> Labels {
        let (mut variables, mut bytes) = (Labels::new(), 0);
        for (position, Variable { name, value, value_from }) in given.iter().enumerate() {
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            self.checks.require(is_name, format_args!("env[{position}].name"), "must be a name with no = or NUL");
            let value =
                value_from.as_ref().map_or_else(|| Some(expand(value, &variables)), |it| reference(it, identity));
            let cause = "must be a secretKeyRef, or a fieldRef to metadata.name, metadata.namespace, spec.nodeName or status.hostIP";
            self.checks.require(value.is_some(), format_args!("env[{position}].valueFrom"), cause);
            let is_optional = value_from.as_ref().is_some_and(|it| it["secretKeyRef"]["optional"] == true);
            let field = format_args!("env[{position}].valueFrom.secretKeyRef.optional");
            self.warn(is_optional, field, "is ignored: no server starts until the secret is set");
            bytes += value.as_ref().map_or(0, String::len);
            if bytes > TEXT_BYTES_MAX {
                self.checks.bytes("env", bytes, TEXT_BYTES_MAX);
                break;
            }
            variables.insert(name.clone(), value.unwrap_or_default());
        }
        variables
    }

    /// Memory, CPU and disk, in MiB or thousandths of a core, rounded up.
    fn amounts(&mut self, field: &str, given: &BTreeMap<String, Value>) -> [Option<u64>; 3] {
        let mebibyte = NANOS_PER_UNIT << 20;
        let units = [("memory", mebibyte), ("cpu", NANOS_PER_UNIT / 1_000), ("ephemeral-storage", mebibyte)];
        for name in given.keys().filter(|name| units.iter().all(|(known, _)| known != name)) {
            let cause =
                format!("cannot carry over {}: label the cells that have it, and use nodeSelector", quoted(name));
            self.checks.fail(format_args!("resources.{field}"), cause);
        }
        units.map(|(name, unit)| {
            let nanos = Quantity::of_json(given.get(name)?).ok().and_then(|it| u128::try_from(it.nanos).ok());
            let amount = nanos.and_then(|nanos| u64::try_from(nanos.div_ceil(unit.unsigned_abs())).ok());
            let cause = "must be a quantity such as 512Mi or 250m";
            self.checks.require(amount.is_some(), format_args!("resources.{field}.{name}"), cause);
            amount
        })
    }

    /// Placement counts the requests, and the engine enforces only the limits.
    fn container(&mut self, given: &Container, pod: &Pod, identity: Identity<'_>) -> DesiredLrp {
        self.checks.image(&given.image);
        self.refuse("envFrom", &given.env_from, "name each variable under env");
        self.refuse("volumeMounts", &given.volume_mounts, "put the files in the image, or use a native fleet's files");
        self.refuse("workingDir", &given.working_dir, "set it in the image");
        self.refuse(
            "securityContext.privileged",
            &given.security_context.privileged,
            "containers are never privileged",
        );
        let last_part = given.image.rsplit('/').next().unwrap_or_default();
        let is_latest = !last_part.contains(':') || last_part.ends_with(":latest");
        let always_pulls = given.image_pull_policy.as_ref().map_or(is_latest, |policy| policy != "IfNotPresent");
        self.warn(always_pulls, "imagePullPolicy", "is always IfNotPresent here, so give each build a new tag");

        let env = self.environment(&given.env, identity);
        let mut bytes = 0;
        let mut words = |all: &[String]| {
            let all = all.iter().map(|word| for_the_cell(&expand(word, &env))).take_while(|word| {
                let has_room = bytes <= TEXT_BYTES_MAX;
                bytes += word.len();
                has_room
            });
            Vec::from_iter(all)
        };
        let (command, args) = (words(&given.command), words(&given.args));
        self.checks.bytes("args", bytes, TEXT_BYTES_MAX);
        let env = Labels::from_iter(env.iter().map(|(name, value)| (name.clone(), for_the_cell(value))));
        let mut texts = given.env.iter().map(|it| &it.value).chain(&given.command).chain(&given.args);
        self.checks.require(texts.all(|text| !text.contains(OURS)), "env", "and command and args must hold no NUL");
        let limits = self.amounts("limits", &given.resources.limits);
        let requests = self.amounts("requests", &given.resources.requests);
        let fits = requests.iter().zip(limits).all(|(request, limit)| limit.is_none() || *request <= limit);
        self.checks.require(fits, "resources.requests", "must not be above the limits");
        self.warn(
            limits[2].is_some(),
            "resources.limits.ephemeral-storage",
            "is counted in placement, and not enforced",
        );
        let [memory, cpu, disk] = [0, 1, 2].map(|at| requests[at].or(limits[at]).unwrap_or(0));

        let own_limits = json!({"memory_mb": limits[0].unwrap_or(0), "cpu_millis": limits[1].unwrap_or(0)});
        let mut action =
            json!({"image": given.image, "command": command, "args": args, "env": env, "limits": own_limits});
        let [own, shared] = [&given.security_context, &pod.security_context];
        match (own.run_as_user.or(shared.run_as_user), own.run_as_group.or(shared.run_as_group)) {
            (Some(user), Some(group)) => action["user"] = json!(format!("{user}:{group}")),
            (Some(user), None) => action["user"] = json!(user.to_string()),
            (None, group) => self.warn(group.is_some(), "securityContext.runAsGroup", "is ignored without runAsUser"),
        }
        pod.image_pull_secrets.first().into_iter().for_each(|secret| action["pull_secret"] = json!(secret.name));
        DesiredLrp::new(identity.guid, STACK)
            .action(json!({"container": action}))
            .memory_mb(memory)
            .cpu_millis(cpu)
            .disk_mb(disk)
    }

    /// `main` is the name of the game's container, if the manifest gives one.
    pub(super) fn pod(
        &mut self,
        PodTemplate { spec: pod, .. }: &PodTemplate,
        main: &str,
        identity: Identity<'_>,
    ) -> DesiredLrp {
        self.refuse("initContainers", &pod.init_containers, "do that work in the game's own entry point");
        self.refuse("nodeName", &pod.node_name, "label that cell, and use nodeSelector");
        self.refuse("hostNetwork", &pod.host_network, "use portPolicy: Passthrough");
        self.refuse("runtimeClassName", &pod.runtime_class_name, "make that the engine's default runtime");
        let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = &pod.affinity;
        for (name, demands) in
            [("nodeAffinity", node_affinity), ("podAffinity", pod_affinity), ("podAntiAffinity", pod_anti_affinity)]
        {
            let field = format!("affinity.{name}.requiredDuringSchedulingIgnoredDuringExecution");
            self.refuse(&field, &demands.required_during_scheduling_ignored_during_execution, "use nodeSelector");
        }
        self.warn(pod.image_pull_secrets.len() > 1, "imagePullSecrets", "only the first is used");
        let [container] = &pod.containers[..] else {
            self.checks.fail("containers", "must hold exactly one container, since sidecars cannot carry over");
            return DesiredLrp::new(identity.guid, STACK);
        };
        let is_named = main.is_empty() || main == container.name;
        self.checks.require(is_named, "containers", &format!("has no container named {}", quoted(main)));
        let process = self.under("containers[0]", |reader| reader.container(container, pod, identity));

        let mut cells = Selector::default();
        // Every cell runs Linux.
        let mut wanted =
            pod.node_selector.iter().filter(|(key, value)| (&key[..], &value[..]) != ("kubernetes.io/os", STACK));
        if let Err(cause) = wanted.try_for_each(|(key, value)| cells.require(key, &[value], false)) {
            self.checks.fail("nodeSelector", cause);
        }
        let grace = pod.termination_grace_period_seconds.unwrap_or(GRACE_SECONDS_DEFAULT);
        let process = process.stop_grace(Duration::from_secs(grace.into()));
        if cells == Selector::default() { process } else { process.constraints(cells) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_as_kubernetes_reads_them() {
        let variables = [("MAP", "dunes"), ("KEY", "\0(secret:a/b)"), ("SIGN", "$")];
        let variables = Labels::from(variables.map(|(name, value)| (name.into(), value.into())));
        for (text, expected) in [
            ("-map=$(MAP) $(KEY)", "-map=dunes $(secret:a/b)"),
            ("$$(MAP) $$ $MAP $(OTHER) $(MAP", "$(MAP) $ $MAP $(OTHER) $(MAP"),
            ("$(secret:c/d) $$(service:e)$ $(SIGN)(secret:f/g)", "$$(secret:c/d) $$(service:e)$ $$(secret:f/g)"),
        ] {
            assert_eq!(for_the_cell(&expand(text, &variables)), expected);
        }
    }
}
