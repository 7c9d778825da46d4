//! The write path, shared by every actor: decide, wait out writes in flight, batch, send, and decide again.
//!
//! [`stage`] names the states that a command goes through.

mod batch;
mod coalesce;
pub(crate) mod command;
pub(crate) mod pipeline;
mod sender;
mod stage;
pub(crate) mod worker;
