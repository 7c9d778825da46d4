//! Integration tests, in one binary because linking is slow.

#[macro_use]
mod support;

mod access;
mod allocation;
mod backend;
mod backup;
mod cases;
mod cells;
mod cli;
mod contained;
mod converger;
mod daemons;
mod etcd;
mod events;
mod faults;
mod fleets;
mod formats;
mod game_server_cases;
mod game_servers;
mod gangs;
mod http;
mod lifecycle;
mod matchmaking;
mod model;
mod objects;
mod observability;
mod openshift;
mod overload;
mod own_kinds;
mod own_routers;
mod packages;
mod page;
mod placement;
mod pools;
mod ports;
mod product;
mod rollout_commands;
mod rollouts;
mod routes;
mod starts;
mod store;
mod traefik;
mod truthful;
mod units;
mod weights;
