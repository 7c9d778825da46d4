//! Events: what subscribers see.

mod derive;
mod options;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use derive::{RESET, derive, synced};
pub use options::WatchOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stored::Key;
use crate::{ActualLrp, CellRegistration, Cursor, DesiredLrp, StopRequest, named_enum};

/// One change, and its place in history.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Watch after this to get exactly the events that follow.
    pub cursor: Cursor,
    /// What happened.
    #[serde(flatten)]
    pub change: Change,
    #[serde(skip)]
    json: OnceLock<String>,
}

#[doc(hidden)]
impl Event {
    pub fn new(cursor: Cursor, change: Change) -> Self {
        Self { cursor, change, json: OnceLock::new() }
    }

    /// The event as one line of JSON, encoded once however many subscribers ask.
    pub fn json(&self) -> &str {
        self.json.get_or_init(|| serde_json::to_string(self).expect("events have only text keys"))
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

/// Declares `Change` and `EventKind` together, so that they cannot disagree.
macro_rules! changes {
    ($($(#[$doc:meta])* $variant:ident = $text:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })+) => {
        /// What an event says happened.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(tag = "kind")]
        #[non_exhaustive]
        pub enum Change {
            $(
                $(#[$doc])*
                #[serde(rename = $text)]
                #[non_exhaustive]
                $variant { $($(#[$field_doc])* $field: $type,)* },
            )+
        }

        named_enum! {
            /// The kinds of event.
            EventKind { $($(#[$doc])* $variant = $text,)+ }
        }

        impl Change {
            /// The kind of change.
            pub fn kind(&self) -> EventKind {
                match self {
                    $(Self::$variant { .. } => EventKind::$variant,)+
                }
            }
        }
    };
}

changes! {
    /// A desired LRP was created.
    DesiredCreated = "desired_created" {
        /// The new record.
        after: Arc<DesiredLrp>,
    }
    /// A desired LRP was changed.
    DesiredChanged = "desired_changed" {
        /// The record as it was.
        before: Arc<DesiredLrp>,
        /// The record as it is.
        after: Arc<DesiredLrp>,
    }
    /// A desired LRP was removed.
    DesiredRemoved = "desired_removed" {
        /// Its last value.
        before: Arc<DesiredLrp>,
    }
    /// An actual LRP was created.
    ActualCreated = "actual_created" {
        /// The new record.
        after: Arc<ActualLrp>,
    }
    /// An actual LRP was changed.
    ActualChanged = "actual_changed" {
        /// The record as it was.
        before: Arc<ActualLrp>,
        /// The record as it is.
        after: Arc<ActualLrp>,
    }
    /// An actual LRP was removed.
    ActualRemoved = "actual_removed" {
        /// Its last value.
        before: Arc<ActualLrp>,
    }
    /// A copy crashed. An `actual_changed` follows.
    ActualCrashed = "actual_crashed" {
        /// The process.
        process_guid: String,
        /// Which of its copies.
        index: u32,
        /// The process's domain.
        domain: String,
        /// The instance that died.
        instance_guid: String,
        /// The cell that it ran on.
        cell_id: String,
        /// The count, this crash included.
        crash_count: u32,
        /// The reason that the cell gave.
        crash_reason: String,
    }
    /// A stop request was written or renewed.
    StopRequested = "stop_requested" {
        /// The request.
        request: Arc<StopRequest>,
    }
    /// A cell became present.
    CellAppeared = "cell_appeared" {
        /// What it says about itself.
        after: Arc<CellRegistration>,
    }
    /// A present cell said something new about itself.
    CellChanged = "cell_changed" {
        /// What it said before.
        before: Arc<CellRegistration>,
        /// What it says now.
        after: Arc<CellRegistration>,
    }
    /// A cell's presence ended.
    CellDisappeared = "cell_disappeared" {
        /// What it last said about itself.
        before: Arc<CellRegistration>,
    }
    /// An unreadable value was written or removed. The stream goes on.
    Corrupt = "corrupt" {
        /// Its key, below the store's prefix.
        key: String,
        /// What is wrong with it.
        cause: String,
        /// The value is gone now.
        removed: bool,
    }
    /// In a snapshot stream: forget what you hold; the current records follow.
    Reset = "reset" {}
    /// In a snapshot stream: that was every current record; changes follow.
    Synced = "synced" {
        /// The revision of the snapshot.
        revision: u64,
    }
}

/// Whom a change concerns, for filters.
#[derive(Clone, Copy, Default)]
struct Subject<'a> {
    process_guid: Option<&'a str>,
    domain: Option<&'a str>,
    cell_id: Option<&'a str>,
}

impl Change {
    /// The process that the change concerns, if any.
    pub fn process_guid(&self) -> Option<&str> {
        self.subjects()[0].process_guid
    }

    /// The subject before and after; the same twice where the change has one side.
    fn subjects(&self) -> [Subject<'_>; 2] {
        fn process<'a>(guid: &'a str, domain: Option<&'a str>, cell_id: Option<&'a str>) -> Subject<'a> {
            Subject { process_guid: Some(guid), domain, cell_id }
        }
        fn actual(record: &ActualLrp) -> Subject<'_> {
            process(&record.process_guid, Some(&record.domain), record.cell_id.as_deref())
        }
        let only = match self {
            Self::ActualChanged { before, after } => return [actual(before), actual(after)],
            Self::ActualCreated { after: record } | Self::ActualRemoved { before: record } => actual(record),
            Self::DesiredCreated { after: lrp }
            | Self::DesiredChanged { after: lrp, .. }
            | Self::DesiredRemoved { before: lrp } => process(&lrp.process_guid, Some(&lrp.domain), None),
            Self::ActualCrashed { process_guid, domain, cell_id, .. } => {
                process(process_guid, Some(domain), Some(cell_id))
            }
            Self::StopRequested { request } => {
                process(&request.process_guid, request.domain.as_deref(), request.cell_id.as_deref())
            }
            Self::CellAppeared { after: cell }
            | Self::CellChanged { after: cell, .. }
            | Self::CellDisappeared { before: cell } => Subject { cell_id: Some(&cell.cell_id), ..Subject::default() },
            Self::Corrupt { key, .. } => {
                let of_a_process = matches!(Key::parse(key), Key::Desired(_) | Key::Slot(..) | Key::Stop(..));
                Subject { process_guid: key.split('/').nth(1).filter(|_| of_a_process), ..Subject::default() }
            }
            Self::Reset {} | Self::Synced { .. } => Subject::default(),
        };
        [only; 2]
    }
}
