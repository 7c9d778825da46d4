//! Manifests: YAML or JSON files of records. Every fault is reported, with its file and line.

#[cfg(test)]
mod tests;
mod tree;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;
use tree::{Content, Node};
use trimtab::agones::manifests::AgonesKind;
use trimtab::cell::command;
use trimtab::{Autoscale, BufferPolicy, DesiredLrp, Error, FieldError, Portion, Priority};
use trimtab_schemas::Manifest;
use trimtab_schemas::check::{Checks, cut, quoted};
use trimtab_schemas::template::{self, Reference};

use super::failure::{Exit, Failure, Outcome};
use super::text::{self, Fault};

const FAULTS_SHOWN_MAX: usize = 50;
/// With its suffix, a generated name fits Kubernetes's 63 bytes.
const PREFIX_BYTES_MAX: usize = 55;

#[derive(Debug)]
pub(super) struct Document {
    pub(super) record: Manifest,
    /// Its file and line.
    pub(super) place: String,
    /// What the store would accept although it will not work, each with its file and line.
    pub(super) warnings: Vec<String>,
    pub(super) has_generated_name: bool,
}

/// Reads every file, and gives all their documents or all their faults.
pub(super) fn load(files: &[PathBuf]) -> Outcome<Vec<Document>> {
    gather(files.iter().map(|path| (name_of(path), text::read(path))))
}

fn name_of(path: &Path) -> String {
    if path.as_os_str() == "-" { "<stdin>".to_owned() } else { path.display().to_string() }
}

/// A file's documents, whatever they hold. A list stays one document.
pub(super) fn values(path: &Path) -> Outcome<Vec<Value>> {
    let nodes = text::read(path).and_then(|text| tree::parse(&text));
    let nodes = nodes.map_err(|fault| Failure::new(Exit::BadInput, fault.in_file(&name_of(path))))?;
    Ok(nodes.iter().map(Node::to_value).filter(|value| !value.is_null()).collect())
}

/// The one document of a file.
pub(super) fn value(path: &Path) -> Outcome<Value> {
    let [only] = values(path)?.try_into().map_err(|all: Vec<Value>| {
        Failure::new(Exit::BadInput, format_args!("must hold one document, not {}", all.len())).at(name_of(path))
    })?;
    Ok(only)
}

fn gather(files: impl IntoIterator<Item = (String, Result<String, Fault>)>) -> Outcome<Vec<Document>> {
    let (mut documents, mut messages) = (Vec::new(), Vec::new());
    let mut places: HashMap<(&str, String), String> = HashMap::new();
    for (file, text) in files {
        let (nodes, mut faults) = match text.and_then(|text| tree::parse(&text)).and_then(documents_of) {
            Ok(nodes) => (nodes, Vec::new()),
            Err(fault) => (Vec::new(), vec![fault]),
        };
        for mut node in nodes {
            keep_commands_as_typed(&mut node);
            let mut value = node.to_value();
            let has_generated_name = generate_name(&mut value);
            match Manifest::decode(value).and_then(startable) {
                Ok(record) => {
                    let place = format!("{file}:{}", node.line);
                    if let Some(first) = places.insert((record.kind(), record.name()), place.clone()) {
                        faults.push(Fault::at(
                            node.line,
                            format!("{} {} is also at {first}", record.kind(), record.name()),
                        ));
                    }
                    let warning = |bad: &FieldError| Fault::at(node.line_of(&bad.field), bad).in_file(&file);
                    let warnings = doubts(&record).iter().take(FAULTS_SHOWN_MAX).map(warning).collect();
                    documents.push(Document { record, place, warnings, has_generated_name });
                }
                Err(error) => faults.extend(error.fields().iter().map(|bad| Fault::at(node.line_of(&bad.field), bad))),
            }
        }
        faults.sort_by_key(|fault| fault.line);
        messages.extend(faults.iter().map(|fault| fault.in_file(&file)));
    }
    if let more @ 1.. = messages.len().saturating_sub(FAULTS_SHOWN_MAX) {
        messages.truncate(FAULTS_SHOWN_MAX);
        messages.push(format!("and {more} more"));
    }
    if messages.is_empty() { Ok(documents) } else { Err(Failure { exit: Exit::BadInput, messages }) }
}

/// Names an object that has only a `metadata.generateName`, and says whether it did.
fn generate_name(document: &mut Value) -> bool {
    let (metadata, (api_version, kind)) = (&document["metadata"], AgonesKind::GameServerAllocation.names());
    // Agones never stores an allocation, so that needs no name at all.
    let is_allocation = document["apiVersion"] == api_version && document["kind"] == kind;
    let prefix = metadata["generateName"].as_str().or(is_allocation.then_some("allocation-"));
    let is_unnamed = metadata.is_null() || (metadata.is_object() && metadata["name"].is_null());
    let Some(prefix) = prefix.filter(|_| is_unnamed).map(str::to_owned) else { return false };
    document["metadata"]["name"] = generated_name(&prefix).into();
    document["metadata"]["generateName"] = prefix.into();
    true
}

pub(super) fn generated_name(prefix: &str) -> String {
    format!("{}{:08x}", cut(prefix, PREFIX_BYTES_MAX), trimtab_engine::random_seed() as u32)
}

/// A sticky instance is stopped for its next definition, and a changed task runs again. So for those, a fault within
/// an action that cells know is an error.
fn startable(record: Manifest) -> trimtab::Result<Manifest> {
    let faults = match &record {
        Manifest::DesiredLrp(lrp) if lrp.sticky => command::faults(lrp),
        Manifest::Task(task) => command::faults(&task.as_process()),
        _ => return Ok(record),
    };
    let mut checks = Checks::default();
    for fault in faults.into_iter().filter(|fault| fault.field.contains('.')) {
        checks.fail(&fault.field, fault.cause);
    }
    checks.finish().map(|()| record)
}

fn doubts_of_actions(lrp: &DesiredLrp) -> impl Iterator<Item = FieldError> {
    let misspelt = lrp.misspelt_references().map(|text| {
        let cause = "stays text; a reference is $(secret:NAME/KEY) or $(service:NAME)";
        FieldError::new("actions", format!("{} {cause}", quoted(&format!("$({text})"))))
    });
    command::faults(lrp).into_iter().chain(misspelt)
}

/// Settings of a fleet's count that can never take effect.
fn doubts_of_size(lrp: &DesiredLrp) -> Vec<FieldError> {
    let (most, now) = (lrp.most_instances(), SystemTime::now().into());
    let never_full = |size: u32| (size > most).then(|| format!("can never be full, since max_instances is {most}"));
    let is_empty = lrp.buffer == Some(0) && lrp.within_bounds(0) == 0;
    let empty = is_empty.then(|| "is 0 with no min_instances, so no server is ever started".to_owned());
    let mut doubts = Vec::from_iter(lrp.buffer.and_then(never_full).or(empty).map(|it| FieldError::new("buffer", it)));
    for part in lrp.autoscale.iter().flat_map(|policy| policy.parts()) {
        let cause = match part {
            Autoscale::Buffer(BufferPolicy { size: Portion::Count(size), .. }) => {
                never_full(*size).map(|cause| format!("has a buffer that {cause}"))
            }
            Autoscale::Schedule(it) if it.has_ended(now) => Some("has a schedule whose end has passed".to_owned()),
            Autoscale::Schedule(it) if it.cron.is_none() && (it.duration_ms.is_some() || it.time_zone.is_some()) => {
                Some("has a schedule whose duration_ms and time_zone do nothing without a cron".to_owned())
            }
            _ => None,
        };
        doubts.extend(cause.map(|cause| FieldError::new("autoscale", cause)));
    }
    let is_counted = |it: &&Priority| {
        lrp.game_server
            .as_ref()
            .is_some_and(|template| it.kind.find(&it.name, &template.counters, &template.lists).is_some())
    };
    let unknown = lrp.priorities.iter().filter(|priority| !is_counted(priority));
    doubts.extend(
        unknown.map(|it| FieldError::new("priorities", format!("the template has no {} {}", it.kind, it.name))),
    );
    doubts
}

/// What the store accepts, although it is unlikely to do what the writer meant.
fn doubts(record: &Manifest) -> Vec<FieldError> {
    match record {
        // Another agent may be able to run what `trimtab cell` cannot.
        Manifest::DesiredLrp(lrp) => {
            let is_blind = lrp.update.is_some()
                && lrp.game_server.is_none()
                && !lrp.ports.is_empty()
                && lrp.readiness.is_none()
                && lrp.liveness.is_none();
            let cause = "has no readiness to go by, so a new instance gets requests before it listens";
            let blind = is_blind.then(|| FieldError::new("update", cause));
            let needs_itself =
                |reference| matches!(reference, Reference::Service(service) if service.name == lrp.process_guid);
            let is_circular = template::action_texts(&lrp.actions).flat_map(template::references).any(needs_itself);
            let cause = "name the process's own service, so its first instance would wait for ever; use files for that";
            let circular = is_circular.then(|| FieldError::new("actions", cause));
            doubts_of_actions(lrp).chain(blind).chain(circular).chain(doubts_of_size(lrp)).collect()
        }
        Manifest::Task(task) => doubts_of_actions(&task.as_process()).collect(),
        Manifest::Object(object) if (object.key.api_version(), object.key.kind()) == ("v1", "Secret") => {
            let cause = "makes this an ordinary object, which is not encrypted and which no process can use; \
                         write kind: Secret with only name and data";
            vec![FieldError::new("apiVersion", cause)]
        }
        Manifest::Object(object)
            if object.key.api_version().contains("agones.dev/") && AgonesKind::of(&object.key).is_none() =>
        {
            let known =
                AgonesKind::ALL.map(AgonesKind::names).map(|(api_version, kind)| format!("{kind} of {api_version}"));
            vec![FieldError::new("kind", format!("is only stored; Agones's kinds here are {}", known.join(", ")))]
        }
        Manifest::Object(object) if object.document["metadata"]["finalizers"].get(0).is_some() => {
            let cause = "is stored as text, and holds no deletion back; a controller adds its own finalizers";
            Error::invalid("metadata.finalizers", cause).fields().to_vec()
        }
        _ => Vec::new(),
    }
}

/// A process gets its arguments, variables and secrets as text, so `1.10` there must not become `1.1`.
fn keep_commands_as_typed(document: &mut Node) {
    let kind = document.field("kind").map(|kind| kind.to_value()).filter(|_| document.field("apiVersion").is_none());
    let keep = |node: &mut Node, fields: &[&str]| {
        for name in fields {
            node.field(name).into_iter().flat_map(Node::children).for_each(Node::keep_as_typed);
        }
    };
    match kind.as_ref().and_then(Value::as_str) {
        Some("Secret") => {
            let values = document.field("data").into_iter().flat_map(Node::children);
            values.filter(|value| !value.is_blank()).for_each(Node::keep_as_typed);
        }
        Some("DesiredLrp" | "Task") => {
            for action in document.field("actions").into_iter().flat_map(Node::children) {
                action.field("run").into_iter().for_each(|run| keep(run, &["args", "env"]));
                action
                    .field("container")
                    .into_iter()
                    .for_each(|container| keep(container, &["command", "args", "env"]));
            }
        }
        _ => {}
    }
}

fn documents_of(parsed: Vec<Node>) -> Result<Vec<Node>, Fault> {
    let documents: Vec<Node> = parsed.into_iter().flat_map(spread).collect();
    if documents.is_empty() { Err(Fault::of_file("holds no documents")) } else { Ok(documents) }
}

/// Passes over empty documents, and takes a list, or a listing that `get` or kubectl printed, as so many documents.
fn spread(mut node: Node) -> Vec<Node> {
    let is_kubectls = node.field("kind").is_some_and(|kind| kind.to_value() == "List")
        && node.field("items").is_some()
        && node.field("metadata").is_none_or(|metadata| metadata.field("name").is_none());
    match node.content {
        Content::List(items) => items,
        Content::Map(fields)
            if is_kubectls
                || ["revision", "items"].iter().all(|wanted| fields.iter().any(|(name, _)| name == wanted)) =>
        {
            let items = fields.into_iter().filter(|(name, _)| name == "items");
            items.flat_map(|(_, items)| spread(items)).collect()
        }
        Content::Scalar(Value::Null) => Vec::new(),
        _ => vec![node],
    }
}
