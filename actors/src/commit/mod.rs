//! The write path, shared by every owner: decide, wait out writes in flight, batch, send, and decide again.

mod batch;
pub(crate) mod command;
mod fusion;
pub(crate) mod lane;
pub(crate) mod owner;
pub(crate) mod pipeline;
mod sender;
