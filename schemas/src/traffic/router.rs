//! The routers that name themselves when they fetch the routes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Timestamp, is_default};

/// A router that has named itself, and what it last fetched. Planned stops and rollouts wait for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NamedRouter {
    /// Its name, with the characters of a cell id.
    pub name: String,
    /// It has every change up to this revision.
    pub revision: u64,
    /// A digest of the document that it has.
    pub digest: Epoch,
    /// When it last fetched a change, in Unix nanoseconds. A poll that brings nothing new is not recorded.
    pub fetched_at: Timestamp,
    /// When the store gave up waiting for it to fetch a change. Its next poll clears this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blind_since: Option<Timestamp>,
}

impl NamedRouter {
    /// The most that one store keeps.
    #[doc(hidden)]
    pub const COUNT_MAX: usize = 256;

    #[doc(hidden)]
    pub fn new(name: &str, revision: u64, digest: Epoch, fetched_at: Timestamp) -> Self {
        Self { name: name.to_owned(), revision, digest, fetched_at, blind_since: None }
    }
}
