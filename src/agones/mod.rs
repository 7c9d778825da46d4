//! Agones's wire formats and manifests, in Trimtab's terms.
//!
//! The SDK that uses them is in the cell's shim, and the allocator's listener is in the server.

#[cfg(feature = "http")]
pub(crate) mod allocation;
#[cfg(feature = "http")]
pub(crate) mod controllers;
#[cfg(feature = "http")]
pub mod manifests;
pub(crate) mod view;
pub(crate) mod wire;
