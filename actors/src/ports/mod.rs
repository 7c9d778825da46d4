//! Host ports.

mod allocator;
mod pool;

pub use allocator::{Allocator, MinMaxAllocator};
