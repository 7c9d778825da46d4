//! Host ports: named ranges, the pool of each cell, and an allocator that needs no store.

mod allocator;
mod handle;
mod index;
mod picker;
mod pool;
mod rules;

pub use allocator::{Allocator, MinMaxAllocator};
pub use handle::Ports;
pub(crate) use index::PortIndex;
pub(crate) use picker::{Picker, is_idle_latch, latch_cell};
pub(crate) use rules::{known_cell, range_named, ranges};
