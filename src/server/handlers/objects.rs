//! Interpreters and users' objects.

use std::sync::Arc;

use serde_json::Value;
use trimtab_schemas::check::quoted;
use trimtab_schemas::{Applied, ObjectWrite};

use super::conditional::{applied, current, guarded, removed};
use super::{Reply, listed, ok};
use crate::agones::manifests::review;
use crate::server::bodies::Replicas;
use crate::server::call::Call;
use crate::{Error, Interpreter, ObjectKey, Result};

fn key(call: &Call) -> Result<ObjectKey> {
    ["type", "namespace", "name"].map(|name| call.segment(name)).join("/").parse()
}

/// Gives a document what the path says of it, unless it says something else. `field` is dotted.
fn fill(document: &mut Value, field: &str, in_path: &str) -> Result<()> {
    let mut place = document;
    for name in field.split('.') {
        if !place.is_object() && !place.is_null() {
            return Err(Error::invalid(field, "must be a field of an object"));
        }
        place = &mut place[name];
    }
    if !place.is_null() && *place != "" && *place != in_path {
        return Err(Error::invalid(field, format!("must be {}, as in the path", quoted(in_path))));
    }
    *place = in_path.into();
    Ok(())
}

fn fill_key(document: &mut Value, key: &ObjectKey) -> Result<()> {
    if ObjectKey::of(document).as_ref() == Ok(key) {
        return Ok(());
    }
    fill(document, "apiVersion", key.api_version())?;
    fill(document, "kind", key.kind())?;
    fill(document, "metadata.namespace", key.namespace())?;
    fill(document, "metadata.name", key.name())
}

pub(in crate::server) async fn list_interpreters(call: Call) -> Reply {
    listed(call, |store, query| async move { store.objects().list_interpreters(&query).await }).await
}

pub(in crate::server) async fn get_interpreter(call: Call) -> Reply {
    current(&call, &call.store().objects().get_interpreter(call.segment("name")).await?)
}

pub(in crate::server) async fn put_interpreter(call: Call) -> Reply {
    let (mut document, objects) = (call.json()?, call.store().objects());
    fill(&mut document, "metadata.name", call.segment("name"))?;
    let interpreter = Interpreter::from_document(document)?;
    let read = async || objects.get_interpreter(interpreter.name()).await;
    applied(
        guarded(&call, read, async |precondition| objects.put_interpreter_if(&interpreter, precondition).await).await?,
    )
}

pub(in crate::server) async fn delete_interpreter(call: Call) -> Reply {
    let (name, objects) = (call.segment("name"), call.store().objects());
    let read = async || objects.get_interpreter(name).await;
    removed(guarded(&call, read, async |precondition| objects.delete_interpreter_if(name, precondition).await).await?)
}

pub(in crate::server) async fn interpret(call: Call) -> Reply {
    let request = call.body()?;
    ok(call.store().objects().interpret(&request).await?)
}

pub(in crate::server) async fn list(call: Call) -> Reply {
    listed(call, |store, query| async move { store.objects().list(&query).await }).await
}

pub(in crate::server) async fn get(call: Call) -> Reply {
    current(&call, &call.store().objects().get(&key(&call)?).await?)
}

pub(in crate::server) async fn put(call: Call) -> Reply {
    let (key, mut document, objects) = (key(&call)?, call.json()?, call.store().objects());
    if document.get("kind").is_none() && document.get("document").is_some() {
        return Err(Error::invalid("body", "must be the record's document alone").into());
    }
    fill_key(&mut document, &key)?;
    review::admit(call.store(), &key, &mut document, call.request.headers.contains_key("If-Match")).await?;
    applied(
        guarded(
            &call,
            async || objects.get(&key).await,
            async |precondition| objects.put_if(&document, precondition).await,
        )
        .await?,
    )
}

pub(in crate::server) async fn write(call: Call) -> Reply {
    let (key, mut given, objects): (_, ObjectWrite, _) = (key(&call)?, call.body()?, call.store().objects());
    fill_key(&mut given.document, &key)?;
    let write = async |precondition| objects.write(given.clone(), precondition).await;
    let Applied { record, effect, .. } = guarded(&call, async || objects.get(&key).await, write).await?;
    applied(Applied::new(Arc::unwrap_or_clone(record), effect))
}

pub(in crate::server) async fn delete(call: Call) -> Reply {
    let (key, objects) = (key(&call)?, call.store().objects());
    removed(
        guarded(
            &call,
            async || objects.get(&key).await,
            async |precondition| objects.delete_if(&key, precondition).await,
        )
        .await?,
    )
}

pub(in crate::server) async fn scale(call: Call) -> Reply {
    let Replicas { replicas } = call.body()?;
    applied(call.store().objects().scale(&key(&call)?, replicas).await?)
}

pub(in crate::server) async fn report(call: Call) -> Reply {
    let observation = call.record_with(&["reporter"])?;
    applied(call.store().objects().report(&key(&call)?, &observation).await?)
}

pub(in crate::server) async fn withdraw(call: Call) -> Reply {
    applied(call.store().objects().withdraw_report(&key(&call)?, call.segment("reporter")).await?)
}
