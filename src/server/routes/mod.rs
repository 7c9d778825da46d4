//! The one table of routes, which both serves them and describes them.

mod game_servers;
mod lrps;
mod objects;
mod resources;
mod tasks;
mod traffic;
mod units;

use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hyper::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use trimtab_schemas::backup::{ImportProgress, ImportStep};

use super::admission::Class;
use super::bodies::{ConvergeQuery, DetailQuery, EventsQuery, OverviewQuery, Placed, Probe};
use super::call::Call;
use super::handlers::{Reply, backup, store};
use super::tokens::Role;
use super::{events, page};
use crate::{ConvergenceReport, Event, Listing, Query, Status};

/// Twice the largest record, which leaves room for white space and escapes.
const BODY_BYTES_MAX: usize = 2 * 1024 * 1024;
/// The largest value that etcd takes, spelt byte by byte.
const IMPORT_BYTES_MAX: usize = 8 * 1024 * 1024;

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone)]
pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    pub(super) class: Class,
    /// Who may call it. Unless a route says more, writes are for admins, and reads also for readers, cells and deployers.
    pub(super) roles: Vec<Role>,
    /// It needs no token.
    pub(super) is_open: bool,
    /// Every call is logged, although it is no operator's write.
    is_sensitive: bool,
    pub(super) body_bytes_max: usize,
    pub(super) handler: Arc<dyn Fn(Call) -> LocalBoxFuture<'static, Reply> + Send + Sync>,
    /// The query's type, and which of its fields apply; no fields means all.
    pub(super) query: Option<(Describe, Vec<&'static str>)>,
    /// The body's type, and the fields that this route needs beyond those that the type does.
    pub(super) body: Option<(Describe, &'static [&'static str])>,
    /// The body is another project's document, which may have fields that we do not know.
    pub(super) is_tolerant: bool,
    pub(super) headers: &'static [&'static str],
    /// Each success status, with its media type and body if it has one.
    pub(super) replies: Vec<(u16, Option<(&'static str, Describe)>)>,
}

fn route<F: Future<Output = Reply> + 'static>(method: Method, path: &'static str, handler: fn(Call) -> F) -> Route {
    let handler = Arc::new(move |call: Call| handler(call).boxed_local());
    Route {
        class: if method == Method::GET { Class::Read } else { Class::Write },
        roles: if method == Method::GET {
            vec![Role::Admin, Role::Read, Role::Cell, Role::Deploy]
        } else {
            vec![Role::Admin]
        },
        is_open: false,
        is_sensitive: false,
        body_bytes_max: BODY_BYTES_MAX,
        method,
        path,
        name: "",
        summary: "",
        handler,
        query: None,
        body: None,
        is_tolerant: false,
        headers: &[],
        replies: Vec::new(),
    }
}

impl Route {
    fn is(self, name: &'static str, summary: &'static str) -> Self {
        Self { name, summary, ..self }
    }

    fn class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    fn also(mut self, roles: &[Role]) -> Self {
        self.roles.extend(roles);
        self
    }

    /// It is part of applying manifests, or of rolling them out.
    fn deploys(self) -> Self {
        self.also(&[Role::Deploy])
    }

    fn logged(self) -> Self {
        Self { is_sensitive: true, ..self }
    }

    /// Whether a call that succeeds is logged. That leaves out the routine calls of cells, readers and matchmakers.
    pub(super) fn is_logged(&self) -> bool {
        self.is_sensitive || self.roles.iter().all(|role| matches!(role, Role::Admin | Role::Deploy))
    }

    fn only(self, roles: &[Role]) -> Self {
        Self { roles: roles.to_vec(), ..self }
    }

    fn open(self) -> Self {
        Self { is_open: true, ..self }
    }

    fn up_to(self, body_bytes_max: usize) -> Self {
        Self { body_bytes_max, ..self }
    }

    fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some((T::json_schema, Vec::new())), ..self }
    }

    fn lists<T: JsonSchema>(self, filters: &[&'static str]) -> Self {
        let fields = [filters, &["limit", "next", "stale"]].concat();
        Self { query: Some((Query::json_schema, fields)), ..self.gives::<Listing<T>>(200) }
    }

    fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some((T::json_schema, &[])), ..self }
    }

    fn takes_document<T: JsonSchema>(self) -> Self {
        Self { is_tolerant: true, ..self.takes::<T>() }
    }

    /// A `GET`, `PUT` or `DELETE` of a record of type `T` that has a tag.
    fn of_tagged<T: JsonSchema>(self) -> Self {
        match self.method {
            Method::GET => self.headers(&["If-None-Match"]).gives::<T>(200).gives_nothing(304),
            Method::PUT => self.headers(&["If-Match", "If-None-Match"]).gives::<T>(200).gives::<T>(201),
            _ => self.headers(&["If-Match"]).gives_nothing(204),
        }
    }

    fn takes_with<T: JsonSchema>(self, required: &'static [&'static str]) -> Self {
        Self { body: Some((T::json_schema, required)), ..self }
    }

    fn headers(self, headers: &'static [&'static str]) -> Self {
        Self { headers, ..self }
    }

    fn gives<T: JsonSchema>(mut self, status: u16) -> Self {
        self.replies.push((status, Some(("application/json", SchemaGenerator::subschema_for::<T>))));
        self
    }

    fn gives_as<T: JsonSchema>(mut self, media_type: &'static str) -> Self {
        self.replies.push((200, Some((media_type, SchemaGenerator::subschema_for::<T>))));
        self
    }

    fn gives_text(self, media_type: &'static str) -> Self {
        self.gives_as::<String>(media_type)
    }

    fn streams<T: JsonSchema>(self) -> Self {
        self.gives_as::<T>("text/event-stream").class(Class::Stream)
    }

    fn gives_nothing(mut self, status: u16) -> Self {
        self.replies.push((status, None));
        self
    }
}

/// Routes of one path stand together. A family's own route takes the place of a described kind's.
pub(super) static ALL: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let families = [
        lrps::routes(),
        tasks::routes(),
        game_servers::routes(),
        units::routes(),
        objects::routes(),
        traffic::routes(),
    ];
    let mut all = [families.concat(), resources::routes(), store_routes(), page_routes()].concat();
    all.sort_by_key(|route| (route.path, route.method.to_string()));
    all.dedup_by_key(|route| (route.path, route.method.clone()));
    all
});

fn store_routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/events", events::follow)
            .is("watch", "Follow changes; each event's data is one Event")
            .also(&[Role::Allocator])
            .query::<EventsQuery>()
            .headers(&["Last-Event-ID"])
            .streams::<Event>(),
        route(Method::POST, "/v1/converge", store::converge)
            .is("converge", "Run one convergence pass")
            .query::<ConvergeQuery>()
            .gives::<ConvergenceReport>(200),
        route(Method::POST, "/v1/place", store::place)
            .is("place", "Find cells for what is unclaimed now")
            .gives::<Placed>(200),
        route(Method::GET, "/v1/status", store::status)
            .is("status", "Read counts, the leader and warnings")
            .gives::<Status>(200),
        route(Method::GET, "/v1/export", backup::export)
            .is("export", "Back up every record, as of one revision")
            .only(&[Role::Admin])
            .class(Class::Export)
            .gives_text(backup::MEDIA_TYPE),
        route(Method::POST, "/v1/import", backup::import)
            .is("import", "Take one step of restoring a backup into an empty store")
            .takes::<ImportStep>()
            .up_to(IMPORT_BYTES_MAX)
            .gives::<ImportProgress>(200),
        route(Method::GET, "/metrics", store::metrics)
            .is("metrics", "Read the metrics, in Prometheus's text format")
            .only(&[Role::Admin, Role::Deploy, Role::Read])
            .class(Class::Vital)
            .gives_text("text/plain"),
        route(Method::GET, "/healthz", store::healthy)
            .is("healthy", "Check that the server is up")
            .open()
            .class(Class::Instant)
            .gives::<Probe>(200),
        route(Method::GET, "/readyz", store::ready)
            .is("ready", "Check that the backend answers, and that the cache has caught up with it")
            .open()
            .class(Class::Vital)
            .gives::<Probe>(200),
        route(Method::GET, "/openapi.json", store::describe_api)
            .is("describe_api", "Read this document")
            .also(&[Role::Allocator])
            .gives::<serde_json::Map<String, serde_json::Value>>(200),
    ]
}

fn page_routes() -> Vec<Route> {
    let routes = [
        route(Method::GET, "/ui", page::index).is("page", "Open the live page").gives_text("text/html"),
        route(Method::GET, "/ui/", page::redirect).is("page_redirect", "Go to the live page").gives_nothing(307),
        route(Method::GET, "/ui/{file}", page::file).is("page_file", "Read a file of the live page").gives_text("*/*"),
    ];
    let data = [
        route(Method::GET, "/ui/data/overview", page::data::overview)
            .is("page_overview", "Read the live page's first view. This is not a stable interface")
            .query::<OverviewQuery>(),
        route(Method::GET, "/ui/data/detail", page::data::detail)
            .is("page_detail", "Read the live page's view of one record. This is not a stable interface")
            .query::<DetailQuery>(),
    ];
    let data = data.map(|route| route.class(Class::Listing).gives::<serde_json::Map<String, serde_json::Value>>(200));
    routes.map(|route| route.open().class(Class::Instant)).into_iter().chain(data).collect()
}
