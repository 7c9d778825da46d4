//! Each route's work: read the request, make one call on the store, write the reply.

pub(super) mod actual;
pub(super) mod backup;
pub(super) mod cells;
mod conditional;
pub(super) mod desired;
pub(super) mod game_servers;
pub(super) mod logs;
pub(super) mod objects;
pub(super) mod ports;
pub(super) mod resources;
pub(super) mod store;
pub(super) mod tasks;
pub(super) mod traffic;
pub(super) mod units;

use actix_web::HttpResponse;
use serde::Serialize;

use super::problem::Problem;

pub(super) type Reply = Result<HttpResponse, Problem>;

fn ok(body: impl Serialize) -> Reply {
    Ok(HttpResponse::Ok().json(body))
}

fn no_content((): ()) -> Reply {
    Ok(HttpResponse::NoContent().finish())
}
