//! Integration tests, in one binary because linking is slow.

#[macro_use]
mod support;

mod agones;
mod cell;
mod cli;
mod engine;
mod game_server;
mod lrp;
mod object;
mod placement;
mod ports;
mod server;
mod shipping;
mod traffic;
mod typed;
mod unit;
mod workloads;
