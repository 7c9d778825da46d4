//! The family's rules. Each is a pure function of a snapshot and a time, and only they write its keys.

pub(crate) mod actual;
pub(super) mod backoff;
pub(super) mod cell;
pub(super) mod converge;
pub(crate) mod desired;
pub(crate) mod ends;
mod failure;
pub(super) mod fleet;
mod ports;
mod replace;
pub(super) mod report;
pub(super) mod rolling;
pub(crate) mod routers;
pub(crate) mod scaler;
pub(crate) mod secrets;
mod slot;
pub(crate) mod sticky;
pub(crate) mod stop;
pub(crate) mod update;
pub(crate) mod version;
