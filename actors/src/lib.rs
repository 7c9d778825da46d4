//! Trimtab's engine: backends, mirror, committer and event log, and the owners that stand on them.
//!
//! This crate is internal and has no stable interface: depend on `trimtab`.

pub mod backend;
mod backup;
mod clock;
mod commit;
mod core;
mod daemon;
mod events;
mod game_server;
mod health;
mod lifecycle;
mod listing;
mod lrp;
pub mod metrics;
mod mirror;
mod object;
mod placement;
mod ports;
mod reconcile;
mod settings;
pub mod simulation;
mod snapshot;
mod status;
mod traffic;
mod turns;
mod tx;
mod unit;

use std::hash::{BuildHasher, RandomState};

pub use clock::{Clock, ManualClock};
pub use events::{Delivery, Watch};
pub use game_server::GameServers;
pub use lrp::{Cells, Domains, Lrps};
#[cfg(feature = "lua")]
pub use object::Objects;
pub use ports::{Allocator, MinMaxAllocator, Ports};
pub use settings::{Limits, Settings, Timing};
pub use traffic::{Router, Traffic};
pub use unit::{UnitConfig, UnitSnapshot, Units};

pub use self::core::Core;

/// A number that no other process will draw, from the operating system's entropy.
fn random_seed() -> u64 {
    simulation::draw().unwrap_or_else(|| RandomState::new().hash_one(std::process::id()))
}

/// A request key that nobody else will make.
pub fn random_key() -> String {
    format!("{:016x}{:016x}", random_seed(), random_seed())
}
