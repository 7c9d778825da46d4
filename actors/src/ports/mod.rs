//! Host ports: named ranges, the pool of each cell, and an allocator that needs no store.

mod allocator;
mod handle;
mod index;
mod picker;
mod pool;
pub(crate) mod rules;

pub use allocator::{Allocator, MinMaxAllocator};
pub use handle::Ports;
pub(crate) use index::{HeldPorts, PortIndex};
pub(crate) use picker::{Picker, guard_cell, guarded_cell};
pub(crate) use pool::Wish;
pub(crate) use rules::{known_cell, range_named, ranges};
use trimtab_engine::controller::{Controller, Outcome, Spec, Work};
use trimtab_engine::election::Duty;
use trimtab_engine::{Blueprint, Core};
use trimtab_schemas::stored::GuardValue;
use trimtab_schemas::{PortHolding, PortRange, Result, Timing};

trimtab_engine::owns!(PortRange, PortHolding, GuardValue);

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing) {
    blueprint.index(PortIndex::default()).controller(PortFamily, Spec::new("ports", Duty::Never, timing.pass_interval));
}

/// A port is freed by the write that ends its holder, so the family has nothing to reconcile.
struct PortFamily;

impl Controller for PortFamily {
    type Key = ();
    type Report = ();

    async fn run(&self, _: &Core, _: Work<()>) -> Result<Outcome<Self>> {
        Ok(Outcome::default())
    }
}
