//! Events: what subscribers see.

mod derive;
mod options;
mod subject;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use derive::{RESET, derive, of_published, publishes, synced};
pub use options::{WatchOptions, has_events};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ActualLrp, Allocation, CellRegistration, Cursor, DesiredLrp, GameServer, InstanceEnd, Interpreter, Member, Object,
    PortHolding, PortRange, Rollout, Route, StopRequest, Taint, Unit, named_enum,
};

/// One change, and its place in history.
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
    /// A cell's taints changed.
    CellTainted = "cell_tainted" {
        /// The cell.
        cell_id: String,
        /// All that it has now, which may be none.
        taints: Vec<Taint>,
    }
    /// A cell's record and taints were deleted.
    CellForgotten = "cell_forgotten" {
        /// The cell.
        cell_id: String,
    }
    /// A port range was created.
    PortRangeCreated = "port_range_created" {
        /// The new record.
        after: Arc<PortRange>,
    }
    /// A port range was changed.
    PortRangeChanged = "port_range_changed" {
        /// The record as it was.
        before: Arc<PortRange>,
        /// The record as it is.
        after: Arc<PortRange>,
    }
    /// A port range was removed.
    PortRangeRemoved = "port_range_removed" {
        /// Its last value.
        before: Arc<PortRange>,
    }
    /// A holding of ports was created.
    PortHoldingCreated = "port_holding_created" {
        /// The new record.
        after: Arc<PortHolding>,
    }
    /// A holding of ports was changed.
    PortHoldingChanged = "port_holding_changed" {
        /// The record as it was.
        before: Arc<PortHolding>,
        /// The record as it is.
        after: Arc<PortHolding>,
    }
    /// A holding of ports was removed.
    PortHoldingRemoved = "port_holding_removed" {
        /// Its last value.
        before: Arc<PortHolding>,
    }
    /// A game server was created.
    GameServerCreated = "game_server_created" {
        /// The new record.
        after: Arc<GameServer>,
    }
    /// A game server was changed.
    GameServerChanged = "game_server_changed" {
        /// The record as it was.
        before: Arc<GameServer>,
        /// The record as it is.
        after: Arc<GameServer>,
    }
    /// A game server was removed.
    GameServerRemoved = "game_server_removed" {
        /// Its last value.
        before: Arc<GameServer>,
    }
    /// A request key took a server.
    AllocationCreated = "allocation_created" {
        /// The reply that it got.
        after: Arc<Allocation>,
    }
    /// An allocation was released, or its server was removed.
    AllocationRemoved = "allocation_removed" {
        /// Its last value.
        before: Arc<Allocation>,
    }
    /// A member was created.
    MemberCreated = "member_created" {
        /// The new record.
        after: Arc<Member>,
    }
    /// A member was changed.
    MemberChanged = "member_changed" {
        /// The record as it was.
        before: Arc<Member>,
        /// The record as it is.
        after: Arc<Member>,
    }
    /// A member was removed.
    MemberRemoved = "member_removed" {
        /// Its last value.
        before: Arc<Member>,
    }
    /// A unit's status, shortfall or group changed. One of which nothing is known is `Unknown`, with no group.
    UnitChanged = "unit_changed" {
        /// The unit as it was.
        before: Arc<Unit>,
        /// The unit as it is.
        after: Arc<Unit>,
    }
    /// An interpreter was created.
    InterpreterCreated = "interpreter_created" {
        /// The new record.
        after: Arc<Interpreter>,
    }
    /// An interpreter was changed.
    InterpreterChanged = "interpreter_changed" {
        /// The record as it was.
        before: Arc<Interpreter>,
        /// The record as it is.
        after: Arc<Interpreter>,
    }
    /// An interpreter was removed.
    InterpreterRemoved = "interpreter_removed" {
        /// Its last value.
        before: Arc<Interpreter>,
    }
    /// An object was created.
    ObjectCreated = "object_created" {
        /// The new record.
        after: Arc<Object>,
    }
    /// An object was changed.
    ObjectChanged = "object_changed" {
        /// The record as it was.
        before: Arc<Object>,
        /// The record as it is.
        after: Arc<Object>,
    }
    /// An object was removed.
    ObjectRemoved = "object_removed" {
        /// Its last value.
        before: Arc<Object>,
    }
    /// A route was created.
    RouteCreated = "route_created" {
        /// The new record.
        after: Arc<Route>,
    }
    /// A route was changed.
    RouteChanged = "route_changed" {
        /// The record as it was.
        before: Arc<Route>,
        /// The record as it is.
        after: Arc<Route>,
    }
    /// A route was removed.
    RouteRemoved = "route_removed" {
        /// Its last value.
        before: Arc<Route>,
    }
    /// A rollout was created.
    RolloutCreated = "rollout_created" {
        /// The new record.
        after: Arc<Rollout>,
    }
    /// A rollout was changed.
    RolloutChanged = "rollout_changed" {
        /// The record as it was.
        before: Arc<Rollout>,
        /// The record as it is.
        after: Arc<Rollout>,
    }
    /// A rollout was removed.
    RolloutRemoved = "rollout_removed" {
        /// Its last value.
        before: Arc<Rollout>,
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
    /// A placed instance has ended, for whatever cause.
    InstanceEnded = "instance_ended" {
        /// Which one, and why.
        end: Arc<InstanceEnd>,
    }
}
