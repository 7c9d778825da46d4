//! The name that was probably meant, when a command finds no record of the name that was typed.

use trimtab::{Client, Query};
use trimtab_schemas::words::{closest, offer};
use trimtab_schemas::{DEFAULT_NAMESPACE, Described, ResourceKind, with_type};

use super::failure::{Exit, Outcome};
use super::kind::Kind;
use super::{Context, objects};

/// A slip must not cost a listing of a whole large site.
const NAMES_COMPARED_MAX: u32 = 5_000;

async fn described(client: &Client, kind: ResourceKind, query: &Query) -> Outcome<Vec<String>> {
    use trimtab::*;
    Ok(
        with_type!(kind, T => client.list_records::<T>(query).await?.items.iter().map(|it| it.ids().join("/")).collect()),
    )
}

/// The names of a kind's records, as commands take them.
async fn names(context: &Context, kind: Kind, typed: &str) -> Outcome<Vec<String>> {
    let (client, query) = (&context.client, Query::all().limit(NAMES_COMPARED_MAX));
    match kind {
        Kind::Described(kind) => described(client, kind, &query).await,
        Kind::ActualLrps => described(client, ResourceKind::DesiredLrp, &query).await,
        Kind::Units => described(client, ResourceKind::Group, &query).await,
        Kind::Cells => {
            Ok(client.list_cells(&query).await?.items.into_iter().map(|it| it.registration.cell_id).collect())
        }
        Kind::Routers => Ok(client.list_routers(&query).await?.items.into_iter().map(|it| it.name).collect()),
        Kind::Interpreters => {
            Ok(client.list_interpreters(&query).await?.items.iter().map(|it| it.name().into()).collect())
        }
        Kind::Objects => {
            let objects = objects::of_kind(context, typed.split('/').next(), query).await?.items;
            Ok(objects.iter().map(|it| format!("{}/{}/{}", it.key.kind(), it.key.namespace(), it.key.name())).collect())
        }
        _ => Ok(Vec::new()),
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or_default()
}

/// The end of a message about `typed`. It is empty if no other name is near, or the names cannot be listed.
pub(super) async fn for_name(context: &Context, kind: Kind, typed: &str) -> String {
    let names = names(context, kind, typed).await.unwrap_or_default();
    let is_typed = |name: &String| name == typed || *name == format!("{DEFAULT_NAMESPACE}/{typed}");
    let meant = closest(last_part(typed), &names, |name| last_part(name));
    offer(meant.filter(|_| !names.iter().any(is_typed)))
}

/// Adds a suggestion to a failure to find `typed`.
pub(super) async fn after<T>(context: &Context, kind: Kind, typed: &str, mut outcome: Outcome<T>) -> Outcome<T> {
    if let Err(failure) = &mut outcome
        && let (Exit::NotFound, Some(message)) = (failure.exit, failure.messages.first_mut())
    {
        *message += &for_name(context, kind, typed).await;
    }
    outcome
}
