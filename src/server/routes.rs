//! The one table of routes, which both serves them and describes them.

use std::sync::Arc;

use actix_web::http::Method;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use trimtab::{
    ActualLrp, Cell, CellRegistration, ConvergenceReport, DesiredLrp, Domain, Event, Listing, Query, Status,
    StopRequest, Taint,
};

use super::bodies::{ActualReport, ConvergeQuery, EndCellQuery, EvacuationAnswer, EventsQuery, Health, Scale};
use super::call::Call;
use super::events;
use super::handlers::actual::{HOLDER, HOLDER_AND_HOST, REASON};
use super::handlers::{Reply, actual, cells, desired, store};

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone)]
pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    pub(super) handler: Arc<dyn Fn(Call) -> LocalBoxFuture<'static, Reply> + Send + Sync>,
    /// The query's type, and which of its fields apply; no fields means all.
    pub(super) query: Option<(Describe, &'static [&'static str])>,
    /// The body's type, and the fields that this route needs beyond those that the type does.
    pub(super) body: Option<(Describe, &'static [&'static str])>,
    pub(super) headers: &'static [&'static str],
    /// Each success status, with its media type and body if it has one.
    pub(super) replies: Vec<(u16, Option<(&'static str, Describe)>)>,
}

fn route<F: Future<Output = Reply> + 'static>(method: Method, path: &'static str, handler: fn(Call) -> F) -> Route {
    let handler = Arc::new(move |call: Call| handler(call).boxed_local());
    Route { method, path, name: "", summary: "", handler, query: None, body: None, headers: &[], replies: Vec::new() }
}

impl Route {
    fn is(self, name: &'static str, summary: &'static str) -> Self {
        Self { name, summary, ..self }
    }

    fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some((T::json_schema, &[])), ..self }
    }

    fn lists<T: JsonSchema>(self, fields: &'static [&'static str]) -> Self {
        Self { query: Some((Query::json_schema, fields)), ..self.gives::<Listing<T>>(200) }
    }

    fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some((T::json_schema, &[])), ..self }
    }

    fn takes_report(self, required: &'static [&'static str]) -> Self {
        Self { body: Some((ActualReport::json_schema, required)), ..self }
    }

    fn headers(self, headers: &'static [&'static str]) -> Self {
        Self { headers, ..self }
    }

    fn gives<T: JsonSchema>(mut self, status: u16) -> Self {
        self.replies.push((status, Some(("application/json", SchemaGenerator::subschema_for::<T>))));
        self
    }

    fn streams<T: JsonSchema>(mut self) -> Self {
        self.replies.push((200, Some(("text/event-stream", SchemaGenerator::subschema_for::<T>))));
        self
    }

    fn gives_nothing(mut self, status: u16) -> Self {
        self.replies.push((status, None));
        self
    }
}

/// Routes of one path stand together.
pub(super) fn all() -> Vec<Route> {
    [desired_routes(), actual_routes(), cell_routes(), store_routes()].concat()
}

fn desired_routes() -> Vec<Route> {
    const ONE: &str = "/v1/desired-lrps/{process_guid}";
    vec![
        route(Method::GET, "/v1/desired-lrps", desired::list)
            .is("list_desired_lrps", "List desired LRPs")
            .lists::<DesiredLrp>(&["process_guid", "domain", "limit", "next", "stale"]),
        route(Method::GET, ONE, desired::get)
            .is("get_desired_lrp", "Read a desired LRP, with its ETag")
            .headers(&["If-None-Match"])
            .gives::<DesiredLrp>(200)
            .gives_nothing(304),
        route(Method::PUT, ONE, desired::put)
            .is("desire_lrp", "Create or overwrite a desired LRP")
            .headers(&["If-Match", "If-None-Match"])
            .takes::<DesiredLrp>()
            .gives::<DesiredLrp>(200)
            .gives::<DesiredLrp>(201),
        route(Method::DELETE, ONE, desired::delete)
            .is("remove_desired_lrp", "Remove a desired LRP and retire its copies")
            .headers(&["If-Match"])
            .gives_nothing(204),
        route(Method::POST, "/v1/desired-lrps/{process_guid}/scale", desired::scale)
            .is("scale_lrp", "Change only how many copies should run")
            .headers(&["If-Match"])
            .takes::<Scale>()
            .gives::<DesiredLrp>(200),
        route(Method::GET, "/v1/desired-lrps/{process_guid}/instances", desired::instances)
            .is("instance_status", "List one actual LRP for each index")
            .gives::<Listing<ActualLrp>>(200),
    ]
}

fn actual_routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/actual-lrps", actual::list)
            .is("list_actual_lrps", "List actual LRPs")
            .lists::<ActualLrp>(&[]),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/claim", actual::claim)
            .is("claim_actual_lrp", "Claim an unclaimed index")
            .takes_report(HOLDER)
            .gives::<ActualLrp>(200),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/run", actual::run)
            .is("run_actual_lrp", "Say that an instance runs")
            .takes_report(HOLDER_AND_HOST)
            .gives::<ActualLrp>(200),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/crash", actual::crash)
            .is("crash_actual_lrp", "Say that an instance died")
            .takes_report(HOLDER)
            .gives::<ActualLrp>(200)
            .gives_nothing(204),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/evacuate", actual::evacuate)
            .is("evacuate_actual_lrp", "Ask for a replacement for an instance on a draining cell")
            .takes_report(HOLDER)
            .gives::<EvacuationAnswer>(200),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/fail-placement", actual::fail_placement)
            .is("fail_placement", "Note why no cell was found for an index")
            .takes_report(REASON)
            .gives::<ActualLrp>(200)
            .gives_nothing(204),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/retire", actual::retire)
            .is("retire_actual_lrp", "Stop or delete every record of an index")
            .gives_nothing(204),
        route(Method::DELETE, "/v1/actual-lrps/{process_guid}/{index}/{instance_guid}", actual::remove)
            .is("remove_actual_lrp", "Delete the record that an instance holds")
            .gives_nothing(204),
        route(Method::GET, "/v1/stop-requests", actual::list_stops)
            .is("list_stop_requests", "List stop requests")
            .lists::<StopRequest>(&["process_guid", "index", "domain", "cell_id", "limit", "next", "stale"]),
        route(Method::POST, "/v1/stop-requests", actual::request_stops)
            .is("request_stops", "Ask cells to stop instances")
            .takes::<Vec<StopRequest>>()
            .gives_nothing(204),
        route(Method::DELETE, "/v1/stop-requests/{process_guid}/{index}/{instance_guid}", actual::resolve_stop)
            .is("resolve_stop_request", "Delete a stop request")
            .gives_nothing(204),
    ]
}

fn cell_routes() -> Vec<Route> {
    const CELL: &str = "/v1/cells/{cell_id}";
    const TAINT: &str = "/v1/cells/{cell_id}/taints/{key}";
    const DOMAIN: &str = "/v1/domains/{name}";
    vec![
        route(Method::GET, "/v1/cells", cells::list)
            .is("list_cells", "List cells, present or not")
            .lists::<Cell>(&["cell_id", "limit", "next", "stale"]),
        route(Method::GET, CELL, cells::get).is("get_cell", "Read a cell").gives::<Cell>(200),
        route(Method::PUT, CELL, cells::heartbeat)
            .is("heartbeat_cell", "Register a cell, or keep it present")
            .takes::<CellRegistration>()
            .gives::<Cell>(200),
        route(Method::DELETE, CELL, cells::end)
            .is("end_cell_presence", "Make a cell absent")
            .query::<EndCellQuery>()
            .gives_nothing(204),
        route(Method::GET, "/v1/cells/{cell_id}/taints", cells::taints)
            .is("list_cell_taints", "List a cell's taints")
            .gives::<Vec<Taint>>(200),
        route(Method::PUT, TAINT, cells::set_taint)
            .is("set_cell_taint", "Taint a cell")
            .takes::<Taint>()
            .gives::<Cell>(200),
        route(Method::DELETE, TAINT, cells::remove_taint).is("remove_cell_taint", "Remove a taint").gives::<Cell>(200),
        route(Method::GET, "/v1/domains", cells::list_domains)
            .is("list_domains", "List the fresh domains")
            .lists::<Domain>(&["domain", "limit", "next", "stale"]),
        route(Method::PUT, DOMAIN, cells::upsert_domain)
            .is("upsert_domain", "Make a domain fresh")
            .takes::<Domain>()
            .gives::<Domain>(200),
        route(Method::DELETE, DOMAIN, cells::remove_domain)
            .is("remove_domain", "End a domain's freshness")
            .gives_nothing(204),
    ]
}

fn store_routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/events", events::follow)
            .is("watch", "Follow changes; each event's data is one Event")
            .query::<EventsQuery>()
            .headers(&["Last-Event-ID"])
            .streams::<Event>(),
        route(Method::POST, "/v1/converge", store::converge)
            .is("converge", "Run one convergence pass")
            .query::<ConvergeQuery>()
            .gives::<ConvergenceReport>(200),
        route(Method::GET, "/v1/status", store::status)
            .is("status", "Read counts, the leader and warnings")
            .gives::<Status>(200),
        route(Method::GET, "/healthz", store::healthy)
            .is("healthy", "Check that the server is up")
            .gives::<Health>(200),
        route(Method::GET, "/readyz", store::ready)
            .is("ready", "Check that the server is in touch with its backend")
            .gives::<Health>(200),
        route(Method::GET, "/openapi.json", store::describe_api)
            .is("describe_api", "Read this document")
            .gives::<serde_json::Map<String, serde_json::Value>>(200),
    ]
}
