//! The routes of LRPs, stop requests, cells and domains.

use hyper::Method;

use super::{Route, resources, route};
use crate::server::admission::Class;
use crate::server::bodies::{ActualReport, EndCellQuery, EvacuationAnswer, Move, Scale, Undo};
use crate::server::handlers::actual::{HOLDER, HOLDER_AND_HOST, REASON};
use crate::server::handlers::{actual, cells, desired};
use crate::server::tokens::Role;
use crate::{
    ActualLrp, Cell, CellRegistration, DesiredLrp, Domain, Home, InstanceEnd, InstanceReport, Listing, ProcessVersion,
    ReportReceipt, StopRequest, Taint,
};

pub(super) fn routes() -> Vec<Route> {
    [desired_routes(), actual_routes(), cell_routes()].concat()
}

fn desired_routes() -> Vec<Route> {
    vec![
        resources::put::<DesiredLrp>().is("desire_lrp", "Create or overwrite a desired LRP"),
        resources::delete::<DesiredLrp>().is("remove_desired_lrp", "Remove a desired LRP and retire its instances"),
        route(Method::POST, "/v1/desired-lrps/{process_guid}/scale", desired::scale)
            .deploys()
            .is("scale_lrp", "Change only how many instances should run")
            .headers(&["If-Match"])
            .takes::<Scale>()
            .gives::<DesiredLrp>(200),
        route(Method::GET, "/v1/desired-lrps/{process_guid}/versions", desired::versions)
            .is("list_lrp_versions", "List a process's last ten definitions, from the current one")
            .gives::<Listing<ProcessVersion>>(200),
        route(Method::GET, "/v1/desired-lrps/{process_guid}/versions/{version}", desired::version)
            .is("get_lrp_version", "Read one of a process's definitions")
            .gives::<ProcessVersion>(200),
        route(Method::POST, "/v1/desired-lrps/{process_guid}/undo", desired::undo)
            .deploys()
            .is("undo_lrp", "Go back to an earlier definition")
            .takes::<Undo>()
            .gives::<DesiredLrp>(200),
        route(Method::POST, "/v1/desired-lrps/{process_guid}/restart", desired::restart)
            .deploys()
            .is("restart_lrp", "Replace every instance, as an update does")
            .gives::<DesiredLrp>(200),
        route(Method::GET, "/v1/homes", desired::homes)
            .is("list_homes", "List the cells that sticky indices stay on")
            .lists::<Home>(&["process_guid", "index", "cell_id"]),
        route(Method::POST, "/v1/homes/{process_guid}/{index}/move", desired::relocate)
            .is("move_lrp", "Stop a sticky index, and have it start on another cell without its folder")
            .takes::<Move>()
            .gives::<Home>(200),
        route(Method::GET, "/v1/desired-lrps/{process_guid}/instances", desired::instances)
            .is("instance_status", "List one actual LRP for each index")
            .gives::<Listing<ActualLrp>>(200),
    ]
}

fn actual_routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/actual-lrps", actual::list)
            .is("list_actual_lrps", "List actual LRPs")
            .lists::<ActualLrp>(&["process_guid", "index", "domain", "cell_id", "state", "presence"]),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/claim", actual::claim)
            .is("claim_actual_lrp", "Claim an unclaimed index")
            .also(&[Role::Cell])
            .takes_with::<ActualReport>(HOLDER)
            .gives::<ActualLrp>(200),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/place", actual::place)
            .is("place_actual_lrp", "Claim an unclaimed index, if the cell has room")
            .takes_with::<ActualReport>(HOLDER)
            .gives::<ActualLrp>(200),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/run", actual::run)
            .is("run_actual_lrp", "Say that an instance runs")
            .also(&[Role::Cell])
            .takes_with::<ActualReport>(HOLDER_AND_HOST)
            .gives::<ActualLrp>(200),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/crash", actual::crash)
            .is("crash_actual_lrp", "Say that an instance died")
            .also(&[Role::Cell])
            .takes_with::<ActualReport>(HOLDER)
            .gives::<ActualLrp>(200)
            .gives_nothing(204),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/evacuate", actual::evacuate)
            .is("evacuate_actual_lrp", "Ask for a replacement for an instance on a draining cell")
            .also(&[Role::Cell])
            .takes_with::<ActualReport>(HOLDER)
            .gives::<EvacuationAnswer>(200),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/fail-placement", actual::fail_placement)
            .is("fail_placement", "Note why no cell was found for an index")
            .takes_with::<ActualReport>(REASON)
            .gives::<ActualLrp>(200)
            .gives_nothing(204),
        route(Method::POST, "/v1/actual-lrps/{process_guid}/{index}/retire", actual::retire)
            .deploys()
            .is("retire_actual_lrp", "Stop or delete every record of an index")
            .gives_nothing(204),
        route(Method::DELETE, "/v1/actual-lrps/{process_guid}/{index}/{instance_guid}", actual::remove)
            .is("remove_actual_lrp", "Delete the record that an instance holds")
            .also(&[Role::Cell])
            .gives_nothing(204),
        route(Method::POST, "/v1/instance-reports", actual::report_instance)
            .is("report_instance", "Say how an instance is doing, and pass on its game server's calls")
            .also(&[Role::Cell])
            .takes::<InstanceReport>()
            .gives::<ReportReceipt>(200),
        route(Method::GET, "/v1/instance-ends", actual::list_ends)
            .is("list_instance_ends", "List how placed instances last ended")
            .lists::<InstanceEnd>(&["process_guid", "index", "domain", "cell_id"]),
        route(Method::GET, "/v1/stop-requests", actual::list_stops)
            .is("list_stop_requests", "List stop requests")
            .lists::<StopRequest>(&["process_guid", "index", "domain", "cell_id"]),
        route(Method::POST, "/v1/stop-requests", actual::request_stops)
            .deploys()
            .is("request_stops", "Ask cells to stop instances")
            .takes::<Vec<StopRequest>>()
            .gives_nothing(204),
        route(Method::DELETE, "/v1/stop-requests/{process_guid}/{index}/{instance_guid}", actual::resolve_stop)
            .is("resolve_stop_request", "Delete a stop request")
            .also(&[Role::Cell])
            .gives_nothing(204),
    ]
}

fn cell_routes() -> Vec<Route> {
    const CELL: &str = "/v1/cells/{cell_id}";
    const TAINT: &str = "/v1/cells/{cell_id}/taints/{key}";
    vec![
        route(Method::GET, "/v1/cells", cells::list)
            .is("list_cells", "List cells, present or not")
            .lists::<Cell>(&["cell_id"]),
        route(Method::GET, CELL, cells::get).is("get_cell", "Read a cell").gives::<Cell>(200),
        route(Method::PUT, CELL, cells::heartbeat)
            .is("heartbeat_cell", "Register a cell, or keep it present")
            .also(&[Role::Cell])
            .class(Class::Vital)
            .takes::<CellRegistration>()
            .gives::<Cell>(200),
        route(Method::POST, "/v1/cells/{cell_id}/confirm", cells::confirm)
            .is("confirm_cell", "Check in one step that the store lists what a cell runs")
            .also(&[Role::Cell])
            .class(Class::Read)
            .takes::<crate::Census>()
            .gives::<crate::server::bodies::Confirmed>(200),
        route(Method::DELETE, CELL, cells::end)
            .is("end_cell_presence", "Make a cell absent")
            .also(&[Role::Cell])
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
        resources::list::<Domain>().is("list_domains", "List the fresh domains"),
        route(Method::PUT, resources::one::<Domain>(), cells::upsert_domain)
            .deploys()
            .is("upsert_domain", "Make a domain fresh")
            .class(Class::Vital)
            .takes::<Domain>()
            .gives::<Domain>(200),
        resources::delete::<Domain>().is("delete_domain", "End a domain's freshness"),
    ]
}
