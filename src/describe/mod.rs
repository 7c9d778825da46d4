//! Records in words, for the command line and the live page.
//!
//! Each subject is read through a [`Connection`](crate::Connection). It serializes as `trimtab describe -o json`
//! prints it, and gives a [`Description`](layout::Description) for people.

pub mod cell;
pub mod game_server;
pub mod layout;
pub mod process;
pub mod rollout;
pub mod tables;
pub mod task;
pub mod unit;
pub mod versions;

use trimtab_schemas::DEFAULT_NAMESPACE;

use crate::{ErrorCode, Listing, Result};

/// Reads `NAMESPACE/NAME`, or a name in the default namespace.
pub fn namespaced(text: &str) -> (&str, &str) {
    text.split_once('/').unwrap_or((DEFAULT_NAMESPACE, text))
}

/// The items of a listing, or none from a daemon of release 0.1.0, which has no such route.
pub fn if_served<T>(listing: Result<Listing<T>>) -> Result<Vec<T>> {
    match listing {
        Err(error) if error.fields().iter().any(|bad| bad.field == "path") => Ok(Vec::new()),
        other => other.map(|listing| listing.items),
    }
}

/// Turns `NotFound` into none.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
        other => other.map(Some),
    }
}
