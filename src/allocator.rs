//! The binary's allocator: mimalloc, but the C library's in shims.
//!
//! With glibc's, allocating takes a third of the store's thread. But mimalloc dirties a page for each size that it
//! serves, which is half of all that an idle shim would cost.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_char;
use std::sync::LazyLock;

use mimalloc::MiMalloc;
use trimtab::cell::COMPACT_HEAP;

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
}

/// Decided at the first allocation, so `std::env`, which allocates, cannot be asked.
// SAFETY: the name ends with a NUL, and this program never changes its environment.
static IS_COMPACT: LazyLock<bool> = LazyLock::new(|| unsafe { !getenv(COMPACT_HEAP.as_ptr()).is_null() });

pub struct Allocator;

// SAFETY: the choice never changes, so each block goes back to the allocator that gave it, on the caller's own terms.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if *IS_COMPACT { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if *IS_COMPACT { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe { if *IS_COMPACT { System.realloc(block, layout, size) } else { MiMalloc.realloc(block, layout, size) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if *IS_COMPACT { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) } }
    }
}
