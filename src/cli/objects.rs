//! The commands on users' objects, and the short names that they take.

use std::path::PathBuf;
use std::slice;

use clap::{ArgGroup, Args};
use trimtab::describe::layout::joined;
use trimtab::{Applied, Effect, Error, Interpreter, Listing, LuaPool, Object, ObjectKey, Observation, Query};
use trimtab_schemas::check::quoted;
use trimtab_schemas::{ObjectWrite, Precondition, type_id};

use super::arguments::namespaced;
use super::failure::{Exit, Failure, Outcome};
use super::output::complain;
use super::{Context, found, manifest, tables};

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
pub(super) struct Report {
    /// The object
    #[arg(value_name = "KIND/[NAMESPACE/]NAME")]
    pub(super) object: String,
    /// Who reports
    reporter: String,
    /// The reporter's copy of the object, with its status, or - for standard input
    #[arg(short, long, group = "what")]
    file: Option<PathBuf>,
    /// Why the reporter could not apply the object
    #[arg(long, group = "what", value_name = "TEXT")]
    failure: Option<String>,
    /// Take the reporter's report back
    #[arg(long, group = "what", conflicts_with_all = ["file", "failure"])]
    withdraw: bool,
}

/// `kind` is a kind in any case, or a whole `Kind.version.group`.
pub(super) async fn of_kind(context: &Context, kind: Option<&str>, query: Query) -> Outcome<Listing<Object>> {
    let mut narrow = query.clone();
    narrow.object_type = kind.map(str::to_owned);
    let mut listing = match context.client.list_objects(&narrow).await {
        // A daemon of the first release lacks that filter.
        Err(error) if error.fields().iter().any(|bad| bad.field == "type") => context.client.list_objects(&query).await,
        listing => listing,
    }?;
    listing.items.retain(|Object { key, .. }| {
        kind.is_none_or(|kind| key.kind().eq_ignore_ascii_case(kind) || type_id(key.api_version(), key.kind()) == kind)
    });
    Ok(listing)
}

/// Reads `KIND/[NAMESPACE/]NAME`. A kind without its version is looked up, and gives none if no such object exists.
pub(super) async fn key(context: &Context, text: &str) -> Outcome<Option<ObjectKey>> {
    let bad = |cause: String| Failure::new(Exit::BadInput, format_args!("{} {cause}", quoted(text)));
    let (kind, rest) =
        text.split_once('/').ok_or_else(|| bad("is not like KIND/NAME or KIND/NAMESPACE/NAME".to_owned()))?;
    let rest = context.namespace.qualify(rest)?;
    let (namespace, name) = namespaced(&rest);
    if kind.contains('.') {
        return Ok(Some(format!("{kind}/{namespace}/{name}").parse()?));
    }
    match &of_kind(context, Some(kind), Query::all().namespace(namespace).name(name)).await?.items[..] {
        [] => Ok(None),
        [only] => Ok(Some(only.key.clone())),
        several => Err(bad(format!("could be any of {}", joined(several.iter().map(|object| &object.key))))),
    }
}

async fn existing_key(context: &Context, text: &str) -> Outcome<ObjectKey> {
    key(context, text).await?.ok_or_else(|| Error::not_found(format_args!("the object {text}")).into())
}

pub(super) async fn find(context: &Context, text: &str) -> Outcome<Object> {
    Ok(context.client.get_object(&existing_key(context, text).await?).await?)
}

/// Deletes an object, and says what became of it.
pub(super) async fn delete(context: &Context, name: &str, force: bool) -> Outcome<&'static str> {
    let client = &context.client;
    let Some(key) = key(context, name).await? else { return Ok("absent") };
    if !client.delete_object(&key).await? {
        return Ok("absent");
    }
    match found(client.get_object(&key).await)?.filter(|object| object.deletion_time.is_some()) {
        None => Ok("deleted"),
        Some(Object { document, owned_by, tag, .. }) if force => {
            let write =
                ObjectWrite { document, owned_by: owned_by.map(|owner| *owner), finalizers: Default::default() };
            found(client.write_object(&write, Precondition::Tag(tag.unwrap_or_default())).await)?;
            Ok("deleted")
        }
        Some(_) => Ok("deleting"),
    }
}

pub(super) fn warn_of_errors(applied: Applied<Object>) -> Effect {
    applied.record.errors.iter().for_each(|error| complain("warning", &format!("{}: {error}", applied.record.key)));
    applied.effect
}

fn show(context: &Context, applied: Applied<Object>) -> Outcome {
    context.format.show(&applied.record, |object| tables::objects(slice::from_ref(object)))?;
    warn_of_errors(applied);
    Ok(())
}

pub(super) async fn scale(context: &Context, name: &str, replicas: u32) -> Outcome {
    let key = existing_key(context, name).await?;
    match super::agones::scale(context, &key, replicas).await? {
        Some(applied) => context.format.show(&applied.record, |_| format!("Object  {key}  scaled to {replicas}")),
        None => show(context, context.client.scale_object(&key, replicas).await?),
    }
}

pub(super) async fn report(context: &Context, Report { object, reporter, file, failure, withdraw }: Report) -> Outcome {
    let mut observation = Observation::failed(&reporter, "");
    (observation.observed, observation.failure) = (file.as_deref().map(manifest::value).transpose()?, failure);
    let (client, key) = (&context.client, existing_key(context, &object).await?);
    show(
        context,
        if withdraw {
            client.withdraw_object_report(&key, &reporter).await
        } else {
            client.report_object(&key, &observation).await
        }?,
    )
}

/// Compiles an interpreter's scripts here, and warns of fields that mean nothing.
pub(super) async fn check_scripts(interpreter: &Interpreter, place: &str) -> Outcome {
    for field in interpreter.ignored_fields() {
        complain("warning", &format!("{place}: {field}: is not a known field, and is ignored"));
    }
    LuaPool::default().check_interpreter(interpreter).await.map_err(|error| Failure::from(error).at(place))
}
