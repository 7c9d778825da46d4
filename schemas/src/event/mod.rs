//! Events: what subscribers see.

pub(crate) mod derive;
pub(crate) mod macros;
mod options;
pub(crate) mod subject;

use std::fmt;
use std::sync::OnceLock;

pub use derive::{RESET, derive, may_coalesce, may_skip, of_published, publishes, synced};
pub use options::{WatchOptions, streams};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use subject::Subject;

use crate::Cursor;
pub use crate::kinds::{Change, EventKind};

/// One change, and its position in history.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Watch after this to get exactly the events that follow.
    pub cursor: Cursor,
    /// What happened.
    #[serde(flatten)]
    pub change: Change,
    #[serde(skip)]
    frame: OnceLock<Box<str>>,
}

#[doc(hidden)]
impl Event {
    pub fn new(cursor: Cursor, change: Change) -> Self {
        Self { cursor, change, frame: OnceLock::new() }
    }

    /// The event as a server-sent one, encoded once however many subscribers ask.
    ///
    /// JSON is one line, so users' text cannot start a field.
    pub fn frame(&self) -> &str {
        self.frame
            .get_or_init(|| format!("id: {}\nevent: {}\ndata: {}\n\n", self.cursor, self.kind(), self.json()).into())
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("events have only text keys")
    }
}

impl Event {
    /// The kind of change.
    pub fn kind(&self) -> EventKind {
        self.change.kind()
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.cursor == other.cursor && self.change == other.change
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("cursor", &self.cursor).field("change", &self.change).finish()
    }
}
