//! The routes of ports, game servers and allocations.

use hyper::Method;

use super::{Route, resources, route};
use crate::server::admission::Class;
use crate::server::bodies::{Ping, PoolAnswer, PoolRequest, Release, Reservation};
use crate::server::handlers::{game_servers, ports};
use crate::server::tokens::Role;
use crate::{Allocation, AllocationRequest, GameServer, PortHolding, PortPool, ServerUpdate, WorkloadReport};

pub(super) fn routes() -> Vec<Route> {
    [port_routes(), server_routes()].concat()
}

fn port_routes() -> Vec<Route> {
    vec![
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
    vec![
        resources::list::<GameServer>().also(&[Role::Allocator]),
        resources::get::<GameServer>().also(&[Role::Allocator]),
        resources::put::<GameServer>()
            .is("put_game_server", "Create a game server, or replace the users' parts of one"),
        resources::delete::<GameServer>().is("delete_game_server", "Mark a game server as deleted"),
        route(Method::PATCH, resources::one::<GameServer>(), game_servers::update)
            .is("update_game_server", "Change labels, annotations, conditions, counters and the like")
            .also(&[Role::Cell])
            .takes::<ServerUpdate>()
            .gives::<GameServer>(200),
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
