//! `trimtab interpret`: scripts on local files.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;
use trimtab::describe::layout::joined;
use trimtab::{InterpretRequest, Interpreter, InterpreterSet, LuaPool, Operation, StatusItem};
use trimtab_schemas::Manifest;

use super::arguments::Format;
use super::failure::{Exit, Failure, Outcome};
use super::namespace::Namespace;
use super::output::yaml;
use super::{manifest, objects, tables};

#[derive(Args)]
pub(super) struct Interpret {
    /// A manifest with ResourceInterpreterCustomization documents. Repeat it for more
    #[arg(short, long = "file", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// What to run, by its name, its function or its YAML key. Without it the scripts are only compiled
    #[arg(value_parser = parse_operation)]
    operation: Option<Operation>,
    /// The object; for Retain, the desired one [default: the manifests' only object of an interpreted kind]
    #[arg(long, value_name = "FILE", requires = "operation")]
    object: Option<PathBuf>,
    /// For Retain: the observed object
    #[arg(long, value_name = "FILE", requires = "operation")]
    observed: Option<PathBuf>,
    /// For ReviseReplica: the count
    #[arg(long, requires = "operation", allow_negative_numbers = true)]
    replicas: Option<i64>,
    /// For AggregateStatus: a list of items, or one in each document. Without it the script gets nil
    #[arg(long, value_name = "FILE", requires = "operation")]
    items: Option<PathBuf>,
}

fn parse_operation(text: &str) -> Result<Operation, String> {
    let named = Operation::TABLE.into_iter().find(|(operation, key, function)| {
        [operation.as_str(), key, function].iter().any(|name| name.eq_ignore_ascii_case(text))
    });
    named.map(|(operation, ..)| operation).ok_or_else(|| format!("it is not one of {}", joined(Operation::NAMES)))
}

fn items(path: &Path) -> Outcome<Vec<StatusItem>> {
    let spread = |document: Value| if let Value::Array(items) = document { items } else { vec![document] };
    let read = manifest::values(path)?.into_iter().flat_map(spread).enumerate().map(|(position, item)| {
        serde_json::from_value(item).map_err(|error| {
            Failure::new(Exit::BadInput, format_args!("item {}: {error}", position + 1)).at(path.display())
        })
    });
    read.collect()
}

pub(super) async fn run(format: Format, asked: Interpret, namespace: &Namespace) -> Outcome {
    let (mut interpreters, mut candidates) = (Vec::<Interpreter>::new(), Vec::new());
    for document in manifest::load(&asked.files, namespace, false)? {
        match document.record {
            Manifest::Interpreter(interpreter) => {
                objects::check_scripts(&interpreter, &document.place).await?;
                interpreters.push(*interpreter);
            }
            Manifest::Object(object) => candidates.push(object),
            _ => {}
        }
    }
    if interpreters.is_empty() {
        return Err(Failure::new(Exit::BadInput, format_args!("the manifests hold no {}", Interpreter::KIND)));
    }
    let Some(operation) = asked.operation else { return format.show(&interpreters, |all| tables::interpreters(all)) };
    candidates
        .retain(|object| interpreters.iter().any(|one| one.target() == (object.key.api_version(), object.key.kind())));
    let object = match (&asked.object, &candidates[..]) {
        (Some(path), _) => manifest::value(path)?,
        (None, [only]) => only.document.clone(),
        (None, all) => {
            return Err(Failure::new(
                Exit::BadInput,
                format_args!("give --object: the manifests hold {} to choose from", all.len()),
            ));
        }
    };
    let mut request = InterpretRequest::new(operation, object);
    request.observed = asked.observed.as_deref().map(manifest::value).transpose()?;
    (request.replicas, request.items) = (asked.replicas, asked.items.as_deref().map(items).transpose()?);

    let answer = LuaPool::default().interpret(&interpreters.into_iter().collect::<InterpreterSet>(), &request).await?;
    let text = yaml(&answer)?;
    format.show(&answer, |_| text.replacen("configured: true\n", "", 1))?;
    if answer.configured {
        return Ok(());
    }
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| request.object[field].as_str().unwrap_or_default());
    Err(Failure::new(Exit::No, format_args!("no {} script is for {api_version} {kind}", operation.document_key())))
}
