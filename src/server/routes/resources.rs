//! The four routes of each described kind. A family's table may give any of them other terms, or its own handler.

use hyper::Method;
use serde_json::{Map, Value};
use trimtab_actors::Served;
use trimtab_schemas::{Preview, ResourceKind, with_type};

use super::{Route, route};
use crate::server::handlers::resources;
use crate::server::tokens::Role;

/// As much as a manifest of a few thousand records takes.
const DRY_RUN_BYTES_MAX: usize = 8 * 1024 * 1024;

/// The table of routes is built once, so these are few.
fn kept(text: String) -> &'static str {
    text.leak()
}

/// The path of one record.
pub(super) fn one<T: Served>() -> &'static str {
    kept(format!("/v1/{}/{{{}}}", T::IS.plural, T::IS.ids.join("}/{")))
}

fn named<T: Served>(route: Route, verb: &str, does: &str) -> Route {
    let name = format!("{verb}_{}", T::IS.noun.to_lowercase().replace(' ', "_"));
    let route = route.is(kept(name), kept(format!("{does} a {}", T::IS.noun)));
    match route.method {
        _ if T::IS.is_tagged => route.of_tagged::<T>(),
        Method::GET => route.gives::<T>(200),
        Method::PUT => route.gives::<T>(200).gives::<T>(201),
        _ => route.gives_nothing(204),
    }
}

pub(super) fn list<T: Served>() -> Route {
    let (name, summary) = (format!("list_{}", T::IS.plural.replace('-', "_")), format!("List {}s", T::IS.noun));
    route(Method::GET, kept(format!("/v1/{}", T::IS.plural)), resources::list::<T>)
        .is(kept(name), kept(summary))
        .lists::<T>(T::FILTERS)
}

pub(super) fn get<T: Served>() -> Route {
    named::<T>(route(Method::GET, one::<T>(), resources::get::<T>), "get", "Read")
}

pub(super) fn put<T: Served>() -> Route {
    named::<T>(route(Method::PUT, one::<T>(), resources::put::<T>).takes::<T>(), "put", "Create or change").deploys()
}

pub(super) fn delete<T: Served>() -> Route {
    named::<T>(route(Method::DELETE, one::<T>(), resources::delete::<T>), "delete", "Delete").deploys()
}

pub(super) fn routes() -> Vec<Route> {
    let of_kind = |kind: &ResourceKind| {
        use crate::*;
        with_type!(kind, T => [list::<T>(), get::<T>(), put::<T>(), delete::<T>()])
    };
    let dry_run = route(Method::POST, "/v1/dry-run", resources::dry_run)
        .is("dry_run", "Say what applying each document of a manifest would do, in order, and write nothing")
        .also(&[Role::Read])
        .deploys()
        .takes::<Vec<Map<String, Value>>>()
        .up_to(DRY_RUN_BYTES_MAX)
        .gives::<Vec<Preview>>(200);
    ResourceKind::ALL.iter().flat_map(of_kind).chain([dry_run]).collect()
}
