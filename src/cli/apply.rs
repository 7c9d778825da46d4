//! The commands that take manifests: `apply`, `diff` and `delete -f`.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;
use trimtab::{Client, Effect, Error, ErrorCode, Precondition, Query, Secret, Value, json};
use trimtab_schemas::{Described, Manifest, Preview, with_record};

use super::arguments::Files;
use super::change::{self, Done};
use super::failure::{Exit, Failure, Outcome};
use super::kind::Kind;
use super::manifest::{self, Document, warn};
use super::output::{complain, yaml};
use super::{Context, agones, found, objects, routers, versions};

/// Half of what a daemon takes in one dry run, which leaves room for the largest document.
const DRY_RUN_BYTES: usize = 4 * 1024 * 1024;

/// A document beside what is stored under its name.
#[derive(Serialize)]
struct Comparison {
    before: Option<Manifest>,
    /// What `given` becomes, with defaults and with what the store keeps of `before`.
    after: Manifest,
    #[serde(skip)]
    given: Manifest,
    #[serde(skip)]
    place: String,
    /// Its place among the files' documents.
    #[serde(skip)]
    position: usize,
}

impl Comparison {
    fn changes_definition(&self) -> bool {
        matches!((&self.before, &self.after), (Some(Manifest::DesiredLrp(old)), Manifest::DesiredLrp(new)) if !old.changed_fields(new).is_empty())
    }

    fn effect(&self) -> Effect {
        match &self.before {
            None => Effect::Created,
            Some(before) if *before == self.after => Effect::Unchanged,
            Some(_) => Effect::Changed,
        }
    }
}

fn without_values(document: &Manifest) -> Manifest {
    match document {
        Manifest::Secret(secret) => Secret::new(&secret.name).into_manifest(),
        other => other.clone(),
    }
}

/// Reads every file, and refuses a document whose record is stored in another namespace than the flag's.
async fn read(context: &Context, paths: &[PathBuf], is_strict: bool) -> Outcome<Vec<Document>> {
    let documents = manifest::load(paths, &context.namespace, is_strict)?;
    for Document { record, place, .. } in &documents {
        let held = context.namespace.must_hold(&context.client, Kind::of(record), &record.name()).await;
        held.map_err(|error| Failure::from(error).at(place))?;
    }
    Ok(documents)
}

/// Reads and checks every file, and gives the documents in the order in which they are applied, each with its position.
async fn load(context: &Context, files: &Files) -> Outcome<Vec<(usize, Document)>> {
    let documents = read(context, &files.files, files.strict).await?;
    warn(files.strict, documents.iter().flat_map(|document| document.warnings.clone()).collect())?;
    for Document { record, place, .. } in &documents {
        if let Manifest::Interpreter(interpreter) = record {
            objects::check_scripts(interpreter, place).await?;
        }
    }
    let mut documents = Vec::from_iter(documents.into_iter().enumerate());
    documents.sort_by_key(|(_, document)| document.record.rank());
    Ok(documents)
}

/// Has the server try every document, in as few dry runs as its limit allows.
async fn dry_run(context: &Context, mut documents: &[&Manifest]) -> trimtab::Result<Vec<Preview>> {
    let mut previews = Vec::new();
    while !documents.is_empty() {
        let mut bytes = 0;
        let fitting = documents.iter().take_while(|document| {
            let has_room = bytes < DRY_RUN_BYTES;
            bytes += json!(document).to_string().len();
            has_room
        });
        let mut answers = context.client.dry_run(&documents[..fitting.count()]).await?;
        // A slow run answers only for the first documents.
        let rest = documents.get(answers.len()..).filter(|_| !answers.is_empty());
        let rest =
            rest.ok_or_else(|| Error::new(ErrorCode::Internal, "the dry run's answers do not match the documents"))?;
        // A later run has not seen the earlier documents, so its refusals prove nothing.
        answers.iter_mut().filter(|_| !previews.is_empty()).for_each(|answer| answer.error = None);
        previews.extend(answers);
        documents = rest;
    }
    Ok(previews)
}

/// A daemon of the first release has no dry run, and can only say what is stored.
async fn as_stored(context: &Context, documents: &[&Manifest]) -> trimtab::Result<Vec<Preview>> {
    async fn described<T: Described>(client: &Client, given: &T) -> trimtab::Result<Value> {
        Ok(json!(client.get_record::<T>(&given.ids()).await?.as_given().into_manifest()))
    }
    complain("warning", "this daemon has no dry run, so what the store would add or keep counts as a difference");
    let (client, mut previews) = (&context.client, Vec::new());
    for document in documents {
        let stored = with_record!(document, {
            Manifest::Interpreter(given) => client.get_interpreter(given.name()).await.map(|mut stored| {
                stored.tag = None;
                json!(stored)
            }),
            Manifest::Object(given) => client.get_object(&given.key).await.map(|stored| stored.document),
            Manifest::Domain(given) => {
                let fresh = client.list_domains(&Query::all().domain(&given.name)).await?.items.pop();
                fresh.map(|domain| json!(domain)).ok_or_else(|| Error::not_found("it"))
            }
        } given => described(client, &**given).await);
        // Applying replaces an unreadable value, so that counts as none.
        let before =
            found(stored).or_else(|error| if error.code() == ErrorCode::Corrupt { Ok(None) } else { Err(error) })?;
        previews.push(Preview { before, ..Preview::default() });
    }
    Ok(previews)
}

/// Reads and checks every file, against the store too, before anything is written.
async fn compare(context: &Context, files: &Files) -> Outcome<Vec<Comparison>> {
    let documents = load(context, files).await?;
    let records = Vec::from_iter(documents.iter().map(|(_, document)| &document.record));
    let previews = match dry_run(context, &records).await {
        Err(error) if error.fields().iter().any(|bad| bad.field == "path") => as_stored(context, &records).await,
        previews => previews,
    }?;
    let compare = |((position, Document { record: given, place, .. }), preview): ((usize, Document), Preview)| {
        if let Some(error) = preview.error {
            return Err(Failure::from(error).at(&place));
        }
        let [before, after] =
            [preview.before, preview.after].map(|side| side.map(|side| given.read_like(side)).transpose());
        Ok(Comparison {
            before: before?,
            after: after?.unwrap_or_else(|| without_values(&given)),
            given,
            place,
            position,
        })
    };
    let warnings = documents.iter().zip(&previews).flat_map(|((_, document), preview)| {
        preview.warnings.iter().map(|warning| format!("{}: {warning}", document.place))
    });
    warn(files.strict, warnings.collect())?;
    documents.into_iter().zip(previews).map(compare).collect()
}

pub(super) async fn apply(context: &Context, files: &Files) -> Outcome {
    let (comparisons, client) = (compare(context, files).await?, &context.client);
    let write = async |comparison: &Comparison| {
        if let Manifest::Object(object) = &comparison.given
            && agones::is_allocation(context, object).await?
        {
            return agones::allocate(context, object).await.map_err(|failure| failure.at(&comparison.place));
        }
        let effect = with_record!(&comparison.given, {
            Manifest::DesiredLrp(lrp) => match client.desire_lrp(lrp).await {
                Ok(applied) if comparison.changes_definition() => {
                    versions::warn_if_left_outdated(context, &applied.record).await;
                    Ok(applied.effect)
                }
                other => other.map(|applied| applied.effect),
            },
            Manifest::Member(member) => client.add_member(member).await.map(|applied| applied.effect),
            Manifest::Interpreter(given) => client.put_interpreter(given).await.map(|applied| applied.effect),
            Manifest::Object(object) => client.put_object(&object.document).await.map(objects::warn_of_errors),
            Manifest::Domain(domain) => {
                let renewed = client.upsert_domain(&domain.name, Duration::from_millis(domain.ttl_ms)).await;
                renewed.map(|_| comparison.effect())
            }
        } record => client.put_record(&**record, Precondition::None).await.map(|applied| applied.effect));
        let effect = effect.map_err(|error| Failure::from(error).at(&comparison.place))?;
        Ok(Done::new(comparison.given.kind(), comparison.given.name(), effect))
    };
    change::each(context, &comparisons, write).await
}

pub(super) async fn diff(context: &Context, files: &Files) -> Outcome {
    let mut changes = compare(context, files).await?;
    changes.sort_by_key(|comparison| comparison.position);
    changes.retain(|comparison| comparison.effect() != Effect::Unchanged);
    let mut text = String::new();
    for Comparison { before, after, place, .. } in &changes {
        let (old, new) = (before.as_ref().map(yaml).transpose()?.unwrap_or_default(), yaml(after)?);
        let stored = format!("stored {} {}", after.kind(), after.name());
        text += &TextDiff::from_lines(&old, &new).unified_diff().header(&stored, place).to_string();
    }
    context.format.show(&changes, |_| text)?;
    if changes.is_empty() { Ok(()) } else { Err(Failure::silent(Exit::No)) }
}

pub(super) async fn delete(context: &Context, files: &[PathBuf], force: bool) -> Outcome {
    let mut documents = read(context, files, false).await?;
    if let Some(document) = documents.iter().find(|document| document.has_generated_name) {
        let cause = "metadata.generateName: names nothing to delete; use the name that `apply` printed";
        return Err(Failure::new(Exit::BadInput, cause).at(&document.place));
    }
    documents.sort_by_key(|document| Reverse(document.record.rank()));
    let remove = async |Document { record, place, .. }: &Document| {
        change::remove(context, Kind::of(record), &record.name(), force).await.map_err(|failure| failure.at(place))
    };
    change::each(context, &documents, remove).await?;
    let guids = documents.iter().filter_map(|document| match &document.record {
        Manifest::DesiredLrp(lrp) => Some(lrp.process_guid.as_str()),
        _ => None,
    });
    routers::warn_of_routes_to(context, &Vec::from_iter(guids), "is deleted").await;
    Ok(())
}
