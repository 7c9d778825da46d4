//! Host ports.

mod allocator;
mod pools;
