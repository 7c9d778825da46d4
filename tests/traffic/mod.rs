//! Routes, rollouts and routers.

mod commands;
mod openshift;
mod own_routers;
mod rollouts;
mod routes;
mod setbacks;
mod tls;
mod traefik;
mod weights;
