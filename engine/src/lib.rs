//! Trimtab's engine: backends, the cache, transactions, events, indexes, elections and controllers.
//!
//! It knows no family of records. Those are built on it, and handed to it in a [`Blueprint`].
//!
//! This crate is internal and has no stable interface: depend on `trimtab`.

#![allow(missing_docs, reason = "items whose names say it all are public only to Trimtab's other crates")]

pub mod backend;
mod backoff;
mod blueprint;
mod cache;
mod clock;
mod commit;
pub mod controller;
mod core;
pub mod election;
mod entry;
mod events;
mod health;
mod housekeeping;
mod index;
mod lifecycle;
pub mod metrics;
pub mod owns;
pub mod panics;
mod pins;
pub mod reconcile;
mod settings;
pub mod simulation;
mod snapshot;
mod status;
pub mod time;
mod tx;

use std::hash::{BuildHasher, RandomState};

pub use backoff::Backoff;
pub use blueprint::{Blueprint, Hooks};
pub use cache::load;
pub use clock::{Clock, ManualClock};
pub use commit::command::{Done, Permit};
pub use entry::Entry;
pub use events::{Delivery, Watch};
pub use index::Index;
pub use settings::Settings;
pub use snapshot::{Entries, Snapshot, known_key, readable};
pub use tx::{Decision, Lifetime, STEP_KEYS_MAX, Tx, World};

pub use self::core::{Core, even_when_full};

/// A number that no other process will draw, from the operating system's entropy.
pub fn random_seed() -> u64 {
    simulation::draw().unwrap_or_else(|| RandomState::new().hash_one(std::process::id()))
}

/// A request key that nobody else will make.
pub fn random_key() -> String {
    format!("{:016x}{:016x}", random_seed(), random_seed())
}
