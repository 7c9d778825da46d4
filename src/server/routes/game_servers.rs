//! The routes of ports, game servers and allocations.

use crate::{
    Allocation, AllocationRequest, GameServer, PortHolding, PortPool, PortRange, ServerUpdate, WorkloadReport,
};
use actix_web::http::Method;

use super::{Route, route};
use crate::server::admission::Class;
use crate::server::bodies::{Ping, PoolAnswer, PoolRequest, Release, Reservation};
use crate::server::handlers::{game_servers, ports};
use crate::server::tokens::Role;

pub(super) fn routes() -> Vec<Route> {
    [port_routes(), server_routes()].concat()
}

fn port_routes() -> Vec<Route> {
    const RANGE: &str = "/v1/port-ranges/{name}";
    vec![
        route(Method::GET, "/v1/port-ranges", ports::list_ranges)
            .is("list_port_ranges", "List port ranges")
            .lists::<PortRange>(&["name"]),
        route(Method::GET, RANGE, ports::get_range).is("get_port_range", "Read a port range").gives::<PortRange>(200),
        route(Method::PUT, RANGE, ports::put_range)
            .is("put_port_range", "Create or change a port range")
            .takes::<PortRange>()
            .gives::<PortRange>(200)
            .gives::<PortRange>(201),
        route(Method::DELETE, RANGE, ports::delete_range)
            .is("delete_port_range", "Remove a port range")
            .gives_nothing(204),
        route(Method::GET, "/v1/port-pools/{cell_id}/{range}", ports::get_pool)
            .is("get_port_pool", "Read what is free and held in a pool")
            .gives::<PortPool>(200),
        route(Method::POST, "/v1/port-pools/{cell_id}/{range}/allocate", ports::allocate)
            .is("allocate_ports", "Give an owner ports, or add a holder")
            .also(&[Role::Cell])
            .takes_with::<PoolRequest>(&["count"])
            .gives::<PoolAnswer>(200),
        route(Method::POST, "/v1/port-pools/{cell_id}/{range}/set-used", ports::set_used)
            .is("set_ports_used", "Record ports that were chosen elsewhere")
            .also(&[Role::Cell])
            .takes_with::<PoolRequest>(&["ports"])
            .gives::<PoolAnswer>(200),
        route(Method::POST, "/v1/port-pools/{cell_id}/{range}/release", ports::release)
            .is("release_ports", "Drop a holder")
            .also(&[Role::Cell])
            .takes::<PoolRequest>()
            .gives::<PoolAnswer>(200),
        route(Method::GET, "/v1/port-holdings", ports::list_holdings)
            .is("list_port_holdings", "List the owners that asked pools directly")
            .lists::<PortHolding>(&["cell_id"]),
    ]
}

fn server_routes() -> Vec<Route> {
    const ONE: &str = "/v1/game-servers/{namespace}/{name}";
    vec![
        route(Method::GET, "/v1/game-servers", game_servers::list)
            .is("list_game_servers", "List game servers")
            .also(&[Role::Allocator])
            .lists::<GameServer>(&["namespace", "name", "cell_id", "labels", "state", "availability"]),
        route(Method::GET, ONE, game_servers::get)
            .is("get_game_server", "Read a game server, with its ETag")
            .also(&[Role::Allocator])
            .of_tagged::<GameServer>(),
        route(Method::PUT, ONE, game_servers::put)
            .is("put_game_server", "Create a game server, or replace the users' parts of one")
            .takes::<GameServer>()
            .of_tagged::<GameServer>(),
        route(Method::PATCH, ONE, game_servers::update)
            .is("update_game_server", "Change labels, annotations, conditions, counters and the like")
            .also(&[Role::Cell])
            .takes::<ServerUpdate>()
            .gives::<GameServer>(200),
        route(Method::DELETE, ONE, game_servers::delete)
            .is("delete_game_server", "Mark a game server as deleted")
            .of_tagged::<GameServer>(),
        route(Method::POST, "/v1/game-servers/{namespace}/{name}/workload", game_servers::report)
            .is("report_workload", "Say how a game server's workload is doing")
            .also(&[Role::Cell])
            .takes::<WorkloadReport>()
            .gives::<GameServer>(200),
        route(Method::POST, "/v1/game-servers/{namespace}/{name}/ping", game_servers::ping)
            .is("ping_game_server", "Say that a game server is healthy")
            .also(&[Role::Cell])
            .class(Class::Vital)
            .takes::<Ping>()
            .gives_nothing(204),
        route(Method::POST, "/v1/game-servers/{namespace}/{name}/reserve", game_servers::reserve)
            .is("reserve_game_server", "Set a game server aside")
            .also(&[Role::Cell, Role::Allocator])
            .takes::<Reservation>()
            .gives::<GameServer>(200),
        route(Method::POST, "/v1/game-servers/{namespace}/{name}/unreserve", game_servers::unreserve)
            .is("unreserve_game_server", "Make a Reserved game server Idle")
            .also(&[Role::Cell, Role::Allocator])
            .gives::<GameServer>(200),
        route(Method::POST, "/v1/game-servers/{namespace}/{name}/release", game_servers::release)
            .is("release_server", "End an allocation")
            .also(&[Role::Cell, Role::Allocator])
            .takes::<Release>()
            .gives_nothing(204),
        route(Method::GET, "/v1/allocations", game_servers::list_allocations)
            .is("list_allocations", "List allocations")
            .also(&[Role::Allocator])
            .lists::<Allocation>(&["namespace", "name", "cell_id"]),
        route(Method::POST, "/v1/allocations", game_servers::allocate)
            .is("allocate_server", "Take one game server")
            .also(&[Role::Cell, Role::Allocator])
            .takes::<AllocationRequest>()
            .gives::<Allocation>(200),
        route(Method::GET, "/v1/allocations/{namespace}/{request_key}", game_servers::get_allocation)
            .is("get_allocation", "Read the allocation that a request key holds")
            .also(&[Role::Allocator])
            .gives::<Allocation>(200),
    ]
}
