//! The engine: backends, the read and write paths, events, elections and backups.

mod backend;
mod backup;
mod cache;
mod daemons;
mod duties;
mod etcd;
mod etcd_setups;
mod events;
mod faults;
mod formats;
mod isolation;
mod layers;
mod leader;
mod model;
mod opening;
mod release;
