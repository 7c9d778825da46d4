//! The described kinds: list, get, put and delete one, and a dry run of a manifest.

use serde_json::value::RawValue;
use trimtab_actors::Served;
use trimtab_schemas::{Manifest, input};

use super::conditional::{applied, current, guarded, removed};
use super::{Reply, listed, ok};
use crate::server::call::Call;
use crate::server::tokens::Role;
use crate::{Error, ErrorCode, Result};

fn ids<T: Served>(call: &Call) -> Vec<&str> {
    T::IS.ids.iter().map(|id| call.segment(id)).collect()
}

pub(super) async fn read<T: Served>(call: &Call) -> Result<T> {
    T::get(call.store().families(), &ids::<T>(call)).await
}

pub(in crate::server) async fn list<T: Served>(call: Call) -> Reply {
    listed(call, |store, query| async move { T::list(store.families(), &query).await }).await
}

pub(in crate::server) async fn get<T: Served>(call: Call) -> Reply {
    let record = read::<T>(&call).await?;
    if T::IS.is_tagged { current(&call, &record) } else { ok(record) }
}

pub(in crate::server) async fn put<T: Served>(call: Call) -> Reply {
    let record: T = call.record()?;
    let write = async |precondition| record.put(call.store().families(), precondition).await;
    applied(guarded(&call, async || read::<T>(&call).await, write).await?)
}

pub(in crate::server) async fn delete<T: Served>(call: Call) -> Reply {
    let delete = async |precondition| T::delete(call.store().families(), &ids::<T>(&call), precondition).await;
    removed(guarded(&call, async || read::<T>(&call).await, delete).await?)
}

pub(in crate::server) async fn dry_run(call: Call) -> Reply {
    // Each document is parsed alone, so that it may nest as deeply here as when it is applied.
    let texts: Vec<&RawValue> = serde_json::from_slice(&call.body)
        .map_err(|error| Error::invalid("body", format!("must be a list of documents: {error}")))?;
    let decode = |(position, text): (usize, &RawValue)| {
        let document = input::parse(text.get().as_bytes()).and_then(Manifest::decode);
        document.map_err(|error| error.under(&format!("[{position}]")))
    };
    let documents: Vec<Manifest> = texts.into_iter().enumerate().map(decode).collect::<Result<_>>()?;
    // Its answer would say whether a guess at a value is right.
    if documents.iter().any(|document| matches!(document, Manifest::Secret(_))) && call.caller.role == Role::Read {
        return Err(Error::new(ErrorCode::Forbidden, "this token's role is read, which may not try a Secret").into());
    }
    ok(crate::agones::manifests::review::dry_run(call.store(), documents).await?)
}
