//! The LRP family: desired and actual LRPs, stop requests, cells and domains.

mod cells;
mod controller;
pub(crate) mod desire;
mod domains;
mod handle;
mod leased;
mod metrics;
mod plan;
mod rows;
pub(crate) mod rules;

pub use cells::Cells;
pub(crate) use controller::{LrpFamily, add_to};
pub use domains::Domains;
pub use handle::Lrps;
use trimtab_schemas::stored::{CellRecord, Slot, Tombstone};
use trimtab_schemas::{CellRegistration, DesiredLrp, Domain, InstanceEnd, StopRequest};

trimtab_engine::owns!(DesiredLrp, Tombstone, Slot, StopRequest, InstanceEnd, CellRecord, CellRegistration, Domain);
