//! The LRP family: desired and actual LRPs, their versions, stop requests, cells, domains and the routers that stops wait for.

mod cells;
mod controller;
pub(crate) mod desire;
mod domains;
mod handle;
pub(crate) mod index;
mod leased;
mod metrics;
mod plan;
mod rows;
pub(crate) mod rules;
pub(crate) mod settled;
mod versions;
pub(crate) mod webhooks;

pub use cells::Cells;
pub(crate) use controller::{LrpFamily, add_to};
pub use domains::Domains;
pub use handle::Lrps;
use trimtab_schemas::stored::{CellRecord, Slot, Tombstone, Unrouted};
use trimtab_schemas::{
    CellRegistration, DesiredLrp, Domain, Home, InstanceEnd, NamedRouter, ProcessVersion, StopRequest,
};

trimtab_engine::owns!(
    DesiredLrp,
    ProcessVersion,
    Tombstone,
    Slot,
    StopRequest,
    InstanceEnd,
    CellRecord,
    CellRegistration,
    Domain,
    NamedRouter,
    Unrouted,
    Home,
);
