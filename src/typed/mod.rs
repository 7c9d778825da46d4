//! Users' kinds as Rust types, over a store or a client.

mod api;
pub(crate) mod controller;
mod watch;

pub use api::Api;
pub use controller::{BoxError, Controller, Requeue};
pub use watch::{ResourceEvent, ResourceWatch};
