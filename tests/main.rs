//! Integration tests, in one binary because linking is slow.

#[macro_use]
mod support;

mod backend;
mod cases;
mod cli;
mod converger;
mod daemons;
mod etcd;
mod events;
mod faults;
mod http;
mod lifecycle;
mod model;
mod ports;
mod store;
