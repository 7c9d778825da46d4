//! Manifests: YAML or JSON files of records. Every fault is reported, with its file and line.

mod doubts;
mod folders;
mod spelling;
#[cfg(test)]
mod tests;
mod tree;
mod units;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tree::{Content, Node};
use trimtab::FieldError;
use trimtab::agones::manifests::AgonesKind;
use trimtab_schemas::Manifest;
use trimtab_schemas::check::cut;

use super::failure::{Exit, Failure, Outcome};
use super::namespace::Namespace;
use super::output::complain;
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

/// Reads every file and folder, and gives all their documents or all their faults.
pub(super) fn load(paths: &[PathBuf], namespace: &Namespace, is_strict: bool) -> Outcome<Vec<Document>> {
    let files =
        paths.iter().map(|path| folders::files_at(path, paths, is_strict)).collect::<Outcome<Vec<_>>>()?.concat();
    gather(files.iter().map(|path| (name_of(path), text::read(path))), namespace)
}

/// With `--strict` they are errors.
pub(super) fn warn(is_strict: bool, warnings: Vec<String>) -> Outcome {
    if is_strict && !warnings.is_empty() {
        return Err(Failure { exit: Exit::BadInput, messages: warnings });
    }
    warnings.iter().for_each(|warning| complain("warning", warning));
    Ok(())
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

fn gather(
    files: impl IntoIterator<Item = (String, Result<String, Fault>)>,
    namespace: &Namespace,
) -> Outcome<Vec<Document>> {
    let (mut documents, mut messages) = (Vec::new(), Vec::new());
    let mut places: HashMap<(&str, String), String> = HashMap::new();
    for (file, text) in files {
        let (nodes, mut faults) = match text.and_then(|text| tree::parse(&text)).and_then(documents_of) {
            Ok(nodes) => (nodes, Vec::new()),
            Err(fault) => (Vec::new(), vec![fault]),
        };
        for mut node in nodes {
            let (kind, remarks) = (spelling::kind_of(&mut node), spelling::normalize(&mut node));
            let fault = |bad: &FieldError| Fault::at(node.line_of(&bad.field), remarks.explain(bad));
            let mut value = node.to_value();
            let has_generated_name = generate_name(&mut value);
            match namespace.fill_in(kind, value).and_then(Manifest::decode).and_then(doubts::startable) {
                Ok(record) => {
                    let place = format!("{file}:{}", node.line);
                    if let Some(first) = places.insert((record.kind(), record.name()), place.clone()) {
                        faults.push(Fault::at(
                            node.line,
                            format!("{} {} is also at {first}", record.kind(), record.name()),
                        ));
                    }
                    let doubts = remarks.doubts.iter().cloned().chain(doubts::doubts(&record));
                    let warnings = doubts.take(FAULTS_SHOWN_MAX).map(|bad| fault(&bad).in_file(&file)).collect();
                    documents.push(Document { record, place, warnings, has_generated_name });
                }
                Err(error) => faults.extend(error.fields().iter().map(fault)),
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

fn documents_of(parsed: Vec<Node>) -> Result<Vec<Node>, Fault> {
    let only_holds_anchors = |node: &Node| match &node.content {
        Content::Map(fields) => !fields.is_empty() && fields.iter().all(|(name, _)| spelling::is_extension(name)),
        _ => false,
    };
    let documents = Vec::from_iter(parsed.into_iter().flat_map(spread).filter(|node| !only_holds_anchors(node)));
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
